"""The checks on jobs that follow others, which need more than one job's options."""

from collections.abc import Callable, Collection, Iterator, Mapping

from cronfan.errors import ConfigError, did_you_mean
from cronfan.model.definition import Definition

LookUp = Callable[[str], Definition | None]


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
        if not definition.parents:
            continue
        for parent in definition.parents:
            if parent not in definitions:
                option, hint = _option(definition), did_you_mean(parent, definitions)
                raise ConfigError(f"job {name!r}: {option} names no job: {parent!r}{hint}")
        check_follower(name, definitions.get)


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
    for parent in definition.parents:
        if parent in path:
            circle = " → ".join([*path, parent])
            raise ConfigError(f"job {path[0]!r}: {_option(definition)} goes round in a circle: {circle}")
        yield from _roots([*path, parent], look_up)


def _periods(definition: Definition) -> object:
    """Equal for jobs whose runs have the same keys and bounds."""
    if (timetable := definition.timetable) is None:
        return None
    if timetable.covers:
        return timetable.covers.partition("_")[2], timetable.timezone
    if isinstance(timetable.schedule, int):
        return timetable.schedule, timetable.start
    return timetable.describe(), timetable.timezone


def _in_words(definition: Definition) -> str:
    if (timetable := definition.timetable) is None:
        return "no schedule"
    return f"{timetable.covers or timetable.describe()}, {timetable.timezone}"


def _option(definition: Definition) -> str:
    return "each" if definition.each else "after"
