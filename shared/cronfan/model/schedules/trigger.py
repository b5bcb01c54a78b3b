"""What cron and interval schedules have in common."""

from abc import abstractmethod
from collections.abc import Iterator
from datetime import datetime, timedelta

from apscheduler.triggers.base import BaseTrigger

INSTANT = timedelta(microseconds=1)


class Trigger(BaseTrigger):  # type: ignore[misc]
    """An APScheduler trigger that can also look back and count. Its times are in UTC."""

    @abstractmethod
    def times(self, after: datetime) -> Iterator[datetime]:
        """The scheduled times strictly after `after`, in order."""

    @abstractmethod
    def latest(self, until: datetime) -> datetime:
        """The last scheduled time at or before `until`."""

    @abstractmethod
    def count(self, after: datetime, until: datetime) -> int:
        """How many scheduled times lie in (after, until], without visiting each."""

    @abstractmethod
    def describe(self) -> str:
        """The schedule in words."""

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        return next(self.times(previous_fire_time or now - INSTANT), None)
