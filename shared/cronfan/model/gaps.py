"""Stretches of consecutive periods, which are owed or skipped as a whole however many they are."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT

Times = tuple[datetime, datetime]
"""The scheduled times of the first and the last of some periods."""


@dataclass(frozen=True)
class Gap:
    first: Period
    last: Period
    count: int
    timetable: Timetable | None = field(default=None, compare=False)
    """Gives the periods between the two. Without it, the gap cannot be split."""

    def periods(self) -> Iterator[Period]:
        yield self.first
        if self.timetable is not None:
            yield from islice(
                self.timetable.periods(self.timetable.due_between(due_at(self.first))[1] - INSTANT), self.count - 1
            )

    @property
    def times(self) -> Times:
        """The earliest and latest time that belongs to one of its periods, under any schedule with the same unit."""
        first, last = due_at(self.first), due_at(self.last)
        if self.timetable is None:
            return first, last
        return self.timetable.due_between(first)[0], self.timetable.due_between(last)[1] - INSTANT


def joined(gaps: Sequence[Gap]) -> Gap | None:
    """From the first period to the last, counting only those in the gaps."""
    return Gap(gaps[0].first, gaps[-1].last, sum(gap.count for gap in gaps)) if gaps else None


def without(gap: Gap, taken: Iterable[Times]) -> list[Gap]:
    """The parts of the gap that remain when other periods are taken out of it."""
    if (timetable := gap.timetable) is None:
        start, end = gap.times
        return [] if any(first <= start and end <= last for first, last in taken) else [gap]
    parts = []
    for first_taken, last_taken in sorted(taken):
        start = max(timetable.due_between(first_taken)[0], due_at(gap.first))
        end = min(timetable.due_between(last_taken)[1] - INSTANT, due_at(gap.last))
        if start > end or not (removed := timetable.count(start - INSTANT, end)):
            continue
        if before := timetable.count(due_at(gap.first) - INSTANT, start - INSTANT):
            parts.append(Gap(gap.first, timetable.latest(start - INSTANT) or gap.first, before, timetable))
        if gap.count <= before + removed:
            return parts
        gap = Gap(next(timetable.periods(end)), gap.last, gap.count - before - removed, timetable)
    return [*parts, gap]


def comes_right_after(gap: Gap, key: str) -> bool:
    previous = gap.timetable.latest(gap.times[0] - INSTANT) if gap.timetable else None
    return previous is not None and previous.key == key
