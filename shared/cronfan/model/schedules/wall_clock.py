"""Schedules that pick days, and fire at the same wall-clock times on each. Here are the rules for clock changes."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronfan.model.schedules.trigger import Trigger
from cronfan.model.schedules.zones import first_moment, from_unix, occurrences

_DAY = timedelta(days=1)


class WallClockTrigger(Trigger):
    """`offsets` are the seconds after midnight, in order.

    A time that `follows_wall_clock` comes as often as the clocks show it. Any other comes once a day.
    """

    def __init__(self, zone: ZoneInfo, offsets: tuple[int, ...], *, follows_wall_clock: bool = False) -> None:
        self._zone, self._offsets, self._follows_wall_clock = zone, offsets, follows_wall_clock

    @abstractmethod
    def _midnights(self, wall: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        """The starts of the schedule's days after this wall-clock time, or before it."""

    def times(self, after: datetime) -> Iterator[datetime]:
        return (from_unix(moment) for day in self._days(after) for moment in day)

    def latest(self, until: datetime) -> datetime:
        for midnight in self._midnights(self._wall(until) + _DAY, reverse=True):
            moments = self._moments(midnight)
            if passed := bisect_right(moments, until.timestamp()):
                return from_unix(moments[passed - 1])
        raise ValueError("the schedule has no earlier time")

    def count(self, after: datetime, until: datetime) -> int:
        total = 0
        for day in self._days(after):
            passed = bisect_right(day, until.timestamp())
            total += passed
            if passed < len(day):
                break
        return total

    def _days(self, after: datetime) -> Iterator[tuple[int, ...]]:
        """The Unix times after `after`, a day at a time."""
        last = after.timestamp()
        # A gap can push a time into the next day, so the day before is looked at too.
        for midnight in self._midnights(self._wall(after) - 2 * _DAY):
            moments = self._moments(midnight)
            if fresh := moments[bisect_right(moments, last) :]:
                last = fresh[-1]
                yield fresh

    def _moments(self, midnight: datetime) -> tuple[int, ...]:
        return _times_of_day(midnight, self._zone, self._offsets, self._follows_wall_clock)

    def _wall(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone).replace(tzinfo=None)


class ChosenDaysTrigger(WallClockTrigger):
    """One that asks of each midnight whether it starts one of its days."""

    def __init__(
        self,
        is_chosen: Callable[[datetime], bool],
        zone: ZoneInfo,
        offsets: tuple[int, ...],
        words: str,
        *,
        follows_wall_clock: bool = False,
    ) -> None:
        super().__init__(zone, offsets, follows_wall_clock=follows_wall_clock)
        self._is_chosen, self._words = is_chosen, words

    def describe(self) -> str:
        return self._words

    def _midnights(self, wall: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        midnight = datetime.combine(wall.date(), time())
        while True:
            if self._is_chosen(midnight):
                yield midnight
            midnight += -_DAY if reverse else _DAY


def seconds_after_midnight(at: time) -> int:
    return at.hour * 3600 + at.minute * 60 + at.second


def clock_text(at: time) -> str:
    return at.isoformat("seconds" if at.second else "minutes")


@lru_cache(maxsize=256)
def _times_of_day(
    midnight: datetime, zone: ZoneInfo, offsets: tuple[int, ...], follows_wall_clock: bool
) -> tuple[int, ...]:
    """As Unix times. They are cached because planning asks for the same few days again and again."""
    start = midnight.replace(tzinfo=zone)
    if start.utcoffset() == (start + _DAY).replace(fold=1).utcoffset():
        base = int(start.timestamp())
        return tuple([base + offset for offset in offsets])
    walls = [midnight + timedelta(seconds=offset) for offset in offsets]
    if follows_wall_clock:
        return tuple(sorted(moment for wall in walls for moment in occurrences(wall, zone)))
    return tuple(sorted({first_moment(wall, zone) for wall in walls}))
