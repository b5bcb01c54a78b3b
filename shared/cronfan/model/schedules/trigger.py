"""What all schedules have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime, timedelta

INSTANT = timedelta(microseconds=1)


class Trigger(ABC):
    """A schedule's times, in UTC. They go on for ever, in both directions."""

    @abstractmethod
    def times(self, after: datetime) -> Iterator[datetime]:
        """The scheduled times strictly after `after`, in order."""

    @abstractmethod
    def latest(self, until: datetime) -> datetime:
        """The last scheduled time at or before `until`."""

    @abstractmethod
    def count(self, after: datetime, until: datetime) -> int:
        """How many scheduled times lie in (after, until], if possible without visiting each."""

    @abstractmethod
    def describe(self) -> str:
        """The schedule in words."""
