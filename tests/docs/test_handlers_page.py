"""The handlers page mostly defines functions. Here they are called, to see that they do what its text says."""

import json
import logging

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import select

import cronfan
from tests.docs.pages import ROOT, imported


@pytest.fixture(scope="module")
def page():
    with imported(ROOT / "docs/handlers.md") as module:
        yield module


@pytest.fixture
def harness(page, cronfan_harness):
    harness = cronfan_harness(page.app, now="2026-09-01T12:00", twice=True)
    page.Base.metadata.create_all(harness.engine)
    return harness


def test_billing_charges_rejects_snoozes_and_reports(page, harness, monkeypatch, caplog):
    answers, keys = {1: [], 2: [402], 3: [429, 500]}, {}

    def provider(request):
        invoice = json.loads(request.content)["invoice"]
        keys.setdefault(invoice, set()).add(request.headers["Idempotency-Key"])
        return httpx.Response(answers[invoice].pop(0) if answers[invoice] else 200)

    client = httpx.AsyncClient(base_url=page.payments.base_url, transport=httpx.MockTransport(provider))
    monkeypatch.setattr(page, "payments", client)
    with harness.session() as session, session.begin():
        session.add_all(page.Customer(id=number, active=number < 4) for number in range(1, 5))

    with caplog.at_level(logging.INFO):
        harness.run(page.bill)

    charges = {item.key: (item.state, item.attempts) for item in harness.items(page.charge)}
    assert charges == {"1": ("done", 1), "2": ("dead", 1), "3": ("done", 2)}
    assert [len(each) for each in keys.values()] == [1, 1, 1]
    with harness.session() as session:
        invoices = session.execute(select(page.Invoice.month, page.Invoice.paid).order_by(page.Invoice.id)).all()
    assert invoices == [("2026-08", True), ("2026-08", False), ("2026-08", True)]
    assert "Billing for 2026-08 succeeded: 3 done, 0 dead" in caplog.text
    assert "charge gave up on 2" in caplog.text


def test_paged_source_resumes_at_its_cursor(page, harness, monkeypatch):
    asked = []

    def crm(request):
        asked.append(number := int(request.url.params["page"]))
        if asked == [1, 2, 3]:
            return httpx.Response(503)
        return httpx.Response(200, json=[{"id": number * 10}, {"id": number * 10 + 1}] if number <= 3 else [])

    monkeypatch.setattr(page, "crm", httpx.Client(base_url=page.crm.base_url, transport=httpx.MockTransport(crm)))

    run = harness.run(page.sync_contact)

    assert (run.state, run.counts.done) == ("succeeded", 6)
    assert asked == [1, 2, 3, 2, 3, 4]


def test_alembic_filter_keeps_cronfans_tables(page, harness):
    def changes(**options):
        with harness.engine.connect() as connection:
            return compare_metadata(MigrationContext.configure(connection, opts=options), page.Base.metadata)

    assert changes()
    assert changes(include_name=cronfan.include_name) == []


def test_a_bad_customer_in_a_batch_dies_alone(page, harness):
    page.add_fees.enqueue_many([cronfan.Item(number, {"id": number}) for number in (1, -2, 3)])
    harness.drain()
    assert [item.key for item in harness.items(page.add_fees, state="dead")] == ["-2"]
    with harness.session() as session:
        assert sorted(session.scalars(select(page.Invoice.customer_id))) == [1, 3]
