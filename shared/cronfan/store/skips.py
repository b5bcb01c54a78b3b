"""Recorded skips: one row for each gap. No period lies in two skips, or in a skip and a run."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select

from cronfan.errors import ConfigError
from cronfan.model import gaps
from cronfan.model.gaps import Gap
from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT
from cronfan.store import jobs, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import Kind
from cronfan.store.tables import skips

# A run and a skip of one period may have different times, but both lie in the same month.
_LONGEST_UNIT = timedelta(days=32)
_OWN = skips.c.schedule.is_(None)
_BETWEEN = select(skips).where(
    skips.c.job == bindparam("job"), _OWN, skips.c.last_at >= bindparam("start"), skips.c.first_at <= bindparam("end")
)


@dataclass(frozen=True)
class Skip:
    first: str
    last: str
    count: int
    reason: str
    first_at: datetime
    last_at: datetime
    schedule: str | None = None
    """The run-time schedule whose times these are."""


def record(tx: Tx, job: str, gap: Gap, reason: str) -> list[Gap]:
    """Record the periods that have neither a run nor a skip, and return them. The caller holds the job's lock."""
    taken = runs.times_within(tx, job, gap)
    for row in _between(tx, job, *gap.times):
        if gap.timetable or row.first_period == gap.first.key:
            taken.append((row.first_at, row.last_at))
    new = gaps.without(gap, taken)
    for part in new:
        if not _extend_previous(tx, job, part, reason):
            _insert(tx, job, part, reason)
    return new


def record_for_schedules(tx: Tx, job: str, names: Sequence[str], gap: Gap, reason: str) -> None:
    tx.execute(skips.insert(), [_row(job, gap, reason) | {"schedule": name} for name in names])


def withdraw(tx: Tx, job: str, period: Period, kind: Kind) -> None:
    """Take a period out of the skip that holds it, if any does. The caller holds the job's lock."""
    if found := _holding(tx, job, period, kind):
        row, rest = found
        tx.execute(skips.delete().where(skips.c.id == row.id))
        for part in rest:
            _insert(tx, job, part, row.reason)


def reason_for(tx: Tx, job: str, period: Period, kind: Kind) -> str | None:
    found = _holding(tx, job, period, kind)
    return found[0].reason if found else None


def newest(tx: Tx, job: str, limit: int, *, own: bool = False) -> list[Skip]:
    """With `own`, those of run-time schedules are left out."""
    c = skips.c
    query = select(c.first_period, c.last_period, c.periods, c.reason, c.first_at, c.last_at, c.schedule)
    query = query.where(c.job == job, *([_OWN] if own else []))
    return [Skip(*row) for row in tx.execute(query.order_by(c.last_at.desc()).limit(limit))]


def _holding(tx: Tx, job: str, period: Period, kind: Kind) -> tuple[Any, list[Gap]] | None:
    """The row that holds the period, and its other periods."""
    at, margin = due_at(period), _LONGEST_UNIT if kind is Kind.UNIT else timedelta()
    for row in _between(tx, job, at - margin, at + margin):
        if row.periods == 1 and row.first_period == period.key:
            return row, []
        gap = _gap(tx, row)
        if kind is not Kind.LABEL and gap.timetable and (rest := gaps.without(gap, [(at, at)])) != [gap]:
            return row, rest
    return None


def _between(tx: Tx, job: str, start: datetime, end: datetime) -> list[Any]:
    return list(tx.execute(_BETWEEN, {"job": job, "start": start, "end": end}))


def _gap(tx: Tx, row: Any) -> Gap:
    first, last = (
        Period(key, at, at, at) for key, at in [(row.first_period, row.first_at), (row.last_period, row.last_at)]
    )
    if row.timetable:
        return Gap(first, last, row.periods, _timetables().validate_json(row.timetable))
    # Format 1 stored no timetable. The job's own will do if it gives the same number of periods.
    with suppress(ConfigError):
        timetable = jobs.definition_or_default(tx, row.job).timetable
        if timetable and timetable.count(row.first_at - INSTANT, row.last_at) == row.periods:
            return Gap(first, last, row.periods, timetable)
    return Gap(first, last, row.periods)


def _extend_previous(tx: Tx, job: str, gap: Gap, reason: str) -> bool:
    c = skips.c
    query = select(skips).where(c.job == job, _OWN, c.last_at < due_at(gap.first)).order_by(c.last_at.desc()).limit(1)
    row = tx.execute(query).first()
    if row is None or (row.reason, row.timetable) != (reason, _text(gap)):
        return False
    if not gaps.comes_right_after(gap, row.last_period):
        return False
    end = {"last_period": gap.last.key, "last_at": gap.last.scheduled_at}
    tx.execute(skips.update().where(c.id == row.id).values(periods=c.periods + gap.count, **end))
    return True


def _insert(tx: Tx, job: str, gap: Gap, reason: str) -> None:
    tx.execute(skips.insert().values(_row(job, gap, reason)))


def _row(job: str, gap: Gap, reason: str) -> dict[str, Any]:
    keys = {"first_period": gap.first.key, "last_period": gap.last.key}
    times = {"first_at": gap.first.scheduled_at, "last_at": gap.last.scheduled_at}
    return {"job": job, "reason": reason, "periods": gap.count, "timetable": _text(gap), **keys, **times}


def _text(gap: Gap) -> str | None:
    return _timetables().dump_json(gap.timetable).decode() if gap.timetable else None


@cache
def _timetables() -> TypeAdapter[Timetable]:
    return TypeAdapter(Timetable)
