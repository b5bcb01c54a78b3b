"""The n-th working day of each month."""

import re
from calendar import monthrange
from dataclasses import dataclass
from datetime import date, datetime, time
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronfan.errors import ConfigError
from cronfan.model.schedules.calendars import WorkingDays
from cronfan.model.schedules.trigger import Trigger
from cronfan.model.schedules.wall_clock import ChosenDaysTrigger, clock_text, seconds_after_midnight

_TIME = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(?::([0-5][0-9]))?")


@dataclass(frozen=True)
class BusinessDay:
    """The n-th working day of the month, and -1 the last. A month that has fewer gives the nearest that it has."""

    n: int
    at: str = "00:00"

    def __post_init__(self) -> None:
        if type(self.n) is not int or not 1 <= abs(self.n) <= 31:
            raise ConfigError(f"BusinessDay counts from 1 to 31, or back from -1 for the last, not {self.n!r:.40}")
        if not isinstance(self.at, str) or not (found := _TIME.fullmatch(self.at)):
            raise ConfigError(f"BusinessDay's at must be a time like '02:00', not {self.at!r:.40}")
        object.__setattr__(self, "at", clock_text(time(int(found[1]), int(found[2]), int(found[3] or 0))))


def business_day_trigger(schedule: BusinessDay, days: WorkingDays, zone: ZoneInfo) -> Trigger:
    def is_chosen(midnight: datetime) -> bool:
        return midnight.date() == day_in_month(schedule.n, days, midnight.year, midnight.month)

    place = "last" if schedule.n == -1 else _ordinal(abs(schedule.n)) + " to last" * (schedule.n < 0)
    words = f"At {schedule.at} on the {place} working day of every month"
    return ChosenDaysTrigger(is_chosen, zone, (seconds_after_midnight(time.fromisoformat(schedule.at)),), words)


@lru_cache(maxsize=1024)
def day_in_month(n: int, days: WorkingDays, year: int, month: int) -> date | None:
    working = [day for day in _counted_from(n, year, month) if day in days]
    return working[: abs(n)][-1] if working else None


def holidays_passed(schedule: BusinessDay, days: WorkingDays, chosen: date) -> list[date]:
    """Those that the count passed over on its way to the chosen day, and so moved it."""
    counted = _counted_from(schedule.n, chosen.year, chosen.month)
    before = counted[: counted.index(chosen)]
    return sorted(day for day in before if day not in days and day.weekday() not in days.weekend)


def _counted_from(n: int, year: int, month: int) -> list[date]:
    return [date(year, month, number + 1) for number in range(monthrange(year, month)[1])][:: 1 if n > 0 else -1]


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 10 < number < 14 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
