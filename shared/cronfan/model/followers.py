"""The checks on jobs that follow others, which need more than one job's options."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice

from cronfan.errors import ConfigError, did_you_mean
from cronfan.model.definition import Definition
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.spans import span_of

LookUp = Callable[[str], Definition | None]
_ANY_NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def check_follower(name: str, look_up: LookUp) -> None:
    """Refuse a circle, and parents with different periods. Those that are not defined yet are passed over."""
    roots = dict(_roots([name], look_up))
    if len({_periods(definition) for definition in roots.values()}) > 1:
        listed = "; ".join(f"{root}: {_in_words(definition)}" for root, definition in roots.items())
        raise ConfigError(
            f"job {name!r}: after needs jobs with the same periods, which takes the same time zone, and the same "
            f"schedule or the same unit in covers ({listed})"
        )


def check_all(definitions: Mapping[str, Definition]) -> None:
    for name, definition in definitions.items():
        _check_safeguards(name, definition)
        if not definition.parents and not definition.awaits:
            continue
        for parent in (*definition.parents, *definition.awaits):
            if parent not in definitions:
                option, hint = _option(definition), did_you_mean(parent, definitions)
                raise ConfigError(f"job {name!r}: {option} names no job: {parent!r}{hint}")
        check_follower(name, definitions.get)
    for name, definition in definitions.items():
        for awaited in definition.awaits:
            _check_awaited(name, awaited, definitions)


def with_awaited_by(definitions: dict[str, Definition]) -> dict[str, Definition]:
    """Each job learns who waits for it, so that finishing or pruning a run of any other looks for nobody."""
    marked = dict(definitions)
    for name in sorted(name for name, definition in definitions.items() if definition.awaits):
        for awaited in definitions[name].awaits:
            marked[awaited] = replace(marked[awaited], awaited_by=(*marked[awaited].awaited_by, name))
    return marked


def awaiting(job: str, reader: str, definitions: Mapping[str, Definition]) -> list[str]:
    """The jobs that wait for the runs of `job`, and from which the reader may have its period."""
    if not (names := definitions[job].awaited_by):
        return []
    roots = dict(_roots([reader], definitions.get))
    # A hook, or a child of `gather`, may have the period of any job.
    return [name for name in names if name in roots or not any(root.timetable for root in roots.values())]


def _check_safeguards(name: str, definition: Definition) -> None:
    """These options act on runs. On a job that only gets enqueued items, they would silently hold back nothing."""
    if definition.canary and not definition.has_source:
        raise ConfigError(f"job {name!r}: canary needs a source, whose first items it runs. Add one with @job.items")
    if not (definition.has_source or definition.timetable or definition.parents):
        for option in ("approve", "stop_at", "tolerate"):
            if getattr(definition, option):
                raise ConfigError(f"job {name!r}: {option} acts on runs, so it needs a schedule, a source or a parent")


def fed_by(names: Collection[str], definitions: Mapping[str, Definition]) -> set[str]:
    """These jobs, and all that get their items from them through `each`."""
    direct = {name for name, definition in definitions.items() if definition.each in names}
    return {*names, *fed_by(direct, definitions)} if direct else set(names)


def _roots(path: list[str], look_up: LookUp) -> Iterator[tuple[str, Definition]]:
    """The jobs that give the last one of the path its periods."""
    if (definition := look_up(path[-1])) is None:
        return
    if not definition.parents:
        yield path[-1], definition
    for parent in (*definition.parents, *definition.awaits):
        if parent in path:
            circle = " → ".join([*path, parent])
            raise ConfigError(f"job {path[0]!r}: {_option(definition)} goes round in a circle: {circle}")
        roots = list(_roots([*path, parent], look_up))
        yield from roots if definition.parents else ()


def _check_awaited(name: str, awaited: str, definitions: Mapping[str, Definition]) -> None:
    own = definitions[name].timetable
    theirs = next(_roots([awaited], definitions.get))[1].timetable
    assert own is not None
    whose = f"job {name!r}: with a schedule, after waits for the runs that lie in its period, but {awaited}"
    if theirs is None:
        raise ConfigError(f"{whose} has no schedule, and so no periods")
    if theirs.covers and own.covers and theirs.timezone != own.timezone:
        raise ConfigError(f"{whose} has the timezone {theirs.timezone!r}; give both jobs the same")
    if min(_lengths(theirs)) > max(_lengths(own)):
        raise ConfigError(f"{whose} has longer periods, so most of its own would hold none")


@lru_cache(maxsize=1024)
def _lengths(timetable: Timetable) -> frozenset[timedelta]:
    return frozenset(span_of(period).length for period in islice(timetable.unbounded.periods(_ANY_NEW_YEAR), 13))


def _periods(definition: Definition) -> object:
    """Equal for jobs whose runs have the same keys and bounds."""
    if (timetable := definition.timetable) is None:
        return None
    if timetable.covers:
        return timetable.covers.partition("_")[2], timetable.timezone
    if isinstance(timetable.schedule, int):
        return timetable.schedule, timetable.start
    return timetable.unshifted.describe(), timetable.unshifted.calendar, timetable.timezone


def _in_words(definition: Definition) -> str:
    if (timetable := definition.timetable) is None:
        return "no schedule"
    return f"{timetable.covers or timetable.describe()}, {timetable.timezone}"


def _option(definition: Definition) -> str:
    return "each" if definition.each else "after"
