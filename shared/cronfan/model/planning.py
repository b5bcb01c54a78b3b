"""Which periods a job owes, and which of them run: pure functions of a cursor and the time.

Each period starts where the one before it ended, also across edits of the timetable. Only time that a timetable never
covers lies between them, and that is skipped.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice, takewhile

from cronfan.model import gaps
from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap, Skips
from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.spans import Span, bounded, span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT

# Runs made per job and pass, and the open runs at which catching up waits.
BATCH = 100


@dataclass(frozen=True)
class Retired:
    """An edited schedule that still owes its periods up to `until`."""

    timetable: Timetable
    until: datetime


@dataclass(frozen=True)
class Cursor:
    at: datetime
    """When the last period was due, or the timetable came into force."""
    key: str | None = None
    """Of the last period."""
    retired: tuple[Retired, ...] = ()
    covered: datetime | None = None
    """Where the last period ended. Until there is one, what falls due after `at` is owed."""
    looks_back: bool = True
    """Whether a new timetable owes uncovered periods that fell due before it. If not, its first one spans them."""

    def moved_to(self, period: Period) -> "Cursor":
        return replace(self, at=due_at(period), key=period.key, covered=span_of(period).end)

    def handed_over(self, moment: datetime, retired: tuple[Retired, ...]) -> "Cursor":
        """For the timetable that came into force at that moment."""
        waits_for_its_first = self.looks_back and self.covered is None
        return replace(self, at=self.at if waits_for_its_first else max(self.at, moment), retired=retired)


@dataclass(frozen=True)
class Owed:
    timetable: Timetable
    period: Period
    usual: Span
    """The bounds that the period's key stands for. After an edit, its own may start elsewhere."""
    cursor: Cursor
    """Right before it."""

    def unscheduled_before(self) -> Skips:
        covered, start = self.cursor.covered, span_of(self.period).start
        return [gaps.unscheduled(self.timetable, Span(covered, start))] if covered and covered < start else []


@dataclass(frozen=True)
class Plan:
    cursor: Cursor
    runs: list[Owed]
    skips: Skips


def edited(cursor: Cursor | None, old: Timetable | None, new: Timetable | None, now: datetime) -> Cursor | None:
    """The cursor after a job was first seen, or its schedule was changed, at `now`."""
    if cursor is not None and old == new:
        return cursor
    if cursor is None or (old and old.start and cursor.key is None and cursor.at > now):
        return None if new is None else Cursor(new.opens_at - timedelta(seconds=1) if new.opens_at else now)
    if old is not None:
        until = max([_last_duty(old, new, now), *(each.until for each in cursor.retired)])
        cursor = replace(cursor, retired=(*cursor.retired, Retired(old, until)))
    return cursor if next_owed(cursor, None) else cursor.handed_over(now, ())


def _last_duty(old: Timetable, new: Timetable | None, now: datetime) -> datetime:
    """An edit that moves a unit's time from the future into the past leaves it to the old time, so it is not late."""
    if new is None or new.covers is None or new.covers != old.covers:
        return now
    coming, passed, following = next(old.periods(now)), new.latest(now), next(new.periods(now))
    orphaned = passed is not None and passed.key == coming.key != following.key
    return due_at(coming) if orphaned and due_at(coming) < due_at(following) else now


def next_owed(cursor: Cursor, timetable: Timetable | None) -> Owed | None:
    """The first period after the cursor, whether past or future."""
    while cursor.retired:
        old = cursor.retired[0]
        if due_at((first := _first_of(old.timetable, cursor)).period) <= old.until:
            return first
        cursor = cursor.handed_over(old.until, cursor.retired[1:])
    return _first_of(timetable, cursor) if timetable else None


def _first_of(timetable: Timetable, cursor: Cursor) -> Owed:
    period = next(timetable.periods(cursor.at))
    start = cursor.covered or span_of(period).start
    if cursor.looks_back and start != span_of(period).start:
        # A unit that several times cover takes the next of them, if one is still to come.
        period = period if period.key == (earliest := timetable.reaching(start)).key else earliest
        start = max(start, span_of(period).start)
    while _is_remainder(timetable, period, start, cursor):
        end, period = span_of(period).end, timetable.following(period)
        if cursor.covered is None or end != span_of(period).start:
            start = span_of(period).start
    usual = span_of(period)
    return Owed(timetable, bounded(period, Span(start, usual.end)), usual, cursor)


def _is_remainder(timetable: Timetable, period: Period, start: datetime, cursor: Cursor) -> bool:
    """Whether what is left of the period from `start` on goes to the next one.

    A day, week or month with a new key never does, since a handler that goes by the key would miss it.
    """
    usual = span_of(period)
    may_go = timetable.covers.endswith("hour") if timetable.covers else due_at(period) <= cursor.at
    return period.key == cursor.key or (may_go and Span(start, usual.end).is_under_half_of(usual))


def owed(cursor: Cursor, timetable: Timetable | None) -> Iterator[Owed]:
    """Every period after the cursor, past and future."""
    while each := next_owed(cursor, timetable):
        yield each
        cursor = each.cursor.moved_to(each.period)


def next_due(cursor: Cursor | None, timetable: Timetable | None) -> datetime | None:
    first = next_owed(cursor, timetable) if cursor else None
    return due_at(first.period) if first else None


def pass_over(cursor: Cursor, timetable: Timetable | None, until: datetime, reason: str) -> tuple[Skips, Cursor]:
    """The periods that are due at `until`, as skips, and the cursor after them."""
    skips: Skips = []
    for first, gap in _due_gaps(cursor, timetable, until):
        skips += [*first.unscheduled_before(), (gap, reason)]
        cursor = first.cursor.moved_to(gap.last)
    return skips, cursor


def _due_gaps(cursor: Cursor, timetable: Timetable | None, until: datetime) -> Iterator[tuple[Owed, Gap]]:
    """A gap for each timetable, with its first period. The others are not visited."""
    while (first := next_owed(cursor, timetable)) and due_at(first.period) <= until:
        end = min([until, *(old.until for old in first.cursor.retired)])
        last = max(first.period, first.timetable.latest(end) or first.period, key=first.timetable.unshifted_time)
        yield first, Gap(first.period, last, first.timetable.count_from(first.period, end), first.timetable)
        cursor = first.cursor.moved_to(last)


def plan(definition: Definition, cursor: Cursor, now: datetime, *, open_runs: int = 0, busy: bool = False) -> Plan:
    """One step of planning. `busy` says that a run which can block others is unfinished."""
    skips, cursor = _missed(definition, cursor, now)
    on_time_from = now - timedelta(seconds=definition.grace)
    runs: list[Owed] = []
    for each in islice(takewhile(lambda each: due_at(each.period) <= now, owed(cursor, definition.timetable)), BATCH):
        on_time = due_at(each.period) >= on_time_from
        if not on_time and definition.catch_up == "all" and open_runs + len(runs) >= BATCH:
            break
        skips += each.unscheduled_before()
        if on_time and busy and definition.overlap == "skip":
            skips.append((Gap(each.period, each.period, 1, each.timetable), "overlap"))
        else:
            runs.append(each)
        cursor = each.cursor.moved_to(each.period)
    return Plan(cursor, runs, skips)


def _missed(definition: Definition, cursor: Cursor, now: datetime) -> tuple[Skips, Cursor]:
    """The oldest owed periods, if the policy gives them up, and the cursor after them."""
    timetable, late_until = definition.timetable, now - timedelta(seconds=definition.grace) - INSTANT
    oldest = next_due(cursor, timetable)
    if oldest is None or oldest > late_until:
        return [], cursor
    choices = []
    if definition.catch_up_window is not None:
        until = min(late_until, now - timedelta(seconds=definition.catch_up_window))
        choices.append(pass_over(cursor, timetable, until, "catch_up_window"))
    if definition.catch_up == "none":
        choices.append(pass_over(cursor, timetable, late_until, "catch_up"))
    if definition.catch_up == "latest":
        choices.append(_all_but_the_latest(cursor, timetable, now))
    furthest = max((each for each in choices if each[0]), key=lambda each: each[0][-1][0].span.end, default=None)
    return furthest or ([], cursor)


def _all_but_the_latest(cursor: Cursor, timetable: Timetable | None, now: datetime) -> tuple[Skips, Cursor]:
    """No single time divides them, since shifted periods may be due together, and a new timetable's earlier."""
    *earlier, (first, gap) = _due_gaps(cursor, timetable, now)
    skips = [skip for each, its in earlier for skip in (*each.unscheduled_before(), (its, "catch_up"))]
    if gap.last.key == first.period.key:
        return skips, first.cursor
    last = max(first.period, first.timetable.preceding(gap.last), key=first.timetable.unshifted_time)
    skips += [*first.unscheduled_before(), (replace(gap, last=last, count=gap.count - 1), "catch_up")]
    return skips, first.cursor.moved_to(last)
