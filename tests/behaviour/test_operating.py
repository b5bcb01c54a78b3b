from datetime import UTC, datetime, timedelta

import pytest

from cronfan import Item, Reject, Retry, Snooze
from cronfan.admin import controls, repairs, reports
from cronfan.admin.reports import Selection
from cronfan.admin.status import status
from cronfan.errors import UsageError
from cronfan_scheduler.maintenance import pruner

USUAL_SETUPS = ["sqlite", "mysql"]

MONTHLY = {"schedule": "0 0 1 * *", "covers": "previous_month", "catch_up": "all", "start": "2026-03-01"}


def billing(app, failing, **options):
    @app.job("bill", **MONTHLY, **options)
    def bill(ctx):
        if ctx.key in failing:
            raise Reject(failing[ctx.key])

    bill.items(lambda scan: (Item(number) for number in range(5)))
    return bill


def test_retry_reopens_a_run_and_hooks_and_followers_fire_once_per_transition(app, stage):
    failing, events = {"1": "Card 100% expired", "2": "card 100% expired", "3": "no address"}, []
    bill = billing(app, failing)
    app.job("send", after=bill)(lambda ctx: events.append(("send", ctx.period.key)))
    bill.on_finish(lambda ctx, run: events.append((run.state, run.counts["dead"])))
    app.on_dead(lambda ctx, item: events.append((item.job, item.period, item.key, item.error)))
    harness = stage(app)
    harness.drain()
    assert sorted(events, key=str) == [("bill", "2026-02", key, f"Reject: {why}") for key, why in failing.items()] + [
        ("failed", 3)
    ]
    assert [group.count for group in reports.dead_groups(app)] == [1, 1, 1]
    first_attempt_at = harness.items(bill, key="1")[0].first_attempt_at
    harness.advance(hours=1)
    events.clear()
    failing.clear()

    assert repairs.retry(app, Selection("bill", error="CARD 100%"), dry_run=True).items == 2
    assert repairs.retry(app, Selection("bill", exact_error="Reject: card 100% expired")).items == 1
    assert harness.runs(bill)[0].state == "running"
    harness.drain()
    assert repairs.retry(app, Selection("bill", "2026-02")).items == 2
    harness.drain()

    assert events[0] == ("failed", 2) and sorted(events[1:]) == [("send", "2026-02"), ("succeeded", 0)]
    (item,) = harness.items(bill, key="1")
    assert (item.state, item.attempts, item.first_attempt_at) == ("done", 1, first_attempt_at)
    assert [job.name for job in status(app).jobs] == ["bill", "send"]


def test_a_failing_hook_is_dead_by_itself_and_triggers_no_hook(app, stage):
    deaths = []

    def hook(ctx, run):
        raise Reject("chat is down")

    billing(app, {}).on_finish(hook)
    app.on_dead(lambda ctx, item: deaths.append(item))
    harness = stage(app)
    harness.drain()

    assert (harness.runs("bill")[0].state, harness.runs("bill")[0].counts.total, deaths) == ("succeeded", 5, [])
    assert [(job.name, job.dead) for job in status(app).jobs] == [("bill", 0), ("bill:on_finish", 1)]


def test_cancelling_the_dead_items_settles_a_run(app, stage):
    billing(app, {"1": "closed account"})
    harness = stage(app)
    harness.drain()

    app.jobs["bill"].enqueue(key="spared")
    assert repairs.cancel(app, Selection("bill"), state="dead").items == 1
    harness.drain()

    (run,) = harness.runs("bill")
    assert (run.state, run.counts.done, run.counts.cancelled) == ("succeeded", 4, 1)
    assert harness.items("bill", key="spared")[0].state == "done"


def test_a_running_item_that_is_cancelled_finishes_but_never_retries(app, stage):
    @app.job("work", retry=Retry(delay=0))
    def work(ctx):
        repairs.cancel(app, Selection("work"))
        if ctx.key == "fails":
            raise RuntimeError

    harness = stage(app)
    work.enqueue(key="later", delay=60)
    work.enqueue(key="fails")
    harness.drain()
    work.enqueue(key="works")
    harness.advance(hours=1)

    assert {item.key: (item.state, item.attempts) for item in harness.items(work)} == {
        "later": ("cancelled", 0),
        "fails": ("cancelled", 1),
        "works": ("done", 1),
    }


def test_a_paused_job_stores_items_and_owes_periods(app, stage):
    job = app.job("daily", schedule="@daily", covers="current_day", catch_up="all")(lambda ctx: None)
    harness = stage(app)
    controls.pause(app, "daily")
    job.enqueue()
    harness.advance(days=2)
    (paused,) = status(app).jobs
    assert (paused.paused, paused.queued, paused.owed_periods, paused.oldest_queued_seconds) == (True, 1, 2, 172_800)

    controls.resume(app, "daily")
    harness.drain()
    controls.pause(app, "daily")
    harness.advance(days=3)
    assert controls.resume(app, "daily", skip_missed=True).count == 3
    harness.advance(days=1)

    assert harness.periods(job) == ["2026-03-11", "2026-03-12", "2026-03-16"]
    assert [(skip.first, skip.last, skip.reason) for skip in reports.skipped(app, "daily")] == [
        ("2026-03-13", "2026-03-15", "paused")
    ]
    assert len(harness.items(job, state="done")) == 4


def test_run_never_repeats_a_period_unless_asked_to(app, stage):
    bill = billing(app, {})
    harness = stage(app)

    started = [bill.run(), bill.run("2026-02"), bill.run(extra=True), bill.run("2026-02", extra=True)]
    harness.drain()

    assert [(each.period, each.created) for each in started] == [
        ("2026-02", True),
        ("2026-02", False),
        ("2026-02+1", True),
        ("2026-02+2", True),
    ]
    assert len(harness.items(bill, key="3")) == len(reports.search(app, "3")) == 3
    page = reports.items(app, Selection("bill"), limit=7)
    assert page + reports.items(app, Selection("bill"), before=page[-1].position) == harness.items(bill)
    assert [run.period for run in reports.runs(app, "bill", before="2026-02+1")] == ["2026-02"]
    with pytest.raises(UsageError, match="periods look like"):
        bill.run("February")
    with pytest.raises(UsageError, match="did you mean 'bill'"):
        controls.run(app, "bil")


def test_enqueued_items_are_listed_without_the_code_before_any_service_has_run(new_app, stage):
    harness, shop = stage(new_app()), new_app()
    shop.database = harness.database
    shop.job("export")(lambda ctx: None).enqueue(key="early")

    assert [item.key for item in harness.items("export")] == ["early"]


def test_pruning_keeps_counts_dead_items_and_the_fact_that_a_period_ran(app, stage, monkeypatch):
    monkeypatch.setattr(pruner, "BATCH", 2)
    failing = {}
    bill = billing(app, failing, keep=timedelta(days=10))
    harness = stage(app)
    harness.drain()
    failing["1"] = "declined"
    harness.run(bill, "2026-01")
    bill.enqueue_many([Item("1"), Item("old")])

    harness.advance(days=9)
    bill.enqueue(key="recent")
    assert len(harness.items(bill)) == 13
    harness.advance(days=2)

    assert {(item.period, item.key) for item in harness.items(bill)} == {(None, "1"), (None, "recent")} | {
        ("2026-01", str(number)) for number in range(5)
    }
    assert [(run.period, run.counts.done, run.pruned) for run in harness.runs(bill)] == [
        ("2026-02", 5, True),
        ("2026-01", 4, False),
    ]
    assert not bill.run("2026-02").created
    assert controls.backfill(app, "bill", datetime(2026, 3, 1, tzinfo=UTC), harness.now).created == []
    assert bill.enqueue(key="old").created


def test_a_period_is_overdue_with_or_without_its_run(app, stage):
    def slow(ctx):
        if harness.now < datetime(2026, 3, 11, 5, tzinfo=UTC):
            raise Snooze(timedelta(hours=1))

    app.job("daily", schedule="@daily", catch_up="all", deadline=timedelta(hours=2))(slow)
    app.job("next", after="daily", deadline=timedelta(hours=3))(lambda ctx: None)
    harness = stage(app)

    def overdue(at, **options):
        harness.advance(f"2026-03-11T{at}", **options)
        return [job.name for job in status(app).jobs if job.overdue]

    assert overdue("01:59", outage=True) == []
    assert overdue("02:01", outage=True) == ["daily"]
    assert overdue("03:30") == ["daily", "next"]
    assert overdue("06:00") == []
    assert status(app).jobs[0].last_success == datetime(2026, 3, 11, 5, 1, tzinfo=UTC)
