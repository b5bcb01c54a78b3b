"""Recognising the expressions of other schedulers, and saying them in cron's five fields."""

import re
from typing import NamedTuple

_RATE = re.compile(r"RATE\((\d+) (MINUTE|HOUR|DAY)S?\)")


class Foreign(NamedTuple):
    dialect: str
    fields: list[str] | None
    """None if cron has no way to say it."""


def interval_of_rate(text: str) -> str | None:
    """The Python for EventBridge's `rate(5 minutes)`."""
    found = _RATE.fullmatch(" ".join(text.upper().split()))
    return found and f"timedelta({found[2].lower()}s={found[1]})"


def recognise(text: str) -> Foreign | None:
    """Quartz and EventBridge both need a `?` for one of the days, whose place tells them apart."""
    fields = re.sub(r"^CRON\((.*)\)$", r"\1", text.upper()).split()
    if len(fields) == 6 and "?" in (fields[2], fields[4]):
        return Foreign("an EventBridge expression", _five("0", fields[:5], fields[5]))
    if len(fields) in (6, 7) and "?" in (fields[3], fields[5]):
        return Foreign("a Quartz expression", _five(fields[0], fields[1:6], "".join(fields[6:]) or "*"))
    return None


def _five(second: str, fields: list[str], year: str) -> list[str] | None:
    *rest, weekday = (field.replace("?", "*") for field in fields)
    # With a start and no end, a step would run on to 7, which is cron's second Sunday.
    if second.strip("0") or year != "*" or re.search(r"(?:^|,)\w+/|(?<![#/\d])[089]", weekday):
        return None
    # Both count the days of the week from 1 for Sunday.
    return [*rest, re.sub(r"(?<![#/\d])\d", lambda day: str(int(day[0]) - 1), weekday)]
