"""A month over its days with real processes and commands, and how long a customer takes to read their own days."""

import time

import pytest
from sqlalchemy import Column, MetaData, Table, select, true

from cronfan import App, Item
from cronfan.store.schema.tables import items
from cronfan.store.types import ExactText

JOBS = """
from cronfan import BusinessDay, Calendar

@app.job("usage", schedule="0 1 * * *", covers="previous_day", catch_up="all", overlap="allow", result=True)
def usage(ctx, customer: int) -> int:
    if (ctx.period.key, customer) == ("2026-01-11", 2) and not flag("meter mended"):
        raise Reject("the meter is away")
    return customer + 100 * ctx.generation

@app.job("bill", schedule=BusinessDay(3), calendar=Calendar(), covers="previous_month", catch_up="all", after=usage)
def bill(ctx, customer: int):
    note("billed", customer=customer, units=sum(units for _, units in ctx.results(usage, key=customer)))

for job in (usage, bill):
    job.items(lambda scan: [Item(1, 1), Item(2, 2)])
"""
MONTH, DAY = ("--period", "2026-01"), ("--period", "2026-01-11")
others = Table("other_customers", MetaData(), Column("name", ExactText))


def test_a_month_waits_for_a_failed_day_through_a_new_leader_and_is_stale_after_its_redo(new_system):
    system = new_system("postgres+rabbitmq")
    system.deploy(JOBS)
    first = system.start("scheduler")
    system.start("worker", "--processes", "1")
    system.json("backfill", "usage", "--from", "2026-01-02", "--to", "2026-02-02")
    system.json("run", "bill", *MONTH)
    system.wait_for_problems("usage: failed_run", "usage: dead_items", "bill: needs_approval")
    assert "usage failed for 2026-01-11" in system.json("approve", "bill", "--dry-run")["reviews"][0]["reason"]

    first.kill()
    system.start("scheduler")
    assert system.notes("billed") == []
    system.set_flag("meter mended")
    system.json("retry", "usage", *DAY)
    system.wait_for_count("bill", "done", 2)
    assert {note["customer"]: note["units"] for note in system.notes("billed")} == {1: 31, 2: 62}

    system.json("redo", "usage", *DAY, "--key", "1")
    system.wait_for_problems("bill: stale")
    system.json("redo", "bill", *MONTH)
    system.wait_for(lambda: len(system.notes("billed")) == 4)
    assert {note["customer"]: note["units"] for note in system.notes("billed")[2:]} == {1: 131, 2: 62}
    system.wait_for_problems()


def add_customers(harness, numbers):
    """As copies of the first one's items, since running 310,000 would take minutes."""
    copied = [column for column in items.c if column.name not in ("id", "key", "item_group")]
    with harness.engine.begin() as connection:
        connection.execute(others.delete())
        connection.execute(others.insert(), [{"name": str(number)} for number in numbers])
        copies = select(*copied, others.c.name, others.c.name.label("same")).join_from(items, others, true())
        copies = copies.where(items.c.job == "usage", items.c.key == "0")
        connection.execute(items.insert().from_select([*copied, "key", "item_group"], copies))


@pytest.mark.long
@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"])
def test_a_customer_reads_their_days_as_fast_among_ten_times_as_many(new_database, cronfan_harness, database):
    app, quickest = App(), {}
    daily = {"schedule": "0 1 * * *", "covers": "previous_day", "start": "2026-01-02"}

    @app.job("usage", **daily, catch_up="all", result=True)
    def usage(ctx, units: int) -> int:
        return units

    @app.job("bill", schedule="0 2 1 * *", covers="previous_month", catch_up="all", after=usage)
    def bill(ctx):
        for customer in range(0, customers, customers // 40):
            for by in ("key", "group"):
                began = time.perf_counter()
                assert list(ctx.results(usage, **{by: customer})) == [(str(customer), 1)] * 31
                quickest[by, customers] = min(quickest.get((by, customers), 1e9), time.perf_counter() - began)

    usage.items(lambda scan: [Item(0, 1, group=0)])
    harness = cronfan_harness(app, new_database(database), "2026-02-01T01:30")
    others.create(harness.engine)
    harness.drain()
    for known, customers in (1, 1000), (1000, 10_000):
        add_customers(harness, range(known, customers))
        assert harness.run(bill, "2026-01", extra=True).state == "succeeded"

    for by in ("key", "group"):
        few, many = quickest[by, 1000], quickest[by, 10_000]
        print(f"Measured: by {by}, {1000 * few:.1f} ms among 1,000 and {1000 * many:.1f} ms among 10,000")
        assert many < 2 * few
