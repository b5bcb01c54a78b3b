"""How long items are kept, and what is left of runs after that."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from cronfan import App, Item, Reject, Snooze, UsageError
from cronfan.admin import controls, reports
from cronfan.admin.status import status
from cronfan.engine import run_folding
from cronfan.errors import NotFound
from cronfan.model import retention
from cronfan_scheduler.maintenance import pruner

USUAL_SETUPS = ["sqlite"]
MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all"}
DAILY = {"schedule": "0 2 * * *", "covers": "previous_day", "catch_up": "all"}
FEBRUARY = "2026-02"


def nothing(ctx):
    pass


def pipeline(app, calls=None, **options):
    def note(ctx):
        if calls is not None:
            calls.append((ctx.job, ctx.period.key))

    keep = {"keep": options["keep"]} if "keep" in options else {}
    bill = app.job("bill", **options)(note)
    return bill, app.job("mail", each=bill, **keep)(note), app.job("summary", after="mail", **keep)(note)


def rows(harness, table):
    return harness.sql(f"SELECT count(*) FROM cronfan_{table}")[0][0]


def problems(app):
    return [problem.kind for job in status(app).jobs for problem in job.problems if problem.kind != "paused"]


@pytest.mark.parametrize(
    ("options", "days"),
    [
        ({}, 30),
        ({"schedule": "* * * * *"}, 30),
        ({"schedule": "@weekly"}, 91),
        ({"schedule": "0 2 1 * *", "covers": "previous_day"}, 396),
        ({"schedule": "@yearly"}, 800),
        ({"schedule": "@monthly", "keep": 86400}, 1),
    ],
)
def test_keep_is_thirteen_periods_within_bounds_unless_it_is_given(options, days):
    job = App().job("bill", **options, **({"catch_up": "all"} if options else {}))(nothing)

    assert retention.keep(job.definition) == timedelta(days=days)


def test_a_monthly_pipeline_can_be_repaired_for_thirteen_months_whatever_its_schedule_becomes(new_app, stage):
    pipeline(monthly := new_app(), **MONTHLY)
    bill, *_ = pipeline(unscheduled := new_app())
    stage(monthly).run("bill")

    harness = stage(unscheduled)
    harness.advance("2027-03-01")
    assert bill.redo(FEBRUARY, keys=[FEBRUARY], followers=["mail", "summary"]).items == 1
    harness.drain()
    assert [item.generation for job in ("bill", "mail", "summary") for item in harness.items(job)] == [1] * 3

    harness.advance(days=400)
    assert rows(harness, "items") == 0


def failed_february(app, stage):
    @app.job("bill", **MONTHLY, keep=86400)
    def bill(ctx):
        if ctx.key == "2":
            raise Reject("no address")

    bill.items(lambda scan: map(Item, range(3)))
    app.job("mail", each=bill, keep=86400)(nothing)
    app.job("summary", after=bill, keep=86400)(nothing)
    harness = stage(app)
    harness.run(bill)
    return bill, harness


def test_a_dismissed_run_keeps_only_its_dead_item_until_that_is_cancelled(app, stage):
    bill, harness = failed_february(app, stage)
    harness.advance(days=3)
    bill.dismiss(FEBRUARY)
    harness.advance(hours=23)
    assert rows(harness, "items") == 5, "a failure can be mended until it is dismissed, and for `keep` after that"

    harness.advance(hours=2)
    assert [(item.key, item.state) for item in harness.items(bill)] == [("2", "dead")] and rows(harness, "items") == 1
    assert [bill.history(key)[0].outcome for key in (1, 2)] == ["pruned", "dead"] and problems(app) == []

    assert bill.cancel(FEBRUARY).items == 1
    harness.drain()
    assert rows(harness, "items") == rows(harness, "attempts") == 0
    bill.enqueue(key=2)
    harness.drain()
    assert problems(app) == ["dead_items"]


def test_a_retry_is_refused_once_the_summary_has_been_pruned(app, stage):
    bill, harness = failed_february(app, stage)
    bill.dismiss(FEBRUARY)
    harness.run("summary", FEBRUARY)
    harness.advance(days=2)
    assert harness.runs("summary")[0].pruned

    for which in ({"period": FEBRUARY}, {"keys": [2]}, {}):
        with pytest.raises(UsageError, match="pruned"):
            bill.retry(**which)
    bill.enqueue(key=2)
    harness.drain()
    assert bill.retry(dry_run=True).items == bill.retry().items == 1


def test_keys_that_keep_changing_do_not_stop_the_pruning_of_later_ones(app, stage, monkeypatch):
    monkeypatch.setattr(pruner, "BATCH", 2)
    sync = app.job("sync", keep=3 * 86400)(nothing)
    harness = stage(app)

    for day in range(6):
        for key in "abc":
            sync.enqueue(key=key, again=True)
        sync.enqueue(key=day)
        harness.advance(days=1)

    assert sorted(item.key for item in harness.items(sync)) == ["4", "5", "a", "b", "c"]


def test_a_follower_that_has_left_the_code_does_not_stop_the_pruning(new_app, stage):
    before, after = new_app(), new_app()
    before.job("summary", after=before.job("bill", **DAILY, keep=60)(nothing), keep=60)(nothing)
    after.job("bill", **DAILY, keep=60)(nothing)
    stage(before).advance(days=1)

    harness = stage(after, "2026-03-11T12:00")
    harness.advance(days=3)

    assert len(harness.runs("bill")) == 4 and rows(harness, "items") == 0


def accounted_for(job):
    """The periods in `history` by outcome, and the first and last key."""
    entries = job.history("any", limit=100_000)
    counts = Counter()
    for entry in entries:
        counts[entry.outcome] += entry.periods
    return dict(counts), entries[-1].period.split("..")[0], entries[0].period.split("..")[-1]


@pytest.mark.parametrize("hours", [1, pytest.param(7 * 24, marks=[pytest.mark.long, pytest.mark.timeout(1500)])])
def test_a_job_that_runs_every_minute_leaves_few_rows_and_a_whole_history(app, stage, monkeypatch, hours):
    monkeypatch.setattr(run_folding, "MOST_RUNS", 10)
    tick = app.job("tick", schedule="* * * * *", catch_up="all", overlap="allow", keep=120)(nothing)
    harness = stage(app)

    # An hour's runs share the leader's passes, which is many times quicker than a minute at a time.
    for _ in range(hours):
        harness.advance(hours=1, outage=True)
        harness.drain()
        assert rows(harness, "runs") == 60
    harness.advance(minutes=3)

    assert [rows(harness, table) for table in ("runs", "folded_runs", "items", "skips")] == [10, 1, 2, 0]
    counts, first, last = accounted_for(tick)
    assert counts == {"pruned": 60 * hours + 1, "not_in_source": 2}
    assert (first, last) == ("2026-03-10T12:01:00Z", f"{harness.now:%FT%TZ}")


def test_a_folded_period_runs_again_only_as_an_extra_run(app, stage):
    bill, mail, summary = pipeline(app, calls := [], **DAILY, keep=60)
    harness = stage(app)
    harness.advance(days=3)
    bill.pause()
    harness.advance(days=401)
    bill.resume(skip_missed=True)
    calls.clear()
    assert (rows(harness, "runs"), rows(harness, "folded_runs")) == (0, 3)
    assert [(entry.period, entry.outcome, entry.periods) for entry in mail.history("any")][1:] == [
        ("2026-03-10..2026-03-12", "pruned", 3)
    ]

    days = datetime(2026, 3, 11, tzinfo=UTC), datetime(2026, 3, 14, tzinfo=UTC)
    assert controls.backfill(app, "bill", *days).created == []
    for refused in (bill.run, bill.retry):
        with pytest.raises(NotFound, match=r"2026-03-10\.\.2026-03-12"):
            refused("2026-03-11")
    with pytest.raises(UsageError):
        summary.run("2026-03-11")
    harness.drain()
    assert calls == []

    harness.run(bill, "2026-03-11", extra=True)
    assert calls == [(job, "2026-03-11+1") for job in ("bill", "mail", "summary")]


def test_a_new_parent_gives_followers_no_period_that_they_have_folded(new_app, stage):
    bill, *_ = pipeline(before := new_app(), **DAILY, keep=60)
    harness = stage(before)
    harness.advance(days=2)
    bill.pause()
    harness.advance(days=401)
    calls, after = [], new_app()
    usage = after.job("usage", **DAILY)(nothing)
    after.job("mail", each=usage)(lambda ctx: calls.append(ctx.period.key))
    summary = after.job("summary", after=usage)(lambda ctx: calls.append(ctx.period.key))
    harness = stage(after, harness.now)

    harness.run(usage, "2026-03-11")
    with pytest.raises(NotFound, match="folded"):
        summary.run("2026-03-11")
    harness.run(usage, "2026-03-12")

    assert calls == ["2026-03-12"] * 2


def test_a_span_takes_in_weekends_but_no_failure_and_no_missed_period(app, stage, monkeypatch):
    monkeypatch.setattr(run_folding, "MOST_RUNS", 1)

    @app.job("bill", **DAILY | {"schedule": "0 2 * * mon-fri", "catch_up": "latest"}, keep=60)
    def bill(ctx):
        if ctx.period.key == "2026-03-11":
            raise Reject("no")

    harness = stage(app)
    harness.advance("2026-03-17T12:00")
    harness.advance(days=2, outage=True)
    harness.advance(days=1)

    assert [(entry.period, entry.outcome) for entry in bill.history("2026-03-11")] == [
        ("2026-03-19", "pruned"),
        ("2026-03-18", "pruned"),
        ("2026-03-17", "skipped"),
        ("2026-03-12..2026-03-16", "pruned"),
        ("2026-03-11", "dead"),
        ("2026-03-10", "pruned"),
    ]
    assert harness.run(bill, "2026-03-17").state == "succeeded"
    harness.advance(hours=1)
    assert bill.history("any")[1].period == "2026-03-12..2026-03-18"


def test_a_job_that_skips_every_other_period_leaves_few_rows_too(app, stage, monkeypatch):
    monkeypatch.setattr(run_folding, "MOST_RUNS", 2)
    monkeypatch.setattr(run_folding, "MOST_SPANS", 2)

    @app.job("slow", schedule="* * * * *", catch_up="all", overlap="skip", keep=0)
    def slow(ctx):
        if harness.now == ctx.period.scheduled_at:
            raise Snooze(90)

    harness = stage(app)
    harness.advance(minutes=16, seconds=40)

    assert (rows(harness, "folded_runs"), len(reports.skipped(app, "slow"))) == (2, 4)
    assert sum(accounted_for(slow)[0].values()) == 16
    assert "4 periods were skipped" in slow.history("any")[-3].note
