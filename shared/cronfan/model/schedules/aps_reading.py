"""Reading an APScheduler trigger that a job is given, and refusing one that would not give the same times again."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger
from tzlocal import get_localzone

from cronfan.model.schedules.aps_triggers import ApsCalendarInterval, ApsCron, ApsInterval, ApsOr, ApsSchedule
from cronfan.model.schedules.zones import first_moment, from_unix

_UTC_NAMES = ("UTC", "Etc/UTC")


class ApsTrigger(Protocol):
    """APScheduler has no types of its own."""

    def get_next_fire_time(self, previous_fire_time: Any, now: Any) -> Any: ...


def zone_of(trigger: ApsTrigger, of_job: str | None) -> str:
    """A trigger that names no zone has taken the machine's, and nothing tells it from one that names that zone."""
    parts = _parts(trigger)
    named = {_name(part.timezone) for part in parts if part.timezone is not get_localzone()}
    if of_job is not None:
        if others := sorted(named - {"UTC" if of_job in _UTC_NAMES else of_job}):
            raise ValueError(f"timezone is {of_job!r}, but that of the schedule's trigger is {others[0]!r}; give one")
        return of_job
    if len(zones := sorted({_name(part.timezone) for part in parts})) > 1:
        raise ValueError(f"the triggers of an OrTrigger need one timezone, not {' and '.join(zones)}")
    if not named and zones != ["UTC"]:
        raise ValueError(f"the trigger's zone is this machine's, and may differ elsewhere: give timezone={zones[0]!r}")
    return zones[0]


def read(trigger: ApsTrigger, zone: ZoneInfo, start: datetime | None) -> tuple[ApsSchedule, datetime | None]:
    """The trigger as it is stored, and the time before which it does not fire. `start` is the job's option."""
    parts = [_read_part(part, zone, start) for part in _parts(trigger)]
    if len(parts) == 1:
        return parts[0]
    starts = [since for _, since in parts if since]
    earliest = min(starts) if len(starts) == len(parts) else None
    return ApsOr(tuple((part, None if since == earliest else since) for part, since in parts)), earliest


def _parts(trigger: Any) -> list[Any]:
    # A subclass may have other times than its fields say.
    if type(trigger) not in (CronTrigger, IntervalTrigger, CalendarIntervalTrigger, OrTrigger):
        raise ValueError(
            f"schedule cannot be a {type(trigger).__name__}: write a CronTrigger, IntervalTrigger, "
            "CalendarIntervalTrigger or OrTrigger. For a single time, use enqueue(run_at=...)"
        )
    if trigger.jitter:
        raise ValueError("a trigger with jitter gives other periods each time: leave it out, and spread work with rate")
    if type(trigger) is not OrTrigger:
        return [trigger]
    if not trigger.triggers:
        raise ValueError("an OrTrigger needs at least one trigger")
    return [part for each in trigger.triggers for part in _parts(each)]


def _read_part(
    trigger: Any, zone: ZoneInfo, start: datetime | None
) -> tuple[ApsCron | ApsInterval | ApsCalendarInterval, datetime | None]:
    if trigger.end_date:
        raise ValueError("a schedule has no end: leave out the trigger's end_date, and pause or remove the job then")
    if isinstance(trigger, CalendarIntervalTrigger):
        since = from_unix(first_moment(datetime.combine(trigger.start_date, time()), zone))
        return _calendar_interval(trigger, start and start.astimezone(zone).date()), since
    if isinstance(trigger, CronTrigger):
        return _cron(trigger), trigger.start_date and _in_zone(trigger.start_date, trigger.timezone, zone)
    # Without a start_date, it has taken the present time.
    if trigger.start_date.microsecond:
        raise ValueError(
            "an IntervalTrigger that counts from now gives other periods after each restart: give it a fixed "
            "start_date, such as '2026-01-01', or write schedule=timedelta(...)"
        )
    if trigger.interval_length < 1 or trigger.interval_length % 1:
        raise ValueError(f"an IntervalTrigger must have whole seconds from 1 up, not {trigger.interval_length}")
    anchor = _in_zone(trigger.start_date, trigger.timezone, zone)
    return ApsInterval(int(trigger.interval_length), anchor), anchor


def _cron(trigger: Any) -> ApsCron:
    fields = {field.name: str(field) for field in trigger.fields if str(field) != "*"}
    if not re.fullmatch(r"\*(/\d+)?", fields.get("year", "*")):
        raise ValueError("a schedule has no end: leave out the trigger's year, and give start_date for a first one")
    return ApsCron(tuple(fields.items()))


def _calendar_interval(trigger: Any, first_day_of_job: date | None) -> ApsCalendarInterval:
    months, days, first = 12 * trigger.years + trigger.months, 7 * trigger.weeks + trigger.days, trigger.start_date
    if min(months, days) != 0 or not isinstance(months + days, int):
        raise ValueError("a CalendarIntervalTrigger takes whole years and months, or else whole weeks and days")
    # Without a start_date, it has taken today. A later one is refused as well, or a restart on that day would fail.
    if first >= date.today() and first != first_day_of_job:
        raise ValueError(
            "a CalendarIntervalTrigger that counts from today gives other periods after each restart: give it a "
            f"start_date in the past, or else start_date='{first}' and the job start='{first}'"
        )
    return ApsCalendarInterval(months, days, first, time(*trigger.__getstate__()["time"]))


def _in_zone(moment: datetime, of_trigger: tzinfo, zone: ZoneInfo) -> datetime:
    """A time that the trigger has read in the machine's zone was meant in the job's."""
    return (moment.replace(tzinfo=zone) if moment.tzinfo is of_trigger else moment).astimezone(UTC)


def _name(zone: tzinfo) -> str:
    if isinstance(zone, timezone) and zone.utcoffset(None) == timedelta(0):
        return "UTC"
    if not isinstance(zone, ZoneInfo) or not zone.key:
        raise ValueError(f"the trigger's timezone must be an IANA name such as 'Europe/Prague', not {zone}")
    return "UTC" if zone.key in _UTC_NAMES else zone.key
