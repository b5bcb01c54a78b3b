"""Stretches of consecutive periods, which are owed or skipped as a whole however many they are."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.spans import Span, bounded, span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT

UNSCHEDULED = "not_scheduled"
"""The reason of a skip for time that the schedule never covers."""


@dataclass(frozen=True)
class Gap:
    first: Period
    last: Period
    count: int
    timetable: Timetable | None = field(default=None, compare=False)
    """Gives the periods between the two."""

    def periods(self) -> Iterator[Period]:
        yield self.first
        if self.timetable is not None:
            yield from islice(self.timetable.later_than(self.first), self.count - 1)

    @property
    def span(self) -> Span:
        return Span(span_of(self.first).start, span_of(self.last).end)


Skips = list[tuple[Gap, str]]
"""Each with its reason."""


def joined(gaps: Sequence[Gap]) -> Gap | None:
    """From the first period to the last, counting only those in the gaps."""
    if not gaps:
        return None
    first, last = min(gaps, key=lambda gap: gap.span.start).first, max(gaps, key=lambda gap: gap.span.end).last
    return Gap(first, last, sum(gap.count for gap in gaps))


def unscheduled(timetable: Timetable, span: Span) -> tuple[Gap, str]:
    """Time in which the timetable has no period, named by those that it would have if it left none out."""
    full = timetable.without_holes()
    first, last = full.reaching(span.start), full.reaching(span.end - INSTANT)
    return _gap(first, last, full.count(due_at(first) - INSTANT, due_at(last)), full, span), UNSCHEDULED


def without(gap: Gap, reason: str, taken: Iterable[Span]) -> Skips:
    """What remains of a skip when other time is taken out of it."""
    return [(gap, reason) if span == gap.span else _part(gap, reason, span) for span in gap.span.without(taken)]


def _part(gap: Gap, reason: str, span: Span) -> tuple[Gap, str]:
    if gap.timetable is None:
        return _gap(gap.first, gap.last, gap.count, None, span), reason
    timetable = replace(gap.timetable, start=None)
    first, last = timetable.reaching(span.start), timetable.reaching(span.end - INSTANT)
    if span_of(last).start >= span.end:
        last = timetable.preceding(last)
    time_of, unshifted = timetable.unshifted_time, timetable.unshifted
    if time_of(first) > time_of(last) or timetable.after(last) < time_of(gap.first):
        return unscheduled(timetable, span)
    first, last = max(first, gap.first, key=time_of), max(last, gap.first, key=time_of)
    if span.end == gap.span.end:
        # Counting can mean visiting, and a backfill cuts one period after another off the front of a long skip.
        count = gap.count - unshifted.count(time_of(gap.first) - INSTANT, time_of(first) - INSTANT)
    else:
        count = unshifted.count(time_of(first) - INSTANT, time_of(last))
    return _gap(first, last, count, gap.timetable, span), reason


def _gap(first: Period, last: Period, count: int, timetable: Timetable | None, span: Span) -> Gap:
    start = bounded(first, Span(span.start, span.end if count == 1 else span_of(first).end))
    return Gap(start, start if count == 1 else bounded(last, Span(span_of(last).start, span.end)), count, timetable)
