"""The billing example, tested with the test kit as its owner would test it."""

import os
import subprocess
import sys
from unittest.mock import Mock

from sqlalchemy import func, select

from cronfan import App
from tests.support.system import ROOT


def test_a_year_of_billing_with_an_outage_and_retries(billing, cronfan_harness, monkeypatch):
    bank = Mock(side_effect=[ConnectionError("the bank is down")] * 5 + [f"pay_{n}" for n in range(36)])
    monkeypatch.setattr(billing, "charge_card", bank)
    harness = cronfan_harness(billing.app, now="2025-01-01")
    billing.set_up_shop(harness.engine, customers=3)

    harness.advance("2025-04-15")
    harness.advance(days=70, outage=True)
    assert len(harness.runs("invoices")) == 4
    harness.advance("2025-12-31")

    months = ["2024-12", *(f"2025-{month:02}" for month in range(1, 12))]
    assert [(run.period, run.state) for run in harness.runs("invoices")] == [(m, "succeeded") for m in months[::-1]]
    with harness.session() as session:
        paid = [(each.month, each.customer_id) for each in session.query(billing.Invoice) if each.payment_id]
    assert sorted(paid) == [(month, customer) for month in months for customer in (1, 2, 3)]
    assert bank.call_count == 36 + 5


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
    harness.drain()

    assert (bank.call_count, len({call.kwargs["idempotency_key"] for call in bank.mock_calls})) == (6, 3)
    assert (mail.call_count, len({call.kwargs["message_id"] for call in mail.mock_calls})) == (6, 3)
    with harness.session() as session:
        assert session.scalar(select(func.count(billing.Invoice.id))) == 3


def test_a_declined_card_is_dead_at_once_and_gets_no_receipt(billing, cronfan_harness, monkeypatch):
    monkeypatch.setattr(billing, "charge_card", Mock(side_effect=billing.CardDeclined("expired")))
    harness = cronfan_harness(billing.app, now="2025-01-15")
    billing.set_up_shop(harness.engine, customers=1)
    harness.drain()

    [charge] = harness.items("charge")
    assert (charge.state, charge.attempts, harness.items("receipt")) == ("dead", 1, [])
    assert "card declined: expired" in charge.last_error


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
    harness.drain()

    assert [run.period for run in harness.runs("invoices")] == ["2030-05", "2030-04", "2030-03"]
    assert len(harness.items("receipt", state="done")) == 6
