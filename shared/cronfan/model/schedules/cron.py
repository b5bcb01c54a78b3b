"""Cron schedules with Debian's meaning.

cronsim misses half-hour clock changes, so it only picks the days and the wall-clock times.
"""

from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from cronfan.model.schedules.cron_syntax import describe_cron, parse_cron
from cronfan.model.schedules.wall_clock import WallClockTrigger


class CronTrigger(WallClockTrigger):
    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        minute, hour, *days = parse_cron(expression)
        parsed = CronSim(" ".join([minute, hour, *days]), datetime(2000, 1, 1))
        offsets = tuple(sorted(h * 3600 + m * 60 for h in parsed.hours for m in parsed.minutes))
        super().__init__(zone, offsets, follows_wall_clock=minute.startswith("*") or hour.startswith("*"))
        self._expression, self._at_midnight = expression, " ".join(["0", "0", *days])

    def describe(self) -> str:
        return describe_cron(self._expression)

    def _midnights(self, wall: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        return CronSim(self._at_midnight, wall, reverse=reverse)
