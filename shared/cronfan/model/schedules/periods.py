"""Periods, and the calendar units that `covers` names."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from cronfan.model.schedules.trigger import INSTANT
from cronfan.model.schedules.zones import first_moment, from_unix, load_zone

Covers = Literal[
    "previous_hour",
    "previous_day",
    "previous_week",
    "previous_month",
    "current_hour",
    "current_day",
    "current_week",
    "current_month",
]


@dataclass(frozen=True)
class Period:
    """What one run is about: the time from `start` up to `end`. All three times are in the job's zone."""

    key: str
    start: datetime
    end: datetime
    scheduled_at: datetime

    def in_zone(self, zone: ZoneInfo) -> "Period":
        return Period(self.key, *(moment.astimezone(zone) for moment in (self.start, self.end, self.scheduled_at)))


def dump_period(period: Period) -> str:
    times = [moment.timestamp() for moment in (period.start, period.end, period.scheduled_at)]
    return json.dumps([period.key, str(period.start.tzinfo), *times])


def load_period(stored: str) -> Period:
    key, zone, *times = json.loads(stored)
    return Period(key, *map(from_unix, times)).in_zone(load_zone(zone))


def covered_period(covers: Covers, scheduled_at: datetime, zone: ZoneInfo) -> Period:
    start, end = unit_around(covers, scheduled_at, zone)
    if covers.startswith("previous"):
        start, end = unit_around(covers, start - INSTANT, zone)
    return Period(_unit_key(covers, start.astimezone(zone)), start, end, scheduled_at).in_zone(zone)


def unit_around(covers: Covers, moment: datetime, zone: ZoneInfo) -> tuple[datetime, datetime]:
    """The edges, in UTC, of the local hour, day, week or month in which `moment` lies."""
    local = moment.astimezone(zone)
    if covers.endswith("hour"):
        return _hour_around(local)
    first = datetime(local.year, local.month, local.day)
    if covers.endswith("day"):
        following = first + timedelta(days=1)
    elif covers.endswith("week"):
        first -= timedelta(days=first.weekday())
        following = first + timedelta(days=7)
    else:
        first = first.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    return from_unix(first_moment(first, zone)), from_unix(first_moment(following, zone))


def unit_start(covers: Covers, key: str, zone: ZoneInfo) -> datetime:
    """A moment at the start of the unit with this key. Raises ValueError for a key of another form."""
    if covers.endswith("hour"):
        return datetime.strptime(key, "%Y-%m-%dT%H%z").astimezone(UTC)
    if covers.endswith("week"):
        wall = datetime.strptime(f"{key}-1", "%G-W%V-%u")
    else:
        wall = datetime.strptime(key, "%Y-%m-%d" if covers.endswith("day") else "%Y-%m")
    return from_unix(first_moment(wall, zone))


def _hour_around(local: datetime) -> tuple[datetime, datetime]:
    start = local.astimezone(UTC) - timedelta(
        minutes=local.minute, seconds=local.second, microseconds=local.microsecond
    )
    end = start + timedelta(hours=1)
    # A clock change that is not a whole hour leaves part of an hour under each offset.
    while start.astimezone(local.tzinfo).utcoffset() != local.utcoffset():
        start += timedelta(minutes=1)
    while (end - INSTANT).astimezone(local.tzinfo).utcoffset() != local.utcoffset():
        end -= timedelta(minutes=1)
    return start, end


def _unit_key(covers: Covers, start: datetime) -> str:
    if covers.endswith("hour"):
        return start.isoformat(timespec="hours")
    if covers.endswith("week"):
        return f"{start:%G-W%V}"
    return f"{start:%Y-%m-%d}" if covers.endswith("day") else f"{start:%Y-%m}"
