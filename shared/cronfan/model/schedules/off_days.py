"""What `off_day` does with a scheduled time that falls on a weekend or a holiday."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from datetime import date, datetime, time
from functools import lru_cache
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from cronfan.model.schedules.calendars import DAY, WorkingDays
from cronfan.model.schedules.trigger import INSTANT, Trigger
from cronfan.model.schedules.zones import first_moment, from_unix

OffDay = Literal["skip", "next", "previous"]


class WorkingDaysTrigger(Trigger):
    """Another trigger's times, without those on off days."""

    def __init__(self, every_day: Trigger, days: WorkingDays, zone: ZoneInfo) -> None:
        self._every_day, self._days, self._zone = every_day, days, zone

    def times(self, after: datetime) -> Iterator[datetime]:
        while True:
            for moment in self._every_day.times(after):
                if (day := self._day_of(moment)) not in self._days:
                    after = max(moment, _start_of(day + DAY, self._zone) - INSTANT)
                    break
                yield moment
            else:
                return

    def latest(self, until: datetime) -> datetime:
        while (day := self._day_of(moment := self._every_day.latest(until))) not in self._days:
            until = _start_of(day, self._zone) - INSTANT
        return moment

    def count(self, after: datetime, until: datetime) -> int:
        total = 0
        while (first := next(self.times(after))) <= until:
            after = min(until, max(first, _start_of(self._day_of(first) + DAY, self._zone) - INSTANT))
            total += self._every_day.count(first - INSTANT, after)
        return total

    def describe(self) -> str:
        return f"{self._every_day.describe()}, on working days only"

    def _day_of(self, moment: datetime) -> date:
        return moment.astimezone(self._zone).date()


class _Stretch(NamedTuple):
    """A working day, together with the off days whose times move to it."""

    unshifted: list[datetime]
    due: list[datetime]
    end: datetime


class Shift:
    """Moves a time on an off day to the same wall-clock time of a working day.

    Times keep their order: one that would pass another becomes due together with it.
    """

    def __init__(self, trigger: Trigger, days: WorkingDays, zone: ZoneInfo, *, forwards: bool) -> None:
        self._trigger, self._days, self._zone, self._step = trigger, days, zone, DAY if forwards else -DAY
        self._stretch_of = lru_cache(maxsize=16)(self._new_stretch)

    def due(self, unshifted: datetime) -> datetime:
        """For one of the trigger's times."""
        stretch = self._stretch_at(unshifted)
        return stretch.due[bisect_left(stretch.unshifted, unshifted)]

    def reached(self, moment: datetime) -> datetime:
        """The trigger's times up to the one returned are due at this moment, and its later ones are not."""
        stretch = self._stretch_at(moment)
        passed = bisect_right(stretch.due, moment)
        return (stretch.unshifted[passed] if passed < len(stretch.due) else stretch.end) - INSTANT

    def _stretch_at(self, moment: datetime) -> _Stretch:
        return self._stretch_of(self._days.nearest(moment.astimezone(self._zone).date(), self._step))

    def _new_stretch(self, working_day: date) -> _Stretch:
        farthest = self._days.nearest(working_day - self._step, -self._step) + self._step
        first, last = sorted([working_day, farthest])
        start, end = _start_of(first, self._zone), _start_of(last + DAY, self._zone)
        times = list(takewhile(lambda moment: moment < end, self._trigger.times(start - INSTANT)))
        moved = [self._on(working_day, moment) for moment in times]
        due = list(accumulate(moved[::-1], min))[::-1] if self._step == DAY else list(accumulate(moved, max))
        return _Stretch(times, due, end)

    def _on(self, day: date, moment: datetime) -> datetime:
        local = moment.astimezone(self._zone)
        if local.date() == day:
            return moment
        return from_unix(first_moment(datetime.combine(day, local.time()), self._zone))


def _start_of(day: date, zone: ZoneInfo) -> datetime:
    return from_unix(first_moment(datetime.combine(day, time()), zone))
