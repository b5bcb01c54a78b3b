"""Calendars and triggers through the planner and the store: on time, in catch-up, and across deploys."""

from datetime import date

import holidays
import pytest
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger

from cronfan import BusinessDay, Calendar
from cronfan.admin import reports, status

ECB = Calendar(holidays.financial_holidays("ECB"))


def paying(app, schedule, **options):
    """Returns the period and the scheduled day of each call."""
    calls = []
    app.job("pay", schedule=schedule, **{"catch_up": "all"} | options)(
        lambda ctx: calls.append((ctx.period.key, f"{ctx.period.scheduled_at:%m-%d}"))
    )
    return calls


@pytest.mark.parametrize("outage", [False, True])
@pytest.mark.parametrize(
    ("schedule", "off_day", "days"),
    [
        ("0 9 1 * *", "previous", ["01-30", "02-27", "04-01", "04-30"]),
        ("0 9 L * *", "next", ["02-02", "03-02", "03-31", "04-30"]),
    ],
)
def test_a_shift_across_a_months_edge_keeps_the_month(app, stage, schedule, off_day, days, outage):
    calls = paying(app, schedule, calendar=ECB, off_day=off_day, covers="current_month")
    harness = stage(app, "2026-01-15")
    harness.advance("2026-05-15", outage=outage)
    harness.drain()

    first = 2 if off_day == "previous" else 1
    assert calls == [(f"2026-0{first + number}", day) for number, day in enumerate(days)]
    assert reports.skipped(app, "pay") == []


def test_the_days_of_easter_all_run_on_tuesday_or_are_recorded_as_skipped(app, stage):
    calls = paying(app, "0 9 * * *", calendar=ECB, off_day="next", covers="current_day")
    app.job("call", schedule="0 9 * * *", calendar=ECB, off_day="skip", covers="current_day", catch_up="all")(
        lambda ctx: None
    )
    harness = stage(app, "2026-04-02")
    harness.advance("2026-04-07T09:00")

    assert calls == [("2026-04-02", "04-02"), *((f"2026-04-0{day}", "04-07") for day in range(3, 8))]
    assert harness.periods("call") == ["2026-04-02", "2026-04-07"]
    assert [(skip.first, skip.count, skip.reason) for skip in reports.skipped(app, "call")] == [
        ("2026-04-03", 4, "not_scheduled")
    ]


def test_a_first_period_that_is_brought_forward_past_start_still_runs(app, stage):
    calls = paying(app, "0 9 1 * *", calendar=ECB, off_day="previous", covers="current_month", start="2026-03-01")
    stage(app, "2026-02-10").advance("2026-03-05")

    assert calls == [("2026-03", "02-27")]


@pytest.mark.parametrize(("deployed", "day"), [("2026-04-01", "04-06"), ("2026-04-04", "04-03")])
def test_a_new_holiday_moves_a_month_that_has_not_run_and_repeats_none(new_app, stage, deployed, day):
    options = {"covers": "previous_month"}
    calls = paying(app := new_app(), BusinessDay(3), **options)
    stage(app, "2026-03-01").advance(deployed)
    later = paying(app := new_app(), BusinessDay(3), calendar=Calendar({date(2026, 4, 3)}), **options)
    stage(app, deployed).advance("2026-05-10")

    assert calls + later == [("2026-02", "03-04"), ("2026-03", day), ("2026-04", "05-05")]


def test_running_out_of_holidays_is_a_problem_a_month_ahead(app, stage):
    paying(app, BusinessDay(1), calendar=Calendar({date(2026, 12, 25)}))
    harness = stage(app, "2026-11-30")
    assert status.status(app).jobs[0].problems == []

    harness.advance(days=2)
    (problem,) = status.status(app).jobs[0].problems
    assert problem.kind == "calendar_ends" and "after 2026" in problem.message


def test_a_fortnightly_trigger_has_no_past_and_keeps_its_rhythm_through_a_holiday(app, stage):
    fridays = CalendarIntervalTrigger(weeks=2, hour=9, start_date="2025-01-10", timezone="Europe/Prague")
    calls = paying(app, fridays, calendar=ECB, off_day="previous")
    stage(app, "2026-03-10").advance("2026-04-20")

    assert calls == [
        ("2026-03-20T08:00:00Z", "03-20"),
        ("2026-04-03T07:00:00Z", "04-02"),
        ("2026-04-17T07:00:00Z", "04-17"),
    ]
