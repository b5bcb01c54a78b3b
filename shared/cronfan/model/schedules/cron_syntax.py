"""Checking a cron string, rewriting the spellings that cronsim does not take, and putting it into words."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache

from cronsim import CronSim, CronSimError

from cronfan.errors import ConfigError, did_you_mean
from cronfan.model.schedules.cron_dialects import Foreign, interval_of_rate, recognise

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = (("minute", 0, 59), ("hour", 0, 23), ("day of month", 1, 31), ("month", 1, 12), ("day of week", 0, 7))
_ANY_DAY = datetime(2000, 1, 1)


def parse_cron(text: str) -> list[str]:
    """The five fields of a schedule that fires at some time."""
    try:
        return _parse(text.strip())
    except ConfigError as error:
        raise ConfigError(f"schedule {text!r} {error}") from None


@lru_cache(maxsize=4096)
def describe_cron(text: str) -> str:
    return CronSim(" ".join(list_uneven_steps(parse_cron(text))), _ANY_DAY).explain()


def list_uneven_steps(fields: list[str]) -> list[str]:
    """Replace a step by its values if "every nth" would be untrue: `*/45` starts again each hour, so it is `0,45`."""
    listed = [",".join(_listed(position, term) for term in field.split(",")) for position, field in enumerate(fields)]
    # When both day fields are set, a leading star means that both must match. A list would turn that into either.
    if "*" not in (fields[2], fields[4]):
        listed[2], listed[4] = fields[2], fields[4]
    return listed


def _listed(position: int, term: str) -> str:
    span, _, step = term.partition("/")
    _, lowest, highest = _FIELDS[position]
    if not step or not re.fullmatch(r"\*|\d+(-\d+)?", span):
        return term
    first, _, last = (str(lowest) if span == "*" else span).partition("-")
    values = list(range(int(first), int(last or highest) + 1, int(step)))
    cycle = highest - lowest + 1
    if position == 4:  # 0 and 7 are both Sunday
        values, cycle = sorted({day % 7 for day in values}), 7
    # "From 10 through 40" and "day of month" already say where the counting starts again.
    said = position == 2 or int(first) > lowest or int(last or highest) < highest
    return term if len(values) > 1 and (said or cycle % int(step) == 0) else ",".join(map(str, values))


def _parse(text: str) -> list[str]:
    if text.lower() == "@reboot":
        raise ConfigError("is not a time: start such a program from your service manager")
    if text.startswith("@") and text.lower() not in _MACROS:
        raise ConfigError(f"is not a known macro{did_you_mean(text.lower(), _MACROS)}")
    if interval := interval_of_rate(text):
        raise ConfigError(f"is an EventBridge rate: write {interval}")
    if foreign := recognise(text):
        raise ConfigError(f"is {foreign.dialect}, not a cron string: {_in_cron(foreign)}")
    fields = _MACROS.get(text.lower(), text).upper().split()
    if len(fields) != 5:
        raise ConfigError(
            f"has the wrong number of fields: {len(fields)}, not 5 (minute, hour, day of month, month, day of week)"
            + ("; if the first is for seconds, as in Spring, leave it out" if len(fields) == 6 else "")
        )
    # Sunday ends a range as day 7, unless it also starts it.
    fields[4] = re.sub(r"\b(MON|TUE|WED|THU|FRI|SAT|0?[1-6])-(SUN|0)\b", r"\1-7", fields[4])
    for position, field in enumerate(fields):
        for term in field.split(","):
            _check_term(position, term)
    try:
        next(CronSim(" ".join(fields), _ANY_DAY))
    except (CronSimError, StopIteration):
        raise ConfigError("never fires: no month has such a day") from None
    return fields


def _in_cron(foreign: Foreign) -> str:
    with suppress(ConfigError):
        if foreign.fields:
            return f"write {' '.join(_parse(' '.join(foreign.fields)))!r}"
    return "cron has five fields, with no seconds, years or W, and its Sunday is 0; for an interval, give a timedelta"


def _check_term(position: int, term: str) -> None:
    if _accepted(position, term):
        return
    name, lowest, highest = _FIELDS[position]
    span, slash, step = term.partition("/")
    if slash and _accepted(position, span):
        raise ConfigError(f"has a bad step {step!r} in the {name}: a step is a whole number of at least 1")
    first, dash, last = span.partition("-")
    if dash and _accepted(position, f"{last}-{first}"):
        raise ConfigError(f"has a range that wraps: write {first}-{highest},{lowest}-{last} in the {name}")
    if term == "?":
        raise ConfigError(f"has Quartz's '?' in the {name}: write '*', and count Sunday as 0")
    raise ConfigError(f"has a bad {name} {term!r}: it takes {lowest} to {highest}")


@lru_cache(maxsize=1024)
def _accepted(position: int, term: str) -> bool:
    try:
        CronSim(" ".join(term if index == position else "*" for index in range(5)), _ANY_DAY)
    except (CronSimError, ValueError, TypeError, AssertionError):
        return False
    return True
