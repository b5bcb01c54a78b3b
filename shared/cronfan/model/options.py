"""The options of `@app.job`, and the checks that turn them into a definition."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, TypedDict, get_args

from cronfan.durations import Duration, to_seconds
from cronfan.errors import ConfigError, did_you_mean
from cronfan.model import schedule_options
from cronfan.model.budgets import to_budget
from cronfan.model.definition import CatchUp, Definition, Limit, Overlap
from cronfan.model.schedules import Timetable, chosen_zone, load_zone
from cronfan.model.schedules.aps_reading import ApsTrigger
from cronfan.model.schedules.business_days import BusinessDay
from cronfan.model.schedules.calendars import Calendar
from cronfan.model.schedules.off_days import OffDay
from cronfan.model.schedules.periods import Covers
from cronfan.retry import Retry

# Names end up in queue names, metric labels and shell commands. A colon is left for the jobs behind hooks.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
_RATE = re.compile(r"\s*(\d{1,9}(?:\.\d+)?)\s*/\s*([smh])\s*")
_RATE_UNITS = {"s": 1, "m": 60, "h": 3600}
_NEED_A_SCHEDULE = ("catch_up", "catch_up_window", "grace", "start", "covers", "calendar", "off_day")
_MOST_SCHEDULE_CHARS = 1000
MAX_BATCH = 5000
_LARGEST_CANARY = 100_000
_CONFLICTS = (
    ("batch", "ordered", ": a batch mixes groups"),
    ("batch", "per_group", ": a batch mixes groups"),
    ("schedule", "each", ": a job with each has the periods of its parent"),
    ("after", "each", ": each follows single items, and after whole runs"),
    ("overlap", "each", ": a run with each starts together with its parent's"),
    ("canary", "each", ": a job with each takes part in its parent's canary"),
    ("each", "approve", ": a job with each goes on when its parent is approved"),
    ("source_timeout", "each", ": a job with each has no source"),
)


class Named:
    """Anything that `after` and `each` can point at by its name: in practice, a job."""

    name: str


class JobOptions(TypedDict, total=False):
    schedule: str | timedelta | BusinessDay | ApsTrigger | None
    calendar: Calendar | None
    off_day: OffDay | None
    timezone: str
    catch_up: CatchUp | None
    catch_up_window: Duration | None
    grace: Duration
    start: datetime | date | str | None
    covers: Covers | None
    after: Named | str | Sequence[Named | str] | None
    each: Named | str | None
    result: bool
    canary: int | None
    approve: bool
    stop_at: int | str | None
    tolerate: int | str | None
    overlap: Overlap
    retry: Retry
    timeout: Duration | None
    source_timeout: Duration | None
    concurrency: int | None
    rate: str | None
    limit: Limit | None
    priority: int
    outage: type[BaseException] | Sequence[type[BaseException]] | None
    max_outage: Duration
    per_group: int | None
    ordered: bool
    deadline: Duration | None
    keep: Duration
    was: str | None


class HookOptions(TypedDict, total=False):
    retry: Retry
    timeout: Duration | None
    atomic: bool


def define_limit(name: str, rate: str | None, concurrency: int | None) -> Limit:
    if not is_name(name):
        raise ConfigError(f"limit {name!r:.120}: a name is 1 to 100 ASCII letters, digits, '_', '.' or '-'")
    given: dict[str, Any] = {
        key: value for key, value in [("rate", rate), ("concurrency", concurrency)] if value is not None
    }
    try:
        _convert_limits(given)
    except ValueError as error:
        raise ConfigError(f"limit {name!r}: {error}") from None
    return Limit(name, **given)


def outage_classes(given: object) -> tuple[type[BaseException], ...]:
    listed = () if given is None else tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in listed):
        raise ValueError(f"outage must be exception classes, like (ConnectionError,), not {given!r}")
    return listed


def define_hook(name: str, options: HookOptions) -> Definition:
    try:
        _check_names(options, HookOptions.__annotations__)
        return _define(name, {option: value for option, value in options.items() if option != "atomic"})
    except ValueError as error:
        raise ConfigError(f"hook {name!r}: {error}") from None


def define(name: str, options: Mapping[str, Any]) -> Definition:
    if callable(name):
        raise ConfigError(f'a job needs a name, as in @app.job("{getattr(name, "__name__", "invoices")}")')
    if not is_name(name):
        raise ConfigError(f"job {name!r:.120}: a name is 1 to 100 ASCII letters, digits, '_', '.' or '-'")
    try:
        return _define(name, dict(options))
    except ValueError as error:
        raise ConfigError(f"job {name!r}: {error}") from None


def _define(name: str, options: dict[str, Any]) -> Definition:
    _check_names(options, [*JobOptions.__annotations__, "batch", "batch_wait"])
    given = {option: value for option, value in options.items() if value is not None}
    for option, choices in (("catch_up", CatchUp), ("overlap", Overlap), ("covers", Covers), ("off_day", OffDay)):
        _check_choice(given, option, get_args(choices))
    for option in ("catch_up_window", "grace", "timeout", "source_timeout", "max_outage", "deadline", "keep"):
        if option in given:
            given[option] = to_seconds(given[option], option, allow_zero=option == "keep")
    given["timezone"] = schedule_options.zone_name(given.get("schedule"), given.get("timezone"))
    chosen_zone(given["timezone"])
    if "retry" in given and not isinstance(given["retry"], Retry):
        raise ValueError(f"retry must be like Retry(attempts=5), not {given['retry']!r}")
    _convert_limits(given)
    _convert_flow_control(given)
    _convert_batch(given)
    _convert_safeguards(given)
    if not isinstance(given.get("result", False), bool):
        raise ValueError(f"result must be True or False, not {given['result']!r}; its type is the return annotation")
    for first, second, why in _CONFLICTS:
        if first in given and given.get(second, False) is not False:
            raise ValueError(f"give {'a ' * (first == 'schedule')}{first} or {second}, not both{why}")
    if "was" in given and (not isinstance(was := given["was"], str) or was == name or not _NAME.fullmatch(was)):
        raise ValueError(f"was must be the job's earlier name, not {was!r:.120}")
    if "each" in given:
        given["each"] = _parent(name, "each", given["each"])
    if "after" in given:
        given |= _parents(name, given.pop("after"))
    if "schedule" in given:
        given["timetable"], given["awaits"] = _timetable(given), given.pop("after", ())
    elif needless := [option for option in _NEED_A_SCHEDULE if option in given]:
        raise ValueError(f"{needless[0]} needs a schedule")
    return Definition(**given)


def _convert_limits(given: dict[str, Any]) -> None:
    for option in ("concurrency", "per_group"):
        if option in given and (type(given[option]) is not int or given[option] < 1):
            raise ValueError(f"{option} must be a whole number of at least 1, not {given[option]!r}")
    if "rate" in given:
        given["rate"] = _per_second(given["rate"])


def _convert_flow_control(given: dict[str, Any]) -> None:
    if "limit" in given and not isinstance(given["limit"], Limit):
        raise ValueError(f"limit must be what app.limit(...) returned, not {given['limit']!r}")
    if type(given.get("priority", 0)) is not int:
        raise ValueError(f"priority must be a whole number, not {given['priority']!r}")
    given["outage"] = tuple(each.__qualname__ for each in outage_classes(given.get("outage")))
    if not isinstance(given.get("ordered", False), bool):
        raise ValueError(f"ordered must be True or False, not {given['ordered']!r}")
    if given.get("ordered") and given.setdefault("per_group", 1) != 1:
        raise ValueError(f"ordered runs one item of a group at a time, so per_group cannot be {given['per_group']}")


def _convert_batch(given: dict[str, Any]) -> None:
    if "batch" in given and (type(given["batch"]) is not int or not 1 <= given["batch"] <= MAX_BATCH):
        raise ValueError(f"batch must be a whole number from 1 to {MAX_BATCH:,}, not {given['batch']!r}")
    if "batch_wait" in given:
        if "batch" not in given:
            raise ValueError("batch_wait needs batch")
        given["batch_wait"] = to_seconds(given["batch_wait"], "batch_wait", allow_zero=True)


def _convert_safeguards(given: dict[str, Any]) -> None:
    if "canary" in given and (type(given["canary"]) is not int or not 1 <= given["canary"] <= _LARGEST_CANARY):
        raise ValueError(f"canary must be a number of items from 1 to {_LARGEST_CANARY:,}, not {given['canary']!r}")
    if not isinstance(given.get("approve", False), bool):
        raise ValueError(f"approve must be True or False, not {given['approve']!r}")
    for option in ("stop_at", "tolerate"):
        if option in given:
            given[option] = to_budget(given[option], option, allow_zero=option == "tolerate")


def _check_names(options: Iterable[str], known: Collection[str]) -> None:
    for option in options:
        if option not in known:
            raise ValueError(f"there is no option {option!r}{did_you_mean(option, known)}")


def _check_choice(given: dict[str, Any], option: str, choices: tuple[str, ...]) -> None:
    if option in given and given[option] not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{option} must be one of {listed}, not {given[option]!r}")


def _per_second(rate: object) -> float:
    found = _RATE.fullmatch(rate) if isinstance(rate, str) else None
    if found is None or float(found[1]) < 0.001:
        raise ValueError(f"rate must be like '50/s', '600/m' or '1000/h', not {rate!r}")
    return float(found[1]) / _RATE_UNITS[found[2]]


def _parent(name: str, option: str, given: object) -> str:
    parent = given.name if isinstance(given, Named) else given
    if not isinstance(parent, str) or parent == name:
        raise ValueError(f"{option} must be another job or its name, not {parent!r}")
    return parent


def _parents(name: str, after: object) -> dict[str, Any]:
    listed = after if isinstance(after, list | tuple) else [after]
    parents = tuple(dict.fromkeys(_parent(name, "after", each) for each in listed))
    if not parents:
        raise ValueError("after must name at least one job")
    return {"after": parents}


def define_schedule(schedule: object, timezone: str, catch_up: str) -> Timetable:
    """For `job.set_schedule`. The messages name no job, since a tenant may be the one who reads them."""
    try:
        _check_choice({"catch_up": catch_up}, "catch_up", get_args(CatchUp))
        for name, text in [("schedule", schedule), ("timezone", timezone)]:
            if isinstance(text, str) and len(text) > _MOST_SCHEDULE_CHARS:
                raise ValueError(f"a {name} can have at most {_MOST_SCHEDULE_CHARS:,} characters")
        timetable = Timetable(schedule_options.cron_or_interval(schedule), chosen_zone(timezone).key)
        timetable.describe()
    except ValueError as error:
        raise ConfigError(str(error)) from None
    return timetable


def _timetable(given: dict[str, Any]) -> Timetable:
    start = to_moment(given.pop("start"), given["timezone"], "start") if "start" in given else None
    covers, calendar, off_day = (given.pop(option, None) for option in ("covers", "calendar", "off_day"))
    timetable = schedule_options.timetable(given.pop("schedule"), given["timezone"], covers, start, calendar, off_day)
    if "catch_up" not in given:
        raise ValueError(
            "a schedule needs catch_up, which says what runs after downtime: "
            "'all' missed periods, the 'latest' one, or 'none'"
        )
    return timetable


def is_name(name: object) -> bool:
    """Whether a job or a limit can be called so."""
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def to_moment(given: object, timezone: str, name: str) -> datetime:
    """A date, a time or ISO text, in UTC. `timezone` is for those without a zone."""
    try:
        given = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        raise ValueError(f"{name} must be like '2026-04-01' or '2026-04-01T02:00', not {given!r}") from None
    if not isinstance(given, date) or not 1970 <= given.year < 9000:
        raise ValueError(f"{name} must be a date or datetime from 1970 on, not {given!r}")
    moment = given if isinstance(given, datetime) else datetime.combine(given, time())
    return (moment if moment.tzinfo else moment.replace(tzinfo=load_zone(timezone))).astimezone(UTC)
