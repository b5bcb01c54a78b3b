from datetime import UTC, datetime, timedelta

from cronfan import Retry, Snooze
from cronfan.admin import controls, reports
from cronfan.admin.status import status
from cronfan.store.jobs import definitions as jobs
from cronfan_scheduler.runs import planner

USUAL_SETUPS = ["sqlite"]


def nothing(ctx):
    pass


def gaps(app, job):
    return [(skip.first, skip.last, skip.count, skip.reason) for skip in reports.skipped(app, job)]


def test_a_past_start_is_caught_up_oldest_first_with_its_periods(app, stage):
    seen = []
    options = {"schedule": "0 2 1 * *", "timezone": "Europe/Prague", "covers": "previous_month"}
    app.job("bill", catch_up="all", start="2026-01-01", **options)(lambda ctx: seen.append(ctx.period))

    stage(app, "2026-04-02").drain()

    assert [period.key for period in seen] == ["2025-12", "2026-01", "2026-02", "2026-03"]
    assert [moment.isoformat() for moment in (seen[-1].start, seen[-1].end, seen[-1].scheduled_at)] == [
        "2026-03-01T00:00:00+01:00",
        "2026-04-01T00:00:00+02:00",
        "2026-04-01T02:00:00+02:00",
    ]


def test_periods_outside_the_window_are_one_skip(app, stage):
    app.job("tick", schedule="* * * * *", catch_up="all", catch_up_window=timedelta(minutes=10))(nothing)
    harness = stage(app)

    harness.advance(hours=10, outage=True)
    assert status(app).jobs[0].owed_periods == 600
    harness.advance(minutes=1)

    assert harness.periods("tick") == [f"2026-03-10T21:{minute}:00Z" for minute in range(51, 60)] + [
        "2026-03-10T22:00:00Z",
        "2026-03-10T22:01:00Z",
    ]
    assert gaps(app, "tick") == [("2026-03-10T12:01:00Z", "2026-03-10T21:50:00Z", 590, "catch_up_window")]


def test_each_policy_after_two_weeks_down(app, stage):
    app.job("latest", schedule=timedelta(seconds=5), catch_up="latest")(nothing)
    app.job("none", schedule=timedelta(seconds=30), catch_up="none")(nothing)
    app.job("first", schedule="0 0 15 * *", catch_up="all")(nothing)
    harness = stage(app)

    harness.advance(days=14, seconds=1, outage=True)
    harness.drain()

    assert harness.periods("latest") == ["2026-03-24T12:00:00Z"]
    assert gaps(app, "latest") == [("2026-03-10T12:00:05Z", "2026-03-24T11:59:55Z", 241_919, "catch_up")]
    assert harness.periods("none") == ["2026-03-24T11:59:30Z", "2026-03-24T12:00:00Z"]
    assert harness.periods("first") == ["2026-03-15T00:00:00Z"], "the outage covered its first period ever"


def test_a_failover_inside_the_grace_drops_nothing(app, stage):
    for policy in ("latest", "none"):
        app.job(policy, schedule=timedelta(seconds=5), catch_up=policy, overlap="skip")(nothing)
    harness = stage(app)

    harness.advance(seconds=16, outage=True)
    harness.drain()

    assert [len(harness.runs(job)) for job in ("latest", "none")] == [3, 3]


def test_restarts_do_not_shift_an_interval(new_app, stage):
    for day in range(10, 21, 2):
        app = new_app()
        app.job("weekly", schedule=timedelta(days=7), catch_up="all")(nothing)
        harness = stage(app, f"2026-03-{day}T12:00:00")
        harness.drain()

    assert harness.periods("weekly") == ["2026-03-12T00:00:00Z", "2026-03-19T00:00:00Z"]


def test_an_edit_keeps_owed_periods_and_repeats_none(new_app, stage):
    hourly, daily = new_app(), new_app()
    hourly.job("report", schedule="0 * * * *", catch_up="all")(nothing)
    daily.job("report", schedule="0 0 * * *", catch_up="all")(nothing)
    stage(hourly).run("report", "2026-03-11T00:00:00Z")

    harness = stage(daily, "2026-03-10T14:30:00")
    harness.advance("2026-03-12T01:00:00")

    assert harness.periods("report") == [f"2026-03-{time}:00:00Z" for time in ("10T13", "10T14", "11T00", "12T00")]
    assert status(daily).jobs[0].next_at == datetime(2026, 3, 13, tzinfo=UTC)


def test_moving_the_time_or_adding_covers_neither_repeats_nor_loses_a_unit(new_app, stage):
    def deploy(now, schedule, covers):
        app = new_app()
        app.job("bill", schedule=schedule, covers=covers, catch_up="none")(nothing)
        return stage(app, now)

    deploy("2026-03-10", "0 2 1 * *", None).advance("2026-04-01T03:00")
    deploy("2026-04-01T03:00", "0 4 1 * *", "previous_month").advance("2026-05-01T03:00")
    deploy("2026-05-01T03:00", "0 2 1 * *", "previous_month").advance("2026-06-01T03:00")
    harness = deploy("2026-06-01T03:00", "0 4 1 * *", "previous_month")
    harness.advance("2026-07-02")

    assert harness.periods("bill") == ["2026-04-01T02:00:00Z", "2026-04", "2026-05", "2026-06"]
    assert not controls.run(harness.app, "bill", "2026-03").created


def test_overlap_queues_skips_or_allows(app, stage):
    def busy_until_half_past(ctx):
        if harness.now < datetime(2026, 3, 10, 15, 30, tzinfo=UTC):
            raise Snooze(timedelta(minutes=50))

    for overlap in ("queue", "skip", "allow"):
        app.job(overlap, schedule="0 * * * *", catch_up="all", overlap=overlap)(busy_until_half_past)
    harness = stage(app)

    harness.advance("2026-03-10T15:10")

    first = "2026-03-10T13:00:00Z"
    assert [(run.state, run.blocked_by) for run in harness.runs("queue")] == [("pending", first)] * 2 + [
        ("running", None)
    ]
    assert [run.state for run in harness.runs("allow")] == ["running"] * 3
    assert gaps(app, "skip") == [("2026-03-10T14:00:00Z", "2026-03-10T15:00:00Z", 2, "overlap")]
    harness.advance(hours=1)
    assert [run.state for run in harness.runs("queue")] == ["succeeded"] * 4


def test_a_skip_never_spans_a_run(app, stage):
    def endless(ctx):
        raise Snooze(timedelta(days=1))

    app.job("hourly", schedule="0 * * * *", catch_up="all", overlap="skip")(endless)
    harness = stage(app)

    harness.advance(hours=2)
    harness.advance(hours=2, outage=True)
    harness.advance()

    assert harness.periods("hourly") == ["2026-03-10T13:00:00Z", "2026-03-10T15:00:00Z"]
    assert [(first[11:16], count) for first, _, count, _ in gaps(app, "hourly")] == [("16:00", 1), ("14:00", 1)]


def test_a_broken_schedule_or_source_holds_up_no_other_job(app, stage):
    for name in ("bad-json", "bad-cron", "bad-source", "sound"):
        app.job(name, schedule="0 * * * *", catch_up="all", retry=Retry(attempts=1))(nothing)
    app.jobs["bad-source"].items(lambda scan: 1 / 0)
    harness = stage(app)
    harness.sql("UPDATE cronfan_jobs SET definition = '{' WHERE name = 'bad-json'")
    harness.sql("UPDATE cronfan_jobs SET definition = replace(definition, '0 * *', '61 * *') WHERE name = 'bad-cron'")
    problems = []
    harness._error_log.report = lambda doing, error: problems.append(doing)

    harness.advance(hours=1)

    assert [run.state for job in ("sound", "bad-source") for run in harness.runs(job)] == ["succeeded", "failed"]
    assert set(problems) == {"plan the job bad-json", "plan the job bad-cron"}
    assert [job.name for job in status(app).jobs if job.error] == ["bad-cron", "bad-json"]
    restarted = stage(app, harness.now)
    restarted.drain()
    assert restarted.periods("bad-cron") == restarted.periods("bad-json") == ["2026-03-10T13:00:00Z"]


def test_owed_periods_become_runs_a_batch_at_a_time(app, stage):
    app.job("tick", schedule=timedelta(seconds=1), catch_up="all")(nothing)
    harness = stage(app)
    harness.advance(days=30, outage=True)

    for _ in range(3):
        planner.plan_runs(harness.term, harness._error_log)

    assert len(harness.runs("tick")) + status(app).jobs[0].owed_periods == 30 * 86400
    assert len(harness.runs("tick")) == 100


def test_a_job_gone_from_the_code_is_orphaned_and_catches_up_on_its_return(new_app, stage):
    with_job, without = new_app(), new_app()
    with_job.job("daily", schedule="@daily", catch_up="all")(nothing)
    stage(with_job).advance(days=1)

    harness = stage(without, "2026-03-11T12:00")
    harness.advance(days=2)
    assert [(job.name, job.orphaned) for job in status(without).jobs] == [("daily", True)]
    assert len(harness.runs("daily")) == 1

    harness = stage(with_job, harness.now)
    harness.drain()
    assert len(harness.runs("daily")) == 3


def test_backfill_runs_only_its_range_and_leaves_the_cursor(app, stage):
    app.job("daily", schedule="@daily", covers="current_day", catch_up="all", start="2026-03-10")(nothing)
    harness = stage(app)
    harness.run("daily", "2026-02-02")
    with harness.database.read() as tx:
        cursor = jobs.get(tx, "daily").cursor
    span = datetime(2026, 2, 1, tzinfo=UTC), datetime(2026, 2, 4, tzinfo=UTC)

    preview = controls.backfill(app, "daily", *span, dry_run=True)
    assert harness.periods("daily") == ["2026-02-02", "2026-03-10"]
    assert (
        controls.backfill(app, "daily", *span)
        == preview
        == controls.Backfill(["2026-02-01", "2026-02-03"], ["2026-02-02"])
    )
    harness.drain()

    assert harness.periods("daily") == ["2026-02-01", "2026-02-02", "2026-02-03", "2026-03-10"]
    with harness.database.read() as tx:
        assert jobs.get(tx, "daily").cursor == cursor
