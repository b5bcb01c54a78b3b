"""The billing example, tested with the test kit as its owner would test it."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from sqlalchemy import func, select

from cronfan import App
from tests.support.system import ROOT


def approve_all(billing, harness):
    harness.drain()
    while billing.bill.approve().periods:
        harness.drain()


def test_a_tariff_with_a_zero_too_many_reaches_only_the_canary(billing, cronfan_harness, monkeypatch):
    bank, refund, mail = Mock(wraps=billing.charge_card), Mock(), Mock()
    for name, provider in {"charge_card": bank, "refund": refund, "send_email": mail}.items():
        monkeypatch.setattr(billing, name, provider)
    harness = cronfan_harness(billing.app, now="2025-01-15")
    billing.set_up_shop(harness.engine, customers=15)
    approve_all(billing, harness)
    billing.set_tariff(harness.engine, "2025-01", 1000)

    def cents():
        (review,) = billing.bill.approve(dry_run=True).reviews
        return next((each.total, each.previous) for each in review.stages[0].totals if each.field == "cents")

    harness.advance("2025-02-02")
    assert cents() == (190_000, 19_000) and bank.call_count == 15 + 10

    billing.set_tariff(harness.engine, "2025-01", 100)
    billing.bill.redo("2025-01", followers="all")
    harness.drain()
    assert cents() == (19_000, 19_000) and refund.call_count == 10

    approve_all(billing, harness)
    summaries = [call.args[1] for call in mail.mock_calls if call.args[0].startswith("accounts")]
    assert summaries == ["Billed for 2024-12: 285.00 EUR", "Billed for 2025-01: 285.00 EUR"]


def test_a_year_of_billing_with_an_outage_and_retries(billing, cronfan_harness, monkeypatch):
    bank = Mock(side_effect=[ConnectionError("the bank is down")] * 5 + [f"pay_{n}" for n in range(36)])
    monkeypatch.setattr(billing, "charge_card", bank)
    harness = cronfan_harness(billing.app, now="2025-01-01")
    billing.set_up_shop(harness.engine, customers=3)

    harness.advance("2025-04-15")
    approve_all(billing, harness)
    harness.advance(days=70, outage=True)
    assert len(harness.runs("bill")) == 4
    harness.advance("2025-12-31")
    approve_all(billing, harness)

    months = ["2024-12", *(f"2025-{month:02}" for month in range(1, 12))]
    assert [(run.period, run.state) for run in harness.runs("bill")] == [(m, "succeeded") for m in months[::-1]]
    with harness.session() as session:
        paid = [(each.month, each.customer_id) for each in session.query(billing.Invoice) if each.payment_id]
    assert sorted(paid) == [(month, customer) for month in months for customer in (1, 2, 3)]
    assert bank.call_count == 36 + 5
    assert [run.state for run in harness.runs("summary")] == ["succeeded"] * 12
    assert [entry.outcome for entry in billing.bill.history(2)] == ["done"] * 12


def test_twice_exposes_an_effect_that_is_not_idempotent(cronfan_harness):
    app, careless, careful = App(), [], {}

    @app.job("pay")
    def pay(ctx, cents: int):
        careless.append(cents)
        careful.setdefault(ctx.idempotency_key, cents)

    harness = cronfan_harness(app, twice=True)
    pay.enqueue(500)
    harness.drain()

    assert (sum(careless), sum(careful.values())) == (1000, 500)


def test_billing_survives_being_run_twice(billing, cronfan_harness, monkeypatch):
    bank, mail = Mock(wraps=billing.charge_card), Mock()
    monkeypatch.setattr(billing, "charge_card", bank)
    monkeypatch.setattr(billing, "send_email", mail)
    harness = cronfan_harness(billing.app, now="2025-01-15", twice=True)
    billing.set_up_shop(harness.engine, customers=3)
    approve_all(billing, harness)

    assert (bank.call_count, len({call.kwargs["idempotency_key"] for call in bank.mock_calls})) == (6, 3)
    assert (mail.call_count, len({call.kwargs["message_id"] for call in mail.mock_calls})) == (8, 4)
    with harness.session() as session:
        assert session.scalar(select(func.count(billing.Invoice.id))) == 3


@pytest.fixture
def january(billing, cronfan_harness, monkeypatch):
    """Three customers who owe 19, 29 and 9 euros for December, with the bank and the mail server under watch."""
    bank, mail = Mock(wraps=billing.charge_card), Mock()
    monkeypatch.setattr(billing, "charge_card", bank)
    monkeypatch.setattr(billing, "send_email", mail)
    harness = cronfan_harness(billing.app, now="2025-01-15")
    billing.set_up_shop(harness.engine, customers=3)

    def sent():
        mail.reset_mock()
        approve_all(billing, harness)
        return {call.args[0].partition("@")[0]: call.args[1] for call in mail.mock_calls}

    def set_price(customer, cents):
        with harness.session() as session, session.begin():
            session.get_one(billing.Customer, customer).monthly_cents = cents

    return SimpleNamespace(harness=harness, bank=bank, sent=sent, set_price=set_price)


def test_a_declined_card_is_dead_at_once_and_the_summary_waits_for_its_retry(billing, january):
    january.bank.side_effect = [billing.CardDeclined("expired"), "pay_1", "pay_2", "pay_3"]
    assert january.sent().keys() == {"customer1", "customer2", "customer3"}
    [charge] = january.harness.items("charge", state="dead")
    assert charge.attempts == 1 and "card declined: expired" in charge.last_error

    billing.charge.retry()
    assert january.sent() == {"accounts": "Billed for 2024-12: 57.00 EUR"}


def test_a_free_plan_gets_no_invoice_and_a_late_customer_goes_through_every_stage(billing, january):
    january.set_price(1, 0)
    assert january.sent().keys() == {"customer2", "customer3", "accounts"}

    billing.set_up_shop(january.harness.engine, customers=4)
    billing.bill.rescan("2024-12")
    assert (january.sent().keys(), january.bank.call_count) == ({"customer4"}, 3)
    assert january.harness.runs("summary")[0].stale


def test_a_wrong_invoice_is_corrected_and_mailed_without_a_second_charge(billing, january):
    january.sent()
    january.set_price(2, 1000)
    billing.bill.redo("2024-12", keys=[2], followers=["pdf", "mail", "summary"])
    sent = january.sent()

    assert sent.keys() == {"customer2", "accounts"} and "38.00 EUR" in sent["accounts"]
    assert january.bank.call_count == 3 and billing.charge.history(2)[0].stale
    with january.harness.session() as session:
        assert sorted(session.scalars(select(billing.Invoice.cents))) == [900, 1000, 1900]


def test_a_new_installation_is_seeded_once_and_catches_up(billing, new_database, cronfan_harness):
    url = new_database("postgres")
    env = os.environ | {"CRONFAN_DATABASE_URL": url}
    subprocess.run([sys.executable, "billing.py"], cwd=ROOT / "examples/billing", env=env, check=True)
    harness = cronfan_harness(billing.app, url, now="2030-06-15")
    with harness.session() as session:
        assert session.query(billing.Customer).count() == 200
    billing.set_up_shop(harness.engine)
    with harness.session() as session, session.begin():
        assert session.query(billing.Customer).filter(billing.Customer.id > 2).update({"active": False}) == 198
    approve_all(billing, harness)

    assert [run.period for run in harness.runs("bill")] == ["2030-05", "2030-04", "2030-03"]
    assert len(harness.items("mail", state="done")) == 6
