"""How long finished items are kept, and what is left of runs long after that."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice

from cronfan.model.definition import Definition
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.spans import Span
from cronfan.model.schedules.timetable import due_at

# A monthly run can be repaired until a year has closed on it.
_PERIODS, _SHORTEST, _LONGEST = 13, timedelta(days=30), timedelta(days=800)
_ANY_NEW_YEAR = datetime(2026, 1, 1, tzinfo=UTC)


def keep(definition: Definition, covered: timedelta = timedelta()) -> timedelta:
    """`covered` is the length of a run's own period, so that an edit of the schedule shortens no run's time.

    A follower needs no periods here, since a pipeline is kept as long as its longest.
    """
    if definition.keep is not None:
        return timedelta(seconds=definition.keep)
    if definition.parents:
        return _SHORTEST
    scheduled = _length_of_periods(definition.timetable) if definition.timetable else _SHORTEST
    return min(max(scheduled, _PERIODS * covered, _SHORTEST), _LONGEST)


@lru_cache(maxsize=4096)
def _length_of_periods(timetable: Timetable) -> timedelta:
    first, *_, last = islice(replace(timetable, start=None).periods(_ANY_NEW_YEAR), _PERIODS + 1)
    return due_at(last) - due_at(first)


@dataclass(frozen=True)
class Folded:
    """Consecutive runs that succeeded, and whose items are gone."""

    span: Span
    first: str
    last: str
    last_at: datetime
    runs: int
    done: int
    cancelled: int
    skipped: int = 0
    """Periods between them."""


@dataclass(frozen=True)
class Bridge:
    """A skip that folded runs on both of its sides may take in."""

    id: int
    span: Span
    skipped: int


def joined(parts: Iterable[Folded], bridges: Iterable[Bridge]) -> tuple[list[Folded], list[Bridge]]:
    """As few spans as cover the same time, and the bridges that they have taken in."""
    by_start = {bridge.span.start: bridge for bridge in bridges}
    spans: list[Folded] = []
    used: list[Bridge] = []
    for part in sorted(parts, key=lambda each: each.span):
        between, reached = [], spans[-1].span.end if spans else None
        while reached in by_start:
            between.append(by_start[reached])
            reached = between[-1].span.end
        if reached == part.span.start:
            spans[-1] = _extended(spans[-1], part, sum(bridge.skipped for bridge in between))
            used += between
        else:
            spans.append(part)
    return spans, used


def _extended(first: Folded, last: Folded, skipped: int) -> Folded:
    sums = first.runs + last.runs, first.done + last.done, first.cancelled + last.cancelled
    span = Span(first.span.start, last.span.end)
    return Folded(span, first.first, last.last, last.last_at, *sums, first.skipped + skipped + last.skipped)
