"""Fitting a new run between those that a job has, so that no time is covered twice."""

from collections.abc import Sequence
from dataclasses import dataclass

from cronfan.model.gaps import Gap
from cronfan.model.schedules import Period
from cronfan.model.schedules.spans import Span, bounded, span_of
from cronfan.model.wording import period_range


@dataclass(frozen=True)
class Covered:
    """The time of one run, or of several that were folded."""

    first: str
    last: str
    span: Span
    run_id: int | None
    """None if they were folded."""


@dataclass(frozen=True)
class Fit:
    period: Period
    """With the bounds that its run gets."""
    doubt: str | None
    """Why the run must wait for approval."""
    is_remainder: bool
    """It is short, and the free time goes on into the period beside it, whose run can take it along."""


def fit(period: Period, usual: Span, covered: Sequence[Covered], skipped: Sequence[Gap]) -> Fit | None:
    """The period's longest stretch that has no run, if there is one. `usual` has the bounds that its key stands for."""
    if not (free := span_of(period).without(each.span for each in covered)):
        return None
    span = _with_remainders(max(free, key=lambda each: each.length), usual, skipped)
    period = bounded(period, span)
    cut = f"would cover only the time from {period.start:%Y-%m-%d %H:%M} to {period.end:%Y-%m-%d %H:%M %Z}"
    # A handler that goes by the key, and not by the bounds, would do these again.
    inside = [each for each in covered if (usual.contains if each.run_id else usual.shared_with)(each.span)]
    if inside:
        return Fit(period, f"{overlap_in_words(inside)} It {cut}.", False)
    if not span.is_under_half_of(usual):
        return Fit(period, None, False)
    enclosed = {span.start, span.end} <= {edge for each in covered for edge in (each.span.start, each.span.end)}
    return Fit(period, f"It {cut}, which is under half of its usual length.", not enclosed)


def overlap_in_words(covered: Sequence[Covered]) -> str:
    """`covered` is in order."""
    return f"It overlaps {period_range(covered[0].first, covered[-1].last)}, which has run."


def same_time(period: Period, covered: Sequence[Covered]) -> Covered | None:
    """The run that is about the same time as the period, under whichever key, or the folded runs that hold it."""
    span = span_of(period)
    for each in covered:
        if 2 * span.shared_with(each.span) > (max(span.length, each.span.length) if each.run_id else span.length):
            return each
    return None


def _with_remainders(span: Span, usual: Span, skipped: Sequence[Gap]) -> Span:
    """Take along what would be left of a skipped period beside it, if that is too short for a run of its own."""
    for gap in skipped:
        for rest in gap.span.without([span]):
            if gap.timetable and rest.is_under_half_of(usual) and (rest.end == span.start or rest.start == span.end):
                whole = span_of(gap.timetable.reaching(rest.start))
                if whole.contains(rest) and whole != rest:
                    span = Span(min(span.start, rest.start), max(span.end, rest.end))
    return span
