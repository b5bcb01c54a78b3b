"""Which periods a job owes, and which of them run: pure functions of a cursor and the time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile

from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap, joined
from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.timetable import due_at

_FOR_EVER = datetime.max.replace(tzinfo=UTC)
# Runs made per job and pass, and the open runs at which catching up waits.
BATCH = 100


@dataclass(frozen=True)
class Retired:
    """An edited schedule that still owes its periods up to `until`."""

    timetable: Timetable
    until: datetime


@dataclass(frozen=True)
class Cursor:
    """Every period due up to `at` has a run or lies in a skip; `key` is the last of them."""

    at: datetime
    key: str | None = None
    retired: tuple[Retired, ...] = ()

    def moved_to(self, period: Period) -> "Cursor":
        at = due_at(period)
        return Cursor(at, period.key, tuple(old for old in self.retired if old.until >= at))


@dataclass(frozen=True)
class Plan:
    cursor: Cursor
    runs: tuple[tuple[Timetable, Period], ...] = ()
    skips: tuple[tuple[Gap, str], ...] = ()


def edited(cursor: Cursor | None, old: Timetable | None, new: Timetable | None, now: datetime) -> Cursor | None:
    """The cursor after a job was first seen, or its schedule was changed, at `now`."""
    if cursor is None:
        return None if new is None else Cursor(new.start - timedelta(seconds=1) if new.start else now)
    if old == new:
        return cursor
    retired = cursor.retired
    if old is not None:
        retired += (Retired(old, max([_last_duty(old, new, now), *(each.until for each in retired)])),)
    cursor = replace(cursor, retired=retired)
    if next(owed(cursor, None), None) is None:
        return Cursor(max(cursor.at, now), cursor.key)
    if old is None:
        # The time without a schedule owes nothing, which a timetable that starts now expresses.
        assert new is not None
        return replace(cursor, retired=(*retired, Retired(replace(new, start=now + timedelta(seconds=1)), now)))
    return cursor


def _last_duty(old: Timetable, new: Timetable | None, now: datetime) -> datetime:
    """An edit that moves a unit's time from the future into the past leaves that unit to the old schedule."""
    if new is None or new.covers is None or new.covers != old.covers:
        return now
    coming, passed, following = next(old.periods(now)), new.latest(now), next(new.periods(now))
    orphaned = passed is not None and passed.key == coming.key != following.key
    return due_at(coming) if orphaned and due_at(coming) < due_at(following) else now


def owed(cursor: Cursor, timetable: Timetable | None) -> Iterator[tuple[Timetable, Period]]:
    """Every period after the cursor, past and future, with the timetable that it comes from."""
    last_key = cursor.key
    for each, after, until in _spans(cursor, timetable):
        for period in each.periods(after):
            if due_at(period) > until:
                break
            if period.key != last_key:
                last_key = period.key
                yield each, period


def next_due(cursor: Cursor | None, timetable: Timetable | None) -> datetime | None:
    return next((due_at(period) for _, period in owed(cursor, timetable)), None) if cursor else None


def owed_until(cursor: Cursor, timetable: Timetable | None, until: datetime) -> Gap | None:
    return joined(owed_gaps(cursor, timetable, until))


def owed_gaps(cursor: Cursor, timetable: Timetable | None, until: datetime) -> list[Gap]:
    """The periods after the cursor that are due at `until`, without visiting each: a gap for each timetable."""
    gaps, last_key = [], cursor.key
    for each, after, span_end in _spans(cursor, timetable):
        end, periods = min(span_end, until), each.periods(after)
        first = next(periods)
        if repeated := first.key == last_key:
            first = next(periods)
        if due_at(first) > end:
            continue
        latest = each.latest(end)
        last = latest if latest and latest.key != first.key else first
        gaps.append(Gap(first, last, each.count(after, end) - repeated, each))
        last_key = last.key
    return gaps


def _spans(cursor: Cursor, timetable: Timetable | None) -> Iterator[tuple[Timetable, datetime, datetime]]:
    after = cursor.at
    for old in cursor.retired:
        yield old.timetable, after, old.until
        after = max(after, old.until)
    if timetable is not None:
        yield timetable, after, _FOR_EVER


def plan(definition: Definition, cursor: Cursor, now: datetime, *, open_runs: int = 0, busy: bool = False) -> Plan:
    """One step of planning. `busy` says that a run which can block others is unfinished."""
    timetable = definition.timetable
    if skips := _missed(definition, cursor, now):
        cursor = cursor.moved_to(skips[-1][0].last)
    on_time_from = now - timedelta(seconds=definition.grace)
    runs: list[tuple[Timetable, Period]] = []
    for source, period in islice(takewhile(lambda due: due_at(due[1]) <= now, owed(cursor, timetable)), BATCH):
        on_time = due_at(period) >= on_time_from
        if not on_time and definition.catch_up == "all" and open_runs + len(runs) >= BATCH:
            break
        if on_time and busy and definition.overlap == "skip":
            skips.append((Gap(period, period, 1, source), "overlap"))
        else:
            runs.append((source, period))
        cursor = cursor.moved_to(period)
    return Plan(cursor, tuple(runs), tuple(skips))


def _missed(definition: Definition, cursor: Cursor, now: datetime) -> list[tuple[Gap, str]]:
    """The oldest owed periods, if the policy gives them up, and the reason."""
    timetable, instant = definition.timetable, timedelta(microseconds=1)
    late_until = now - timedelta(seconds=definition.grace) - instant
    oldest = next_due(cursor, timetable)
    if oldest is None or oldest > late_until:
        return []
    limits = []
    if definition.catch_up == "none":
        limits.append((late_until, "catch_up"))
    if definition.catch_up == "latest" and (everything := owed_until(cursor, timetable, now)):
        limits.append((due_at(everything.last) - instant, "catch_up"))
    if definition.catch_up_window is not None:
        limits.append((min(late_until, now - timedelta(seconds=definition.catch_up_window)), "catch_up_window"))
    if not limits:
        return []
    until, reason = max(limits)
    return [(gap, reason) for gap in owed_gaps(cursor, timetable, until)]
