"""The checks that turn a job's `schedule`, `calendar` and `off_day` into its timetable."""

from datetime import datetime, timedelta
from typing import Any

from cronfan.durations import to_seconds
from cronfan.model.schedules import Timetable, aps_reading, chosen_zone
from cronfan.model.schedules.business_days import BusinessDay
from cronfan.model.schedules.calendars import Calendar, WorkingDays
from cronfan.model.schedules.off_days import OffDay
from cronfan.model.schedules.periods import Covers

# A schedule without a working day in all this time will have none later.
_A_CYCLE_OF_YEARS = datetime.fromisoformat("2000-01-01T00:00Z"), datetime.fromisoformat("2028-01-01T00:00Z")


def zone_name(schedule: Any, given: str | None) -> str:
    """The job's zone, which an APScheduler trigger may bring along."""
    if _is_trigger(schedule):
        return aps_reading.zone_of(schedule, given)
    return "UTC" if given is None else given


def cron_or_interval(schedule: object, others: str = "") -> str | int:
    if isinstance(schedule, timedelta):
        if not (seconds := to_seconds(schedule, "schedule")).is_integer():
            raise ValueError(f"schedule must be whole seconds, not {seconds}")
        return int(seconds)
    if not isinstance(schedule, str):
        raise ValueError(f"schedule must be a cron string or a timedelta{others}, not {schedule!r}")
    return schedule


def timetable(
    schedule: Any, timezone: str, covers: Covers | None, start: datetime | None, calendar: Any, off_day: OffDay | None
) -> Timetable:
    days, not_before = _working_days(schedule, calendar, off_day), None
    if _is_trigger(schedule):
        schedule, not_before = aps_reading.read(schedule, chosen_zone(timezone), start)
    elif not isinstance(schedule, BusinessDay):
        schedule = cron_or_interval(schedule, ", a BusinessDay or an APScheduler trigger")
    made = Timetable(schedule, timezone, covers, start, days, off_day, not_before)
    made.describe()
    if days and off_day == "skip":
        _check_that_it_fires(Timetable(schedule, timezone), days)
    return made


def _working_days(schedule: object, calendar: object, off_day: OffDay | None) -> WorkingDays | None:
    if calendar is not None and not isinstance(calendar, Calendar):
        raise ValueError(f"calendar must be like Calendar(holidays), not {calendar!r:.80}")
    if isinstance(schedule, BusinessDay):
        if off_day:
            raise ValueError("give BusinessDay or off_day, not both: a working day is never off")
    elif calendar is None:
        if off_day:
            raise ValueError("off_day needs a calendar; Calendar() has only weekends")
    elif isinstance(schedule, timedelta):
        raise ValueError("give a timedelta as the schedule or a calendar, not both: write a cron string")
    elif off_day is None:
        raise ValueError(
            "a calendar needs off_day, which says what becomes of a time on a weekend or holiday: "
            "'skip' it, or move it to the 'next' or the 'previous' working day"
        )
    return calendar._days if calendar else None


def _check_that_it_fires(every_day: Timetable, days: WorkingDays) -> None:
    after, end = _A_CYCLE_OF_YEARS
    while after < end:
        after = next(every_day.trigger.times(after))
        if after.astimezone(every_day.zone).weekday() not in days.weekend:
            return
        after += timedelta(hours=1)
    raise ValueError("the schedule has only times on the calendar's weekend, so with off_day='skip' it never fires")


def _is_trigger(schedule: object) -> bool:
    return hasattr(schedule, "get_next_fire_time") and not isinstance(schedule, type)
