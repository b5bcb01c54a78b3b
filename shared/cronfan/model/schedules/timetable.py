"""A schedule with its zone, `covers` and `start`: the sequence of a job's periods."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import takewhile
from zoneinfo import ZoneInfo

from cronfan.errors import UsageError
from cronfan.model.schedules.cron import CronTrigger
from cronfan.model.schedules.interval import IntervalTrigger
from cronfan.model.schedules.periods import Covers, Period, covered_period, unit_around, unit_start
from cronfan.model.schedules.trigger import INSTANT, Trigger
from cronfan.model.schedules.zones import load_zone
from cronfan.model.text import utc_text


@dataclass(frozen=True)
class Timetable:
    schedule: str | int
    """A cron string, or an interval in seconds."""
    timezone: str = "UTC"
    covers: Covers | None = None
    start: datetime | None = None

    @property
    def zone(self) -> ZoneInfo:
        return load_zone(self.timezone)

    @property
    def trigger(self) -> Trigger:
        return _trigger(self.schedule, self.timezone)

    def periods(self, after: datetime) -> Iterator[Period]:
        """The periods that fall due strictly after `after`. A covered unit comes once, at its first time."""
        after = self._from_start(after)
        if self.covers is None:
            previous = self.trigger.latest(after)
            for moment in self.trigger.times(after):
                yield Period(utc_text(moment), previous, moment, moment).in_zone(self.zone)
                previous = moment
            return
        while first := next(self.trigger.times(after), None):
            yield covered_period(self.covers, first, self.zone)
            after = self.due_between(first)[1] - INSTANT

    def latest(self, until: datetime) -> Period | None:
        """The newest period that is due at `until`."""
        moment = self.trigger.latest(until)
        if self.start is not None and moment < self.start:
            return None
        return next(self.periods(self.due_between(moment)[0] - INSTANT))

    def count(self, after: datetime, until: datetime) -> int:
        if self.covers is None:
            return self.trigger.count(self._from_start(after), until)
        return sum(1 for _ in takewhile(lambda period: due_at(period) <= until, self.periods(after)))

    def due_between(self, scheduled_at: datetime) -> tuple[datetime, datetime]:
        """The half-open range of scheduled times that give the same period as this one."""
        moment = scheduled_at.astimezone(UTC)
        return unit_around(self.covers, moment, self.zone) if self.covers else (moment, moment + INSTANT)

    def find(self, key: str) -> Period:
        """The period with this key, also one before `start`."""
        unbounded = Timetable(self.schedule, self.timezone, self.covers)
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
        return found

    def describe(self) -> str:
        words = self.trigger.describe()
        return f"{words} ({self.timezone})" if isinstance(self.schedule, str) else words

    def _from_start(self, after: datetime) -> datetime:
        after = after.astimezone(UTC)
        return after if self.start is None else max(after, self.start - INSTANT)


def due_at(period: Period) -> datetime:
    """The scheduled time in UTC: local times in a repeated hour compare wrongly."""
    return period.scheduled_at.astimezone(UTC)


@lru_cache(maxsize=4096)
def _trigger(schedule: str | int, timezone: str) -> Trigger:
    return CronTrigger(schedule, load_zone(timezone)) if isinstance(schedule, str) else IntervalTrigger(schedule)
