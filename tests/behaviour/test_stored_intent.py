"""Cancelling and retrying, also against running items, each other, and the death of the command."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import pytest

from cronfan import Item, Reject, Retry
from cronfan.admin import reports
from cronfan.admin.status import status
from cronfan.engine import repairing
from cronfan.engine.outcomes import Outcome
from cronfan.model.item_states import Ending
from cronfan_scheduler.runs import PASSES
from tests.behaviour.month_end import FEBRUARY, MONTHLY, MonthEnd
from tests.behaviour.test_claims import claim, new_worker


class Killed(BaseException):
    pass


@contextmanager
def killed_after(database, transactions):
    """The command dies before its next transaction."""
    transact, counter = database.transact, itertools.count()

    def dying(work):
        if next(counter) == transactions:
            raise Killed
        return transact(work)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(database, "transact", dying)
        yield


def fan_out(harness):
    """Everything but the handlers."""
    for _, run_pass in PASSES:
        run_pass(harness.term, harness._error_log)
    harness._fan_out()


def numbered(app, count, calls, **options):
    job = app.job("bill", **MONTHLY | options)(lambda ctx: calls.append(int(ctx.key)))
    job.items(lambda scan: map(Item, range(count)))
    return job


def test_a_retry_takes_back_the_cancel_of_an_item_that_is_still_running(app, stage):
    bill = numbered(app, 2, calls := [])
    fan_out(harness := stage(app))
    worker = new_worker(harness)
    (task,) = claim(worker, bill, [bill.get(0, FEBRUARY).id])

    cancelled, retried = bill.cancel(FEBRUARY), bill.retry(FEBRUARY, state="cancelled")
    task.outcome = Outcome(task.item.id, task.origin.token, Ending.FAILED, "down")
    worker.record("bill", [task])
    harness.drain()
    harness.advance(minutes=1)

    assert (cancelled.items, cancelled.running, retried.items, retried.running) == (1, 1, 1, 1)
    assert (sorted(calls), harness.runs(bill)[0].state, bill.get(0, FEBRUARY).attempts) == ([0, 1], "succeeded", 2)


def test_the_leader_finishes_a_killed_cancel_and_a_killed_retry(app, stage, monkeypatch):
    monkeypatch.setattr(repairing, "BATCH", 7)
    bill = numbered(app, 30, calls := [])
    fan_out(harness := stage(app))

    with killed_after(harness.database, 1):
        bill.cancel(FEBRUARY)
    assert (harness.runs(bill)[0].state, harness.runs(bill)[0].counts.queued) == ("cancelled", 30)
    assert claim(new_worker(harness), bill, [item.id for item in harness.items(bill)]) == []
    harness.drain()
    assert (calls, harness.runs(bill)[0].counts.cancelled) == ([], 30)

    with killed_after(harness.database, 3):
        bill.retry(FEBRUARY, state="cancelled")
    assert harness.runs(bill)[0].counts.queued == 7
    harness.drain()

    assert (sorted(calls), harness.runs(bill)[0].state) == (list(range(30)), "succeeded")
    assert [(entry.action, entry.items) for entry in harness.audit()] == [("retry", 30), ("cancel", 30)]


def test_repeating_a_killed_redo_redoes_nothing_twice(app, stage, monkeypatch):
    monkeypatch.setattr(repairing, "BATCH", 3)
    shop = MonthEnd(app, customers=10)
    harness = shop.start(stage, app)
    harness.advance(hours=1)

    with killed_after(harness.database, 3):
        shop.bill.redo(FEBRUARY, followers="none")
    harness._run_batch("bill", None)
    assert shop.effects("bill", 1) == [8, 9, 10]
    assert shop.bill.redo(FEBRUARY, followers="none").items == 10
    harness.drain()

    assert (shop.effects("bill", 1), shop.effects("bill", 2), len(harness.audit())) == (shop.customers, [], 1)


@pytest.mark.parametrize("count", [3000, pytest.param(50_000, marks=pytest.mark.long)])
def test_cancelled_items_leave_nothing_in_front_of_new_work(app, stage, count):
    job = app.job("export", concurrency=1)(lambda ctx: None)
    harness = stage(app)
    job.enqueue_many(map(Item, range(count)))

    assert job.cancel(all=True).items == count
    job.enqueue(key="new")

    assert [task.item.key for task in claim(new_worker(harness), job)] == ["new"]


def test_a_period_is_run_skipped_or_owed_and_never_two_of_these(app, stage):
    daily = app.job("daily", schedule="@daily", catch_up="all")(lambda ctx: None)
    harness = stage(app)
    daily.pause()
    harness.advance(days=5)

    made = daily.backfill("2026-03-12", datetime(2026, 3, 15)).created
    assert (len(made), status(app).jobs[0].owed_periods) == (3, 2)
    assert daily.resume(skip_missed=True).count == 2
    harness.drain()

    assert harness.periods(daily) == made and status(app).jobs[0].owed_periods == 0
    assert [(skip.first[:10], skip.count) for skip in reports.skipped(app, "daily")] == [
        ("2026-03-15", 1),
        ("2026-03-11", 1),
    ]
    harness.run(daily, "2026-03-11T00:00:00Z")
    assert [skip.first[:10] for skip in reports.skipped(app, "daily")] == ["2026-03-15"]


def test_a_follower_that_older_code_orphaned_catches_up(new_app, stage):
    def deploy(with_follower):
        app = new_app()
        numbered(app, 1, [])
        if with_follower:
            app.job("report", after="bill")(lambda ctx: None)
        return app

    stage(deploy(True), "2026-02-20").drain()
    stage(deploy(False), "2026-02-21").advance(days=45)
    harness = stage(deploy(True), "2026-04-10")
    harness.drain()

    assert [(run.period, run.state) for run in harness.runs("report")] == [
        ("2026-03", "succeeded"),
        (FEBRUARY, "succeeded"),
    ]


def test_scattered_errors_do_not_fail_a_source_that_keeps_advancing(app, stage):
    job = app.job("sync", retry=Retry(attempts=2))(lambda ctx: None)

    @job.items
    def flaky(scan):
        yield Item(number := (scan.after or 0) + 1)
        if number < 12:
            raise ConnectionError("reset")

    run = stage(app).run(job, "once")
    assert (run.state, run.counts.done, run.error) == ("succeeded", 12, None)


def test_racing_retries_revive_once_and_on_finish_fires_once(app, stage):
    failing, finished = [True], []

    @app.job("bill")
    def bill(ctx):
        if failing:
            raise Reject("no")

    bill.on_finish(timeout=5, retry=Retry(attempts=1))(lambda ctx, run: finished.append(run.state))
    harness = stage(app)
    harness.run(bill, "once")
    failing.clear()

    with ThreadPoolExecutor(4) as pool:
        revived = list(pool.map(lambda _: bill.retry("once").items, range(4)))
    harness.drain()
    assert bill.retry("once").items == 0
    harness.drain()

    assert (sorted(revived), finished) == ([0, 0, 0, 1], ["failed", "succeeded"])


def test_an_item_that_was_told_to_stop_cannot_complete(app, stage):
    shop = MonthEnd(app, customers=1)
    plain = app.job("plain")(lambda ctx: None)
    fan_out(harness := shop.start(stage, app, drain=False))
    worker = new_worker(harness)

    for job, item_id in [(shop.bill, shop.bill.get(1, FEBRUARY).id), (plain, plain.enqueue().id)]:
        (task,) = claim(worker, job, [item_id])
        assert job.cancel(id=item_id, running=True).running == 1
        harness._execute(task)
        worker.record(job.name, [task])
        assert (job.get(id=item_id).state, job.get(id=item_id).attempts) == ("cancelled", 0)
    assert (shop.effects("bill"), harness.items("pdf")) == ([], [])
