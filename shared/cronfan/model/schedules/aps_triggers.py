"""APScheduler's triggers in the form in which they are stored, and their times.

APScheduler loses and repeats days around clock changes. So its fields only pick the days and the wall-clock times,
which are mapped to the zone as those of a cron string are.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import groupby, takewhile
from typing import Any
from zoneinfo import ZoneInfo

from apscheduler.triggers.cron import CronTrigger

from cronfan.errors import ConfigError
from cronfan.model.schedules.interval import IntervalTrigger
from cronfan.model.schedules.trigger import INSTANT, Trigger
from cronfan.model.schedules.wall_clock import ChosenDaysTrigger, clock_text, seconds_after_midnight
from cronfan.model.wording import counted

# Dates fall on the same weekdays again after 28 years.
_A_CYCLE_OF_DAYS = range(date(2000, 1, 1).toordinal(), date(2028, 1, 1).toordinal())


@dataclass(frozen=True)
class ApsCron:
    fields: tuple[tuple[str, str], ...]
    """The name and the expression of each field that is not `*`."""

    def trigger(self, zone: ZoneInfo) -> Trigger:
        *of_days, hour, minute, second = CronTrigger(**{"second": "*", **dict(self.fields)}, timezone="UTC").fields

        def is_chosen(midnight: datetime) -> bool:
            return all(_matches(field, midnight) for field in of_days)

        words = f"CronTrigger({', '.join(f'{name}={text!r}' for name, text in self.fields)})"
        if not any(is_chosen(datetime.fromordinal(day)) for day in _A_CYCLE_OF_DAYS):
            raise ConfigError(f"schedule {words} never fires: no year has such a day")
        hours, minutes, seconds = _values(hour, 24), _values(minute, 60), _values(second, 60)
        offsets = tuple(3600 * h + 60 * m + s for h in hours for m in minutes for s in seconds)
        starred = str(hour).startswith("*") or str(minute).startswith("*")
        return ChosenDaysTrigger(is_chosen, zone, offsets, words, follows_wall_clock=starred)


@dataclass(frozen=True)
class ApsInterval:
    seconds: int
    anchor: datetime

    def trigger(self, zone: ZoneInfo) -> Trigger:
        return IntervalTrigger(self.seconds, self.anchor)


@dataclass(frozen=True)
class ApsCalendarInterval:
    """It has either months or days."""

    months: int
    days: int
    first_day: date
    at: time

    def trigger(self, zone: ZoneInfo) -> Trigger:
        step = counted(self.months, "month") if self.months else counted(self.days, "day")
        words = f"At {clock_text(self.at)} every {step.removeprefix('1 ')} from {self.first_day:%A %Y-%m-%d}"
        return ChosenDaysTrigger(self._is_chosen, zone, (seconds_after_midnight(self.at),), words)

    def _is_chosen(self, midnight: datetime) -> bool:
        day, first = midnight.date(), self.first_day
        if self.days:
            return (day - first).days % self.days == 0
        return day.day == first.day and (12 * (day.year - first.year) + day.month - first.month) % self.months == 0


@dataclass(frozen=True)
class ApsOr:
    parts: tuple[tuple[ApsCron | ApsInterval | ApsCalendarInterval, datetime | None], ...]
    """Each with the time from which it counts, if that is later than for the others."""

    def trigger(self, zone: ZoneInfo) -> Trigger:
        return _AnyTrigger([(part.trigger(zone), since) for part, since in self.parts])


ApsSchedule = ApsCron | ApsInterval | ApsCalendarInterval | ApsOr


class _AnyTrigger(Trigger):
    def __init__(self, parts: Sequence[tuple[Trigger, datetime | None]]) -> None:
        self._parts = parts

    def times(self, after: datetime) -> Iterator[datetime]:
        each = (part.times(max(after, since - INSTANT) if since else after) for part, since in self._parts)
        return (moment for moment, _ in groupby(heapq.merge(*each)))

    def latest(self, until: datetime) -> datetime:
        each = ((part.latest(until), since) for part, since in self._parts)
        return max(moment for moment, since in each if since is None or moment >= since)

    def count(self, after: datetime, until: datetime) -> int:
        """This one visits each time, since only that shows which of them the parts share."""
        return sum(1 for _ in takewhile(lambda moment: moment <= until, self.times(after)))

    def describe(self) -> str:
        return "; or ".join(part.describe() for part, _ in self._parts)


def _matches(field: Any, wall: datetime) -> bool:
    return bool(field.get_next_value(wall) == field.get_value(wall))


def _values(field: Any, count: int) -> list[int]:
    midnight, step = datetime(2000, 1, 1), timedelta(**{f"{field.name}s": 1})
    return [value for value in range(count) if _matches(field, midnight + value * step)]
