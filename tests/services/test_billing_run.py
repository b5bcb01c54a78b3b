"""The main job, from schedule to invoice, with two schedulers and two workers."""

from datetime import UTC, datetime

import pytest

from tests.support.setups import setups

BILLING = """
@app.job("invoices", schedule="0 0 1 * *", covers="previous_month", catch_up="all", start="{start}")
def bill(ctx, customer: dict):
    ctx.session.execute(
        text("INSERT INTO invoices VALUES (:id, :month)"), {{"id": customer["id"], "month": ctx.period.key}}
    )

@bill.items
def customers(scan):
    return select(table("customers", column("id")).c.id)
"""


def month(back):
    now = datetime.now(UTC)
    year, index = divmod(now.year * 12 + now.month - 1 - back, 12)
    return f"{year}-{index + 1:02}"


@pytest.mark.long
@pytest.mark.timeout(900)
@setups("postgres+rabbitmq")
def test_three_missed_months_bill_every_customer_once(new_system, setup):
    system = new_system(setup, lease_seconds=None)
    system.deploy(BILLING.format(start=f"{month(3)}-02"))
    system.sql("CREATE TABLE customers (id integer PRIMARY KEY)")
    system.sql("CREATE TABLE invoices (customer_id integer, month varchar(7))")
    system.sql("INSERT INTO customers VALUES " + ",".join(f"({number})" for number in range(10_000)))
    for service in ("scheduler", "scheduler", "worker", "worker"):
        system.start(service)

    system.wait_for(lambda: [run.state for run in system.runs("invoices")] == ["succeeded"] * 3, 800, every=0.5)

    assert system.sql(
        "SELECT month, count(*), count(DISTINCT customer_id) FROM invoices GROUP BY month ORDER BY month"
    ) == [(month(back), 10_000, 10_000) for back in (3, 2, 1)]
    newest, middle, oldest = system.runs("invoices")
    assert oldest.finished_at <= middle.started_at and middle.finished_at <= newest.started_at
    assert [service.stop() for service in system.services] == [0] * 4
    assert not any('"level": "error"' in service.log for service in system.services)
