"""A fixed interval, counted from the Unix epoch or another fixed time, so that restarts never shift it."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cronfan.model.schedules.trigger import Trigger

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))


class IntervalTrigger(Trigger):
    def __init__(self, seconds: int, anchor: datetime = _EPOCH) -> None:
        self._seconds, self._anchor = seconds, anchor
        self._step = timedelta(seconds=seconds)

    def times(self, after: datetime) -> Iterator[datetime]:
        return (self._anchor + self._step * steps for steps in itertools.count(self._steps(after) + 1))

    def latest(self, until: datetime) -> datetime:
        return self._anchor + self._step * self._steps(until)

    def count(self, after: datetime, until: datetime) -> int:
        return max(0, self._steps(until) - self._steps(after))

    def describe(self) -> str:
        unit, number = next((unit, self._seconds // size) for unit, size in _UNITS if self._seconds % size == 0)
        words = f"Every {unit}" if number == 1 else f"Every {number} {unit}s"
        return words if self._anchor == _EPOCH else f"{words} from {self._anchor:%Y-%m-%d %H:%M:%S} UTC"

    def _steps(self, moment: datetime) -> int:
        return (moment - self._anchor) // self._step
