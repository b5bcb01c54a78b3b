"""Working days: `Calendar` as the user gives it, and as it is stored."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Annotated

from pydantic import Field

from cronfan.errors import ConfigError, did_you_mean

DAY = timedelta(days=1)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# A container can only be asked day by day, so these bound the asking. Each start in a new year stores one more.
_FIRST_DAY, _YEARS_AHEAD = date(2000, 1, 1), 15


@dataclass(frozen=True)
class WorkingDays:
    weekend: tuple[int, ...] = (5, 6)
    """Monday is 0."""
    holidays: str = ""
    """Dates like 20260403, with spaces between them."""
    names: Annotated[Mapping[date, str], Field(exclude=True)] = field(default_factory=dict, compare=False, repr=False)
    """Never stored, since they can depend on the machine's language."""

    def __contains__(self, day: date) -> bool:
        return day.weekday() not in self.weekend and day not in self._holidays

    @property
    def known_until(self) -> date | None:
        """The end of the last year that has a holiday. A calendar of weekends alone never runs out."""
        return date(int(self.holidays[-8:-4]), 12, 31) if self.holidays else None

    def nearest(self, day: date, step: timedelta) -> date:
        """This day if it is a working day, or else the first one in that direction."""
        while day not in self:
            day += step
        return day

    def why_off(self, day: date) -> str:
        if day in self._holidays:
            return f"a holiday ({self.names[day]})" if day in self.names else "a holiday"
        return "a weekend day"

    @cached_property
    def _holidays(self) -> frozenset[date]:
        return frozenset(map(date.fromisoformat, self.holidays.split()))


class Calendar:
    """The days on which work is done: all but the holidays and the weekend."""

    def __init__(self, holidays: Container[date] = (), weekend: Iterable[str] = ("sat", "sun")) -> None:
        _check_holidays(holidays)
        last = date(date.today().year + _YEARS_AHEAD, 12, 31)
        days = map(date.fromordinal, range(_FIRST_DAY.toordinal(), last.toordinal() + 1))
        off = [day for day in days if day in holidays]
        names = {day: holidays[day] for day in off} if isinstance(holidays, Mapping) else {}
        self._days = WorkingDays(
            _weekend(weekend),
            " ".join(f"{day:%Y%m%d}" for day in off),
            {day: name for day, name in names.items() if isinstance(name, str)},
        )


def _check_holidays(holidays: object) -> None:
    """Text and times never equal a date, so they would silently be no holidays."""
    if isinstance(holidays, str | bytes | type) or not isinstance(holidays, Container):
        raise ConfigError(f"Calendar takes a container of dates, such as a set or a list, not {holidays!r:.80}")
    for each in holidays if isinstance(holidays, Iterable) else ():
        if isinstance(each, str | int | tuple | datetime):
            raise ConfigError(f"Calendar takes dates, like date(2026, 12, 25), not {each!r:.80}")


def _weekend(given: Iterable[str]) -> tuple[int, ...]:
    numbers = {name: number for number, full in enumerate(_WEEKDAYS) for name in (full, full[:3])}
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for name in names:
        if not isinstance(name, str) or name.lower() not in numbers:
            raise ConfigError(f"weekend takes days like ('sat', 'sun'), not {name!r:.40}{did_you_mean(name, numbers)}")
    weekend = tuple(sorted({numbers[str(name).lower()] for name in names}))
    if len(weekend) == len(_WEEKDAYS):
        raise ConfigError("weekend has all seven days, which leaves no working day")
    return weekend
