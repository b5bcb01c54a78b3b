"""Dates and times as people type them. One that could mean two things is refused, never guessed."""

import re
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from cronfan.errors import UsageError

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}
# Schedules look a little way around a moment, which must not run off the calendar.
_YEARS = range(1900, 9000)

_TIME_AT_END = re.compile(
    r"""(?:(?<=\d)t|,?\s(?:at\s)?)
    (?:(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?
      |(?<=\dt)(?P<iso_hour>\d\d)(?:(?P<iso_minute>\d\d)(?P<iso_second>\d\d)?)?
      |(?P<bare_hour>\d{1,2})(?=\s?[ap]m))
    \s?(?P<half>[ap]m)?
    \s?(?:(?P<offset>z|utc|gmt|[+-]\d\d(?::?[0-5]\d)?)|(?P<abbreviation>[a-z]{3,5}))?$""",
    re.VERBOSE | re.ASCII,
)
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_DATE_FORMS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>\d{4})(?:[-/.](?P<month>\d{1,2})(?:[-/.](?P<day>\d{1,2}))?)?",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d{1,2})\. ?(?P<month>\d{1,2})\. ?(?P<year>\d{4}|\d\d)",
        r"(?P<month>\d{1,2})[-/.](?P<year>\d{4})",
        _DAY + r"\.?[ -]?(?P<month>[a-z]{3,9})\.?,?[ -]?(?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? " + _DAY + r",? (?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.?,? (?P<year>\d{4})",
    )
]
_WEEKDAY_FIRST = re.compile(rf"((?:{'|'.join(name[:3] for name in _WEEKDAYS)})[a-z]*)[.,]? (.*\d.*)")
_EITHER_ORDER = re.compile(r"(\d{1,2})[-/](\d{1,2})[-/](\d{4}|\d\d)", re.ASCII)
_ISO_WEEK = re.compile(r"(\d{4})-?w(\d\d)(?:-?(\d))?", re.ASCII)


def parse_moment(text: str, zone: ZoneInfo, now: datetime) -> datetime:
    """The moment that `text` names, in UTC. Without an offset it is read in `zone`; a bare date is its first moment."""
    # `cronfan next` follows a time with the period that it covers.
    typed = re.sub(r" covers \S+$", "", " ".join(text.lower().split()))
    if typed == "now":
        return now.astimezone(UTC)
    clock = _TIME_AT_END.search(typed)
    try:
        day = _date(text, typed[: clock.start()] if clock else typed, now.astimezone(zone).date())
        if day.year not in _YEARS:
            raise ValueError(f"the year must be from {_YEARS[0]} to {_YEARS[-1]}")
        if clock is None:
            # Where clocks skip midnight, this lands on the end of the gap, which is when that day begins.
            return datetime.combine(day, time(), zone).astimezone(UTC)
        wall = datetime.combine(day, _time(clock))
        offset = _offset(clock["offset"]) if clock["offset"] else None
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(f"{text!r} is not a real date or time: {error}") from None
    if clock["abbreviation"]:
        return _by_abbreviation(text, wall, zone, clock["abbreviation"])
    return wall.replace(tzinfo=offset).astimezone(UTC) if offset else _in_zone(text, wall, zone)


def precision(text: str) -> Literal["year", "month", "week", "day", "time"] | None:
    """The smallest unit that `text` spells out, or None if it does not look like a date."""
    typed = " ".join(text.lower().split())
    if " covers " in typed:  # the time of such a line is not that of its period
        return None
    if typed == "now" or _TIME_AT_END.search(typed):
        return "time"
    if week := _ISO_WEEK.fullmatch(typed):
        return "day" if week[3] else "week"
    if typed in _DAYS_FROM_TODAY or _EITHER_ORDER.fullmatch(typed):
        return "day"
    for form in _DATE_FORMS:
        if found := form.fullmatch(typed):
            return "day" if found.groupdict().get("day") else "month" if found["month"] else "year"
    return None


def _date(text: str, typed: str, today: date) -> date:
    if named := _WEEKDAY_FIRST.fullmatch(typed):
        day = _date(text, named[2], today)
        if not (weekday := _WEEKDAYS[day.weekday()]).startswith(named[1]):
            raise UsageError(f"{text!r} contradicts itself: {day} is a {weekday.title()}")
        return day
    if typed in _DAYS_FROM_TODAY:
        return today + timedelta(days=_DAYS_FROM_TODAY[typed])
    if week := _ISO_WEEK.fullmatch(typed):
        return date.fromisocalendar(int(week[1]), int(week[2]), int(week[3] or 1))
    if numbers := _EITHER_ORDER.fullmatch(typed):
        year, (low, high) = _year(text, numbers[3]), sorted((int(numbers[1]), int(numbers[2])))
        if low != high and high <= 12:
            one, other = date(year, low, high), date(year, high, low)
            raise UsageError(f"{text!r} is ambiguous: write {one} for {_spoken(one)}, or {other} for {_spoken(other)}")
        return date(year, low, high)
    for form in _DATE_FORMS:
        if (found := form.fullmatch(typed)) and (month := _month(found["month"] or "1")) is not None:
            return date(_year(text, found["year"]), month, int(found.groupdict().get("day") or 1))
    if any((found := form.fullmatch(f"{typed} 2000")) and _month(found["month"]) for form in _DATE_FORMS):
        raise UsageError(f"Cannot read {text!r} as a date, since it has no year. Add one, as in '1 March 2026'")
    raise UsageError(
        f"Cannot read {text!r} as a date. Try 2026-03-01, 2026-03, '1 March 2026 14:30', 2026-03-01T14:30Z or yesterday"
    )


def _year(text: str, digits: str) -> int:
    if len(digits) < 4:
        raise UsageError(f"{text!r} is ambiguous: write the year with four digits, as in 2026-03-01")
    return int(digits)


def _month(typed: str) -> int | None:
    if typed.isdigit():
        return int(typed)
    return next((number for number, name in enumerate(_MONTHS, 1) if name.startswith(typed)), None)


def _spoken(day: date) -> str:
    return f"{day.day} {_MONTHS[day.month - 1].title()}"


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"] or clock["iso_hour"] or clock["bare_hour"])
    if clock["half"]:
        if not 1 <= hour <= 12:
            raise ValueError(f"with {clock['half']}, the hour must be from 1 to 12")
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    minute, second = clock["minute"] or clock["iso_minute"], clock["second"] or clock["iso_second"]
    return time(hour, int(minute or 0), int(second or 0), int((clock["fraction"] or "")[:6].ljust(6, "0")))


def _offset(typed: str) -> tzinfo:
    if typed[0] not in "+-":
        return UTC
    digits = typed[1:].replace(":", "")
    if int(digits[:2]) > 23:
        raise ValueError("the offset must be under 24 hours")
    size = timedelta(hours=int(digits[:2]), minutes=int(digits[2:] or 0))
    return timezone(-size if typed[0] == "-" else size)


def _by_abbreviation(text: str, wall: datetime, zone: ZoneInfo, abbreviation: str) -> datetime:
    """Only the zone's own counts, since many stand for several zones."""
    readings = wall.replace(tzinfo=zone, fold=0), wall.replace(tzinfo=zone, fold=1)
    if found := next((each for each in readings if (each.tzname() or "").lower() == abbreviation), None):
        return found.astimezone(UTC)
    raise UsageError(
        f"Cannot read {text!r}: at that time {zone.key} is on {readings[0].tzname()}, not {abbreviation.upper()}. "
        "For another zone, give an offset, as in +01:00"
    )


def _in_zone(text: str, wall: datetime, zone: ZoneInfo) -> datetime:
    first, second = wall.replace(tzinfo=zone, fold=0), wall.replace(tzinfo=zone, fold=1)
    if first.astimezone(UTC) < second.astimezone(UTC):
        raise UsageError(
            f"{text!r} is ambiguous in {zone.key}, where clocks go back and show that time twice: "
            f"write {first.isoformat()} or {second.isoformat()}"
        )
    if first.astimezone(UTC) > second.astimezone(UTC):
        raise UsageError(
            f"{text!r} does not exist in {zone.key}, where clocks skip that time: "
            f"write another time, or give an offset, as in {first.isoformat()}"
        )
    return first.astimezone(UTC)
