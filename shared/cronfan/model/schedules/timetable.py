"""A schedule with its zone, calendar, `covers` and `start`: the sequence of a job's periods."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronfan.errors import UsageError
from cronfan.model.schedules.aps_triggers import ApsSchedule
from cronfan.model.schedules.business_days import BusinessDay, business_day_trigger
from cronfan.model.schedules.calendars import WorkingDays
from cronfan.model.schedules.cron import CronTrigger
from cronfan.model.schedules.interval import IntervalTrigger
from cronfan.model.schedules.off_days import OffDay, Shift, WorkingDaysTrigger
from cronfan.model.schedules.periods import Covers, Period, covered_period, unit_around, unit_start
from cronfan.model.schedules.trigger import INSTANT, Trigger
from cronfan.model.schedules.zones import load_zone
from cronfan.model.text import utc_text

Schedule = str | int | BusinessDay | ApsSchedule
"""Text is a cron string, and a number an interval in seconds."""


@dataclass(frozen=True)
class Timetable:
    """A period's key and bounds come from its *unshifted* time. `off_day` moves only the time at which it is due."""

    schedule: Schedule
    timezone: str = "UTC"
    covers: Covers | None = None
    start: datetime | None = None
    calendar: WorkingDays | None = None
    off_day: OffDay | None = None
    not_before: datetime | None = None
    """A trigger's `start_date`. Unlike `start`, it gives a new job no past to catch up on."""

    @property
    def zone(self) -> ZoneInfo:
        return load_zone(self.timezone)

    @property
    def trigger(self) -> Trigger:
        """It gives the unshifted times."""
        return _trigger(self.schedule, self.timezone, None if self._shifts else self.calendar)

    @property
    def unshifted(self) -> "Timetable":
        return replace(self, calendar=None, off_day=None) if self._shifts else self

    @property
    def unbounded(self) -> "Timetable":
        return replace(self, start=None, not_before=None)

    @property
    def opens_at(self) -> datetime | None:
        """`start`, or the time to which a shift has brought its first period forward."""
        if self.start is None or not self._shifts:
            return self.start
        return min(self.start, due_at(next(self._periods_after(self.start - INSTANT))))

    def periods(self, after: datetime) -> Iterator[Period]:
        """The periods that fall due strictly after `after`. A covered unit comes once, at its first time."""
        return self._periods_after(self._reached(after))

    def later_than(self, period: Period) -> Iterator[Period]:
        """A shift can make some of them due at the same time as this one."""
        return self._periods_after(self.after(period))

    def unshifted_time(self, period: Period) -> datetime:
        """Periods are in the order of this time."""
        return due_at(self.unshifted.find(period.key) if self._shifts else period)

    def after(self, period: Period) -> datetime:
        """The last moment at which an unshifted time would give this period."""
        return self.due_between(self.unshifted_time(period))[1] - INSTANT

    def following(self, period: Period) -> Period:
        return next(self.later_than(period))

    def preceding(self, period: Period) -> Period:
        """Also one before `start`."""
        found = self.unbounded._latest(self.due_between(self.unshifted_time(period))[0] - INSTANT)
        assert found is not None
        return found

    def reaching(self, moment: datetime) -> Period:
        """The first period that ends after this moment."""
        if self.covers is not None:
            start, end = self.due_between(moment)
            moment = (end if self.covers.startswith("previous") else start) - INSTANT
        return next(self._periods_after(moment))

    def without_holes(self) -> "Timetable":
        """One with the same kind of periods, which cover all time."""
        # After a clock change of half an hour, an hour has no minute zero.
        return Timetable("0,30 * * * *", self.timezone, self.covers) if self.covers else self.unbounded.unshifted

    def latest(self, until: datetime) -> Period | None:
        """The newest period that is due at `until`."""
        return self._latest(self._reached(until))

    def count(self, after: datetime, until: datetime) -> int:
        if self._shifts:
            return self.unshifted.count(self._reached(after), self._reached(until))
        if self.covers is None:
            return self.trigger.count(self._from_start(after), until)
        return sum(1 for _ in takewhile(lambda period: due_at(period) <= until, self.periods(after)))

    def count_from(self, first: Period, until: datetime) -> int:
        """How many periods, from this one on, are due at `until`."""
        return self.unshifted.count(self.unshifted_time(first) - INSTANT, self._reached(until))

    def due_between(self, scheduled_at: datetime) -> tuple[datetime, datetime]:
        """The half-open range of unshifted times that give the same period as this one."""
        moment = scheduled_at.astimezone(UTC)
        return unit_around(self.covers, moment, self.zone) if self.covers else (moment, moment + INSTANT)

    def find(self, key: str) -> Period:
        """The period with this key, also one before `start`."""
        unbounded = self.unbounded.unshifted
        try:
            if self.covers is None:
                near = datetime.fromisoformat(key)
                near = (near if near.tzinfo else near.replace(tzinfo=self.zone)).astimezone(UTC)
                wanted = utc_text(near)
            else:
                near, wanted = unit_start(self.covers, key, self.zone), key
                if self.covers.startswith("previous"):
                    near = self.due_between(near)[1]
            found = next(unbounded.periods(near - INSTANT))
            if found.key != wanted and self.covers:
                # The hour after a half-hour clock change starts later than its key says.
                found = next(unbounded.periods(near + timedelta(minutes=30) - INSTANT))
        except (ValueError, OverflowError, StopIteration):
            example = next(unbounded.periods(datetime(2026, 1, 1, tzinfo=UTC))).key
            raise UsageError(f"{key!r} is not a period of this job; its periods look like {example}") from None
        if found.key != wanted:
            raise UsageError(f"{key!r} is not a period of this job; the next one is {found.key}")
        return self._shifted(found)

    def describe(self) -> str:
        words = self.trigger.describe() + f", or on the {self.off_day} working day" * self._shifts
        return words if isinstance(self.schedule, int) else f"{words} ({self.timezone})"

    def _periods_after(self, unshifted: datetime) -> Iterator[Period]:
        after = self._from_start(unshifted)
        if self.covers is None:
            previous = self.trigger.latest(after)
            for moment in self.trigger.times(after):
                yield self._shifted(Period(utc_text(moment), previous, moment, moment).in_zone(self.zone))
                previous = moment
            return
        while first := next(self.trigger.times(after), None):
            yield self._shifted(covered_period(self.covers, first, self.zone))
            after = self.due_between(first)[1] - INSTANT

    def _latest(self, unshifted: datetime) -> Period | None:
        moment = self.trigger.latest(unshifted)
        if self._from_start(moment - INSTANT) >= moment:
            return None
        return next(self._periods_after(self.due_between(moment)[0] - INSTANT))

    def _from_start(self, after: datetime) -> datetime:
        return max([after.astimezone(UTC), *(first - INSTANT for first in (self.start, self.not_before) if first)])

    @property
    def _shifts(self) -> bool:
        return self.off_day in ("next", "previous")

    @property
    def _shift(self) -> Shift:
        return _shift(self.trigger, self.calendar or WorkingDays(), self.zone, self.off_day == "next")

    def _shifted(self, period: Period) -> Period:
        if not self._shifts:
            return period
        return replace(period, scheduled_at=self._shift.due(due_at(period)).astimezone(self.zone))

    def _reached(self, moment: datetime) -> datetime:
        """The unshifted time up to which periods are due at this moment."""
        return self._shift.reached(moment) if self._shifts else moment


def due_at(period: Period) -> datetime:
    """The scheduled time in UTC: local times in a repeated hour compare wrongly."""
    return period.scheduled_at.astimezone(UTC)


@lru_cache(maxsize=4096)
def _trigger(schedule: Schedule, timezone: str, calendar: WorkingDays | None) -> Trigger:
    if isinstance(schedule, int):
        return IntervalTrigger(schedule)
    zone = load_zone(timezone)
    if isinstance(schedule, BusinessDay):
        return business_day_trigger(schedule, calendar or WorkingDays(), zone)
    every_day = CronTrigger(schedule, zone) if isinstance(schedule, str) else schedule.trigger(zone)
    return WorkingDaysTrigger(every_day, calendar, zone) if calendar else every_day


@lru_cache(maxsize=1024)
def _shift(trigger: Trigger, calendar: WorkingDays, zone: ZoneInfo, forwards: bool) -> Shift:
    return Shift(trigger, calendar, zone, forwards=forwards)
