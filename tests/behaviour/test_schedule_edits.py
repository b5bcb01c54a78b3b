"""Through every edit of a schedule, runs and skips cover the job's time once."""

from datetime import UTC, datetime
from itertools import pairwise

import pytest

from cronfan.admin import controls, reports
from cronfan.admin.status import status

USUAL_SETUPS = ["sqlite"]
MONTHLY, DAILY = ("0 2 1 * *", "previous_month"), ("0 2 * * *", "previous_day")


def nothing(ctx):
    pass


class Deploys:
    """One job, `bill`, with an `each` and an `after` follower, under one timetable after another."""

    def __init__(self, new_app, stage):
        self._new_app, self._stage, self.harness = new_app, stage, None

    def __call__(self, schedule=None, covers=None, *, since=None, until=None, catch_up="all", **options):
        self.app = self._new_app()
        if schedule:
            options |= {"schedule": schedule, "covers": covers, "catch_up": catch_up}
        self.bill = self.app.job("bill", **options)(nothing)
        self.app.job("mail", each=self.bill)(nothing)
        self.app.job("summary", after=self.bill)(nothing)
        self.harness = self._stage(self.app, since or self.harness.now)
        self.harness.advance(until or 0)

    def runs(self, job="bill"):
        """Oldest first."""
        found = sorted(self.harness.runs(job), key=lambda run: run.period_start.timestamp())
        return [(run.period, _short(run.period_start), _short(run.period_end), run.state) for run in found]

    def skips(self, job="bill"):
        return [(skip.first, skip.last, skip.count, skip.reason) for skip in reports.skipped(self.app, job)][::-1]

    def problems(self):
        return [(each.kind, each.period) for job in status(self.app).jobs for each in job.problems if each.period]

    def assert_tiled(self, jobs=("bill", "mail", "summary")):
        for job in jobs:
            tiles = [*self.harness.runs(job), *reports.skipped(self.app, job, limit=1000)]
            spans = sorted((tile.period_start.timestamp(), tile.period_end.timestamp()) for tile in tiles)
            assert spans and all(first[1] == second[0] for first, second in pairwise(spans)), job


def _short(moment):
    return f"{moment.astimezone(UTC):%m-%d %H:%M}"


@pytest.fixture
def deploy(new_app, stage):
    return Deploys(new_app, stage)


@pytest.mark.parametrize("catch_up", ["all", "none"])
def test_the_month_between_previous_and_current_follows_catch_up(deploy, catch_up):
    deploy(*MONTHLY, since="2026-08-20", until="2026-09-14", catch_up=catch_up)
    deploy("0 2 1 * *", "current_month", until="2026-10-02", catch_up=catch_up)

    missed = ["2026-09"] if catch_up == "all" else []
    assert deploy.harness.periods("bill") == ["2026-08", *missed, "2026-10"]
    assert deploy.skips() == ([] if missed else [("2026-09", "2026-09", 1, "catch_up")])
    deploy.assert_tiled()


def test_monthly_made_daily_owes_the_days_since_the_month_began(deploy):
    deploy(*MONTHLY, since="2026-08-20", until="2026-09-05T12:00")
    deploy.bill.pause()
    deploy(*DAILY)
    bill = status(deploy.app).jobs[0]
    assert (bill.owed_periods, bill.first_owed) == (4, "2026-09-01")
    deploy.bill.resume()
    deploy.harness.drain()

    assert deploy.harness.periods("summary") == ["2026-08", *(f"2026-09-0{day}" for day in range(1, 5))]
    deploy.assert_tiled()


def test_a_period_that_was_run_by_hand_before_any_was_planned_counts_as_covered(deploy):
    deploy(*MONTHLY, since="2026-09-03T12:00")
    deploy.harness.run("bill")
    deploy(*DAILY)

    assert deploy.harness.periods("bill") == ["2026-08", "2026-09-01", "2026-09-02"]


def test_adding_covers_and_moving_the_day_back_owes_the_rest_of_the_month(deploy):
    deploy("0 2 5 * *", since="2026-08-01", until="2026-09-03")
    deploy(*MONTHLY)

    assert deploy.runs()[1:] == [("2026-08", "08-05 02:00", "09-01 00:00", "succeeded")]
    deploy.assert_tiled()


def test_a_while_without_a_schedule_is_owed_and_a_run_in_it_covers_nothing(deploy):
    deploy(*MONTHLY, since="2026-08-20", until="2026-08-31")
    deploy(until="2026-09-02")
    deploy.harness.run("bill", "by hand")
    deploy(*MONTHLY)

    assert deploy.harness.periods("bill") == ["2026-08", "by hand"]


def test_daily_made_monthly_waits_for_approval_and_then_runs_only_the_rest(deploy):
    deploy(*DAILY, since="2026-09-12", until="2026-09-14T12:00")
    deploy(*MONTHLY, until="2026-11-02")

    assert deploy.runs()[3:] == [
        ("2026-09", "09-14 00:00", "10-01 00:00", "pending"),
        ("2026-10", "10-01 00:00", "11-01 00:00", "succeeded"),
    ]
    (problem,) = status(deploy.app).jobs[0].problems
    assert problem.kind == "needs_approval" and "2026-09-11..2026-09-13, which has run" in problem.message
    deploy.bill.approve()
    deploy.harness.drain()
    assert deploy.runs("summary") == deploy.runs() and deploy.problems() == []
    deploy.assert_tiled()


def test_a_short_first_period_waits_for_approval_and_declining_skips_it_for_followers(deploy):
    deploy("0 2 1 * *", since="2026-08-20", until="2026-09-03")
    deploy("0 2 5 * *", until="2026-10-06")

    assert deploy.runs()[1] == ("2026-09-05T02:00:00Z", "09-01 02:00", "09-05 02:00", "pending")
    assert deploy.problems() == [("needs_approval", "2026-09-05T02:00:00Z")]
    deploy.bill.cancel(period="2026-09-05T02:00:00Z")
    deploy.harness.drain()
    deploy.assert_tiled()


def test_a_short_remainder_whose_time_has_passed_goes_to_the_next_period(deploy):
    deploy("0 2 1 * *", since="2026-08-20", until="2026-09-10")
    deploy("0 2 5 * *", until="2026-10-06")

    assert deploy.runs()[1:] == [("2026-10-05T02:00:00Z", "09-01 02:00", "10-05 02:00", "succeeded")]


@pytest.mark.parametrize(("zone", "end"), [("America/New_York", "09-15 04:00"), ("Asia/Tokyo", "09-14 15:00")])
@pytest.mark.parametrize("edited_at", ["03:00", "12:00"])
def test_the_first_day_in_a_new_zone_starts_where_the_last_ended(deploy, zone, end, edited_at):
    deploy(*DAILY, since="2026-09-14", until=f"2026-09-14T{edited_at}")
    deploy(*DAILY, timezone=zone, until="2026-09-16T12:00")

    assert deploy.harness.periods("bill") == ["2026-09-13", "2026-09-14", "2026-09-15"]
    assert deploy.runs()[1] == ("2026-09-14", "09-14 00:00", end, "succeeded")
    deploy.assert_tiled()


@pytest.mark.parametrize("zone", ["Europe/Prague", "Asia/Kolkata", "Asia/Kathmandu"])
def test_a_new_zone_and_minute_and_a_backfill_repeat_no_hour(deploy, zone):
    deploy("5 * * * *", "previous_hour", since="2026-09-14T08:00", until="2026-09-14T10:30")
    before = deploy.runs()
    deploy("40 * * * *", "previous_hour", timezone=zone, until="2026-09-14T13:00")
    ran = deploy.runs()

    assert controls.backfill(deploy.app, "bill", datetime(2026, 9, 14, 9, tzinfo=UTC), deploy.harness.now).created == []
    assert ran[:3] == before and len(ran) > 4 and deploy.problems() == []
    deploy.assert_tiled()


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_a_backfill_in_a_new_zone_replaces_the_whole_skip(deploy, zone):
    deploy(*DAILY, since="2026-09-05", until="2026-09-05T12:00", catch_up="latest")
    deploy(*DAILY, since="2026-09-09T12:00", catch_up="latest")
    deploy(*DAILY, timezone=zone)
    assert deploy.skips() == [("2026-09-05", "2026-09-07", 3, "catch_up")]

    made = controls.backfill(deploy.app, "bill", datetime(2026, 9, 5, tzinfo=UTC), deploy.harness.now)
    deploy.harness.drain()

    assert made.created == ["2026-09-05", "2026-09-06", "2026-09-07"]
    assert deploy.skips() == deploy.skips("summary") == deploy.problems() == []
    deploy.assert_tiled()


def test_a_day_inside_a_month_that_has_run_gets_no_run_unless_it_is_extra(deploy):
    deploy(*MONTHLY, since="2026-08-20", until="2026-09-01T12:00")
    deploy(*DAILY)

    started = deploy.bill.run("2026-08-15")
    assert (started.period, started.created) == ("2026-08", False)
    assert deploy.harness.run("bill", "2026-08-15", extra=True).period == "2026-08-15+1"
    assert deploy.harness.run("bill", "2026-09-01", extra=True).period == "2026-09-01+1"
    deploy.harness.advance(days=1)
    assert "2026-09-01" in deploy.harness.periods("summary")


def test_days_that_the_schedule_never_covers_are_skipped_and_are_no_problem(deploy):
    deploy("0 2 * * mon-fri", "previous_day", since="2026-09-11", until="2026-09-14T12:00")

    weekend = [("2026-09-11", "2026-09-12", 2, "not_scheduled")]
    assert deploy.skips() == deploy.skips("mail") == deploy.skips("summary") == weekend
    assert [(entry.period, entry.outcome) for entry in deploy.bill.history("x") if entry.outcome == "skipped"] == [
        ("2026-09-11..2026-09-12", "skipped")
    ]
    assert deploy.problems() == [] and status(deploy.app).jobs[0].owed_periods == 0
    deploy.assert_tiled()


def test_backfilling_the_weekdays_of_an_outage_leaves_its_weekend_skipped(deploy):
    weekdays = "0 2 * * mon-fri", "previous_day"
    deploy(*weekdays, since="2026-09-10T12:00", catch_up="latest")
    deploy(*weekdays, since="2026-09-15T12:00", catch_up="latest")
    assert deploy.skips() == [("2026-09-10", "2026-09-13", 2, "catch_up")]

    controls.backfill(deploy.app, "bill", datetime(2026, 9, 11, tzinfo=UTC), deploy.harness.now)
    deploy.harness.drain()

    assert deploy.skips() == deploy.skips("summary") == [("2026-09-11", "2026-09-12", 2, "not_scheduled")]
    deploy.assert_tiled()


def test_a_later_start_skips_the_time_until_then_and_an_earlier_one_counts_before_the_first_run(deploy):
    deploy(*DAILY, since="2026-09-01", start="2027-01-01")
    deploy(*DAILY, start="2026-09-02", until="2026-09-02T12:00")
    deploy(*DAILY, start="2026-09-06", until="2026-09-06T12:00")

    assert deploy.harness.periods("bill") == ["2026-09-01", "2026-09-05"]
    assert deploy.skips() == [("2026-09-02", "2026-09-04", 3, "not_scheduled")]


def test_a_job_that_now_follows_another_repeats_none_of_its_own_time_unasked(new_app, stage):
    before, after = new_app(), new_app()
    before.job("summary", schedule=DAILY[0], covers=DAILY[1], catch_up="all")(nothing)
    after.job("summary", after=after.job("bill", schedule=MONTHLY[0], covers=MONTHLY[1], catch_up="all")(nothing))(
        nothing
    )
    stage(before, "2026-09-29").advance(days=1)

    harness = stage(after, "2026-09-30")
    harness.advance(days=2)

    assert [(run.period, run.state) for run in harness.runs("summary")] == [
        ("2026-09", "pending"),
        ("2026-09-28", "succeeded"),
    ]


def tenant_reports(app):
    periods = []
    return app.job("report")(lambda ctx: periods.append(ctx.period)), periods


@pytest.mark.parametrize(
    ("schedules", "days"),
    [
        (["0 8 * * *", "0 8 1 * *", "0 8 20 * *"], [11, 12, 13, 20]),
        (["0 8 1 * *", "0 8 * * *", "0 8 20 * *"], [14, 15, 16, 20]),
    ],
)
def test_each_timetable_of_a_run_time_schedule_owes_its_own_time(app, stage, schedules, days):
    report, periods = tenant_reports(app)
    harness = stage(app)
    report.pause()
    for schedule in schedules:
        report.set_schedule("acme", schedule, catch_up="all")
        harness.advance(days=3)

    report.resume()
    harness.advance(days=2)

    assert [period.scheduled_at.day for period in periods] == days
    assert all(first.end == second.start for first, second in pairwise(periods))


def test_resuming_can_skip_what_run_time_schedules_missed(app, stage):
    report, periods = tenant_reports(app)
    harness = stage(app)
    for name in ("acme", "zeta"):
        report.set_schedule(name, "0 8 * * *", catch_up="all")
    report.pause()
    harness.advance(days=3)

    seen = report.resume(skip_missed=True, dry_run=True)
    assert (seen.first.key, seen.last.key, seen.count) == ("2026-03-11T08:00:00Z", "2026-03-13T08:00:00Z", 6)
    assert report.resume(skip_missed=True) == seen
    harness.advance(days=1)

    assert [period.key for period in periods] == ["2026-03-14T08:00:00Z"] * 2
    skipped = sorted((skip.schedule, skip.count, skip.reason) for skip in reports.skipped(app, "report"))
    assert skipped == [("acme", 3, "paused"), ("zeta", 3, "paused")]
