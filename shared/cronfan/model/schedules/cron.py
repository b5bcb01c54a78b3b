"""Cron schedules with Debian's meaning.

APScheduler's CronTrigger loses days around clock changes, and cronsim misses half-hour changes. So cronsim only
picks the days and the wall-clock times, and they are mapped to the zone here.
"""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim

from cronfan.model.schedules.cron_syntax import describe_cron, parse_cron
from cronfan.model.schedules.trigger import Trigger
from cronfan.model.schedules.zones import first_moment, from_unix, occurrences

_DAY = timedelta(days=1)


class CronTrigger(Trigger):
    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        minute, hour, *days = parse_cron(expression)
        self._expression, self._zone = expression, zone
        parsed = CronSim(" ".join([minute, hour, *days]), datetime(2000, 1, 1))
        self._midnights = " ".join(["0", "0", *days])
        self._offsets = tuple(sorted(h * 3600 + m * 60 for h in parsed.hours for m in parsed.minutes))
        self._follows_wall_clock = minute.startswith("*") or hour.startswith("*")

    def times(self, after: datetime) -> Iterator[datetime]:
        return (from_unix(moment) for day in self._days(after) for moment in day)

    def latest(self, until: datetime) -> datetime:
        for midnight in CronSim(self._midnights, self._wall(until) + _DAY, reverse=True):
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

    def describe(self) -> str:
        return describe_cron(self._expression)

    def _days(self, after: datetime) -> Iterator[tuple[int, ...]]:
        """The Unix times after `after`, a day at a time."""
        last = after.timestamp()
        # A gap can push a time into the next day, so the day before is looked at too.
        for midnight in CronSim(self._midnights, self._wall(after) - 2 * _DAY):
            moments = self._moments(midnight)
            if fresh := moments[bisect_right(moments, last) :]:
                last = fresh[-1]
                yield fresh

    def _moments(self, midnight: datetime) -> tuple[int, ...]:
        return _times_of_day(midnight, self._zone, self._offsets, self._follows_wall_clock)

    def _wall(self, moment: datetime) -> datetime:
        return moment.astimezone(self._zone).replace(tzinfo=None)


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
