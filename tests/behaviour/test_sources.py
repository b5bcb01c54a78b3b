from datetime import UTC, datetime
from uuid import UUID

import pytest
from sqlalchemy import column, func, select, table
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from cronfan import Item, Retry
from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan_scheduler.runs import finisher

customers = table("customers", column("id"), column("name"))


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("cronfan_scheduler.fan_out.pages.PAGE_ITEMS", 4)


def with_customers(harness, rows):
    harness.sql("CREATE TABLE customers (id integer, name varchar(20))")
    harness.sql("INSERT INTO customers VALUES (:id, :name)", [{"id": id_, "name": name} for id_, name in rows])
    return harness


def test_a_select_is_paged_by_its_first_column(app, stage):
    seen = []
    by_id = app.job("by-id")(lambda ctx, row: seen.append((ctx.key, row)))
    by_id.items(lambda scan: select(customers).where(customers.c.id != 3))
    by_name = app.job("by-name")(lambda ctx: None)
    by_name.items(lambda scan: select(customers.c.name))
    # Where the collation ignores case, a page ends in the middle of three equal names.
    names = ["a", "b", "c", "jose", "JOSE", "Jose", "x", "y", "z"]
    harness = with_customers(stage(app), enumerate(names))

    assert harness.run(by_id).state == harness.run(by_name).state == "succeeded"

    assert seen == [(str(id_), {"id": id_, "name": name}) for id_, name in enumerate(names) if id_ != 3]
    assert sorted(item.key for item in harness.items(by_name)) == sorted(names)


def test_a_select_that_could_lose_rows_fails_its_run(app, stage):
    sources = {
        "ORDER BY": select(customers).order_by(customers.c.name),
        "LIMIT": select(customers).limit(3),
        "whole entities": select(Customer),
        "is NULL": select(func.nullif(customers.c.id, 2).label("id")),
        "repeats the key 5": select(customers.c.id),
        "returned NoneType": None,
        "yields Item": [1, 2],
    }
    job = app.job("bill", overlap="allow")(lambda ctx: None)
    job.items(lambda scan: sources[scan.period.key])
    # The repeated key is the last of one page and the first of the next.
    harness = with_customers(stage(app), [(id_, "") for id_ in (1, 2, 3, 4, 5, 5, 6)])

    for cause in sources:
        run = harness.run(job, cause)
        assert run.state == "failed" and cause in run.error


def test_a_source_resumes_from_its_cursor_and_retry_resumes_a_failed_one(app, stage):
    afters, fixed = [], []
    job = app.job("sync", retry=Retry(attempts=3))(lambda ctx: None)
    token = {"page": 2, "since": (datetime(2026, 1, 1, tzinfo=UTC), "x")}

    @job.items
    def pages(scan):
        afters.append(scan.after)
        if len(afters) == 1:
            yield from (Item(number) for number in range(6))
        elif len(afters) == 2:
            yield from (Item(5), Item(UUID(int=9)))
        else:
            yield Item("last", cursor=token)
        if not fixed:
            raise ConnectionError("API down")

    harness = stage(app)
    run = harness.run(job, "once")
    assert (run.state, run.error, run.counts.done) == ("failed", "ConnectionError: API down", 8)

    fixed.append(True)
    assert repairs.retry(app, Selection("sync")).periods == ["once"]
    harness.drain()

    (run,) = harness.runs(job)
    assert (run.state, run.error, run.counts.done) == ("succeeded", None, 8)
    # Only failures with no new item between them add up to the three attempts.
    assert afters == [None, 5, UUID(int=9), token, token, token]


def test_a_run_ends_only_after_its_last_page_and_an_empty_one_succeeds(app, stage):
    finished, midway = [], []
    job = app.job("bill")(lambda ctx: None)
    job.on_finish(lambda ctx, run: finished.append((ctx.period.key, run.state, run.counts.done)))

    @job.items
    def source(scan):
        for number in range(int(scan.period.key)):
            if number == 4:
                while harness._run_items():
                    pass
                finisher.finish_runs(harness.term, harness._error_log)
                midway.extend((run.state, run.counts.done) for run in harness.runs(job) if run.period == "6")
            yield Item(number)

    harness = stage(app)
    harness.run(job, "0")
    harness.run(job, "6")

    assert midway == [("fanning_out", 4)]
    assert finished == [("0", "succeeded", 0), ("6", "succeeded", 6)]


def test_pause_and_cancel_stop_a_fan_out_at_the_next_page(app, stage):
    job = app.job("bill")(lambda ctx: None)
    interruptions = {5: lambda: controls.pause(app, "bill"), 9: lambda: repairs.cancel(app, Selection("bill", "x"))}

    @job.items
    async def source(scan):
        for number in range(0 if scan.after is None else scan.after + 1, 14):
            interruptions.pop(number, lambda: None)()
            yield Item(number)

    harness = stage(app)
    run = harness.run(job, "x")
    assert (run.state, run.counts.queued, run.counts.done) == ("fanning_out", 4, 0)

    controls.resume(app, "bill")
    run = harness.run(job, "x")
    assert (run.state, run.counts.cancelled, run.counts.total) == ("cancelled", 8, 8)

    repairs.retry(app, Selection("bill"), state="cancelled")
    run = harness.run(job, "x")
    assert (run.state, run.counts.done, run.counts.total) == ("succeeded", 14, 14)
