"""Calendars and APScheduler's triggers as job options: what is refused, and which zone applies."""

from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from apscheduler.triggers import cron
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import AndTrigger, OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from cronfan import BusinessDay, Calendar, ConfigError
from cronfan.model.options import define
from cronfan.model.schedules import aps_reading

IN_UTC = {"timezone": "UTC"}
NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def timetable(schedule, **options):
    return define("pay", {"schedule": schedule, "catch_up": "all", **options}).timetable


@pytest.mark.parametrize(
    ("schedule", "options", "message"),
    [
        ("@daily", {"calendar": Calendar()}, "calendar needs off_day"),
        ("@daily", {"off_day": "next"}, "off_day needs a calendar"),
        ("@daily", {"calendar": Calendar(), "off_day": "later"}, "off_day must be one of"),
        ("@daily", {"calendar": {date(2026, 1, 1)}, "off_day": "next"}, r"like Calendar\(holidays\)"),
        ("0 9 * * sat", {"calendar": Calendar(), "off_day": "skip"}, "never fires"),
        (None, {"calendar": Calendar(), "catch_up": None}, "calendar needs a schedule"),
        (timedelta(days=1), {"calendar": Calendar(), "off_day": "skip"}, "timedelta .* or a calendar, not both"),
        (BusinessDay(1), {"calendar": Calendar(), "off_day": "next"}, "BusinessDay or off_day, not both"),
        (CronTrigger(hour=1, jitter=5, **IN_UTC), {}, "jitter"),
        (OrTrigger([CronTrigger(hour=1, **IN_UTC)], jitter=5), {}, "jitter"),
        (CronTrigger(hour=1, end_date="2030-01-01", **IN_UTC), {}, "leave out the trigger's end_date"),
        (CronTrigger(year=2030, **IN_UTC), {}, "leave out the trigger's year"),
        (CronTrigger(month=2, day=30, **IN_UTC), {}, "never fires"),
        (CronTrigger(hour=1, timezone="Asia/Tokyo"), IN_UTC, "timezone is 'UTC', but .* 'Asia/Tokyo'"),
        (CronTrigger(hour=1, timezone=timezone(timedelta(hours=2))), {}, "IANA name"),
        (OrTrigger([CronTrigger(hour=1, timezone="Asia/Tokyo"), CronTrigger(hour=2, **IN_UTC)]), {}, "one timezone"),
        (OrTrigger([]), {}, "at least one"),
        (IntervalTrigger(hours=1, **IN_UTC), {}, "fixed start_date"),
        (IntervalTrigger(seconds=1.5, start_date="2026-01-01", **IN_UTC), {}, "whole seconds"),
        (CalendarIntervalTrigger(weeks=2, start_date="2999-01-01", **IN_UTC), {}, "start='2999-01-01'"),
        (CalendarIntervalTrigger(months=1, days=1, start_date="2026-01-01", **IN_UTC), {}, "or else whole weeks"),
        (AndTrigger([]), {}, "cannot be a AndTrigger"),
        (DateTrigger("2030-01-01", **IN_UTC), {}, "run_at"),
    ],
)
def test_refused(schedule, options, message):
    with pytest.raises(ConfigError, match=f"job 'pay'.*{message}"):
        timetable(schedule, **options)


def test_a_calendar_interval_that_counts_from_today_is_refused_unless_the_job_starts_then():
    trigger = CalendarIntervalTrigger(weeks=2, **IN_UTC)
    trigger.start_date += timedelta(days=1)  # or the test would fail at midnight
    with pytest.raises(ConfigError, match="start_date in the past"):
        timetable(trigger)

    assert next(timetable(trigger, start=trigger.start_date).periods(NEW_YEAR)).end.date() == trigger.start_date


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Calendar(["2026-12-25"]), "takes dates"),
        (lambda: Calendar([datetime(2026, 12, 25)]), "takes dates"),
        (lambda: Calendar("ECB"), "container of dates"),
        (lambda: Calendar(day for day in [date(2026, 12, 25)]), "container of dates"),
        (lambda: Calendar(weekend=["sunn"]), "did you mean 'sun'"),
        (lambda: Calendar(weekend=["mon", "tue", "wed", "thu", "fri", "sat", "sun"]), "no working day"),
        (lambda: BusinessDay(0), "counts from 1"),
        (lambda: BusinessDay(1, at="24:00"), "like '02:00'"),
    ],
)
def test_wrong_days_are_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def test_a_month_with_too_few_working_days_is_not_lost():
    found = [next(timetable(BusinessDay(n)).periods(datetime(2026, 2, 1, tzinfo=UTC))).end.date() for n in (23, -23)]
    assert found == [date(2026, 2, 27), date(2026, 2, 2)]


def test_any_container_will_do():
    class FirstOfMonth:
        def __contains__(self, day):
            return day.day == 1

    assert next(timetable(BusinessDay(1), calendar=Calendar(FirstOfMonth())).periods(NEW_YEAR)).end.day == 2


def test_the_machines_zone_is_never_used(monkeypatch):
    for module in (cron, aps_reading):
        monkeypatch.setattr(module, "get_localzone", lambda: ZoneInfo("Asia/Tokyo"))
    trigger = CronTrigger(hour=9, start_date="2026-02-01 09:00:00")

    with pytest.raises(ConfigError, match=r"this machine's.* give timezone='Asia/Tokyo'"):
        timetable(trigger)
    assert next(timetable(trigger, timezone="Europe/Prague").periods(NEW_YEAR)).key == "2026-02-01T08:00:00Z"
    assert timetable(CronTrigger(hour=9, timezone="Europe/Prague")).timezone == "Europe/Prague"
