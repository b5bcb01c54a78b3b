"""Recorded skips: one row for each gap. No time lies in two skips, or in a skip and a run.

A follower also skips its parent's extra and labelled runs. Those skips have no length, and go by their key.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import bindparam, select

from cronfan.model import gaps
from cronfan.model.gaps import Gap, Skips
from cronfan.model.retention import Bridge
from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.spans import Span
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import coverage
from cronfan.store.runs.query import Kind
from cronfan.store.schema.tables import skips

_c = skips.c
_OWN = _c.schedule.is_(None)
_AROUND = select(skips).where(
    _c.job == bindparam("job"), _OWN, _c.period_end >= bindparam("start"), _c.period_start <= bindparam("end")
)


@dataclass(frozen=True)
class Skip:
    first: str
    last: str
    count: int
    reason: str
    first_at: datetime
    last_at: datetime
    period_start: datetime
    period_end: datetime
    schedule: str | None = None
    """The run-time schedule whose times these are."""


def record(tx: Tx, job: str, gap: Gap, reason: str) -> Skips:
    """Record the time that has neither a run nor a skip, and return it. The caller holds the job's lock."""
    rows = _around(tx, job, gap.span)
    if gap.span.length:
        taken = [*map(_span, rows), *(each.span for each in coverage.around(tx, job, gap.span))]
        new = gaps.without(gap, reason, taken)
    else:
        new = [] if _holding(rows, gap.first.key, gap.span) else [(gap, reason)]
    for part, why in new:
        if previous := next((row for row in rows if _goes_on_with(row, part, why)), None):
            end = {"last_period": part.last.key, "last_at": part.last.scheduled_at, "period_end": part.span.end}
            count = previous.periods + part.count - (previous.last_period == part.first.key)
            tx.execute(skips.update().where(_c.id == previous.id).values(periods=count, **end))
        else:
            tx.execute(skips.insert().values(_row(job, part, why)))
    return new


def record_for_schedules(tx: Tx, job: str, names: Sequence[str], gap: Gap, reason: str) -> None:
    tx.execute(skips.insert(), [_row(job, gap, reason) | {"schedule": name} for name in names])


def withdraw(tx: Tx, job: str, period: Period, kind: Kind) -> None:
    """Take a period's time out of the skips that hold it. The caller holds the job's lock."""
    span = kind.covers(period)
    for row in _around(tx, job, span):
        if span.shared_with(_span(row)) or _holding([row], period.key, span):
            tx.execute(skips.delete().where(_c.id == row.id))
            for part, reason in gaps.without(_gap(row), row.reason, [span]):
                tx.execute(skips.insert().values(_row(job, part, reason)))


def reason_for(tx: Tx, job: str, period: Period, kind: Kind) -> str | None:
    span = kind.covers(period)
    row = _holding(_around(tx, job, span), period.key, span)
    return row.reason if row else None


def around(tx: Tx, job: str, span: Span) -> list[Gap]:
    """Those that overlap the span or border on it."""
    return [_gap(row) for row in _around(tx, job, span)]


def with_reasons(tx: Tx, job: str, span: Span) -> Skips:
    return [(_gap(row), row.reason) for row in _around(tx, job, span)]


def bridges(tx: Tx, job: str, span: Span, reason: str | None) -> list[Bridge]:
    """Those with this reason, or with any, that lie in the span, or in a row of skips on either side of it."""
    while True:
        rows = [row for row in _around(tx, job, span) if reason in (None, row.reason) and _span(row).length]
        edges = [span.start, span.end, *(edge for row in rows for edge in (row.period_start, row.period_end))]
        if (wider := Span(min(edges), max(edges))) == span:
            return [Bridge(row.id, _span(row), 0 if row.reason == gaps.UNSCHEDULED else row.periods) for row in rows]
        span = wider


def remove(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(skips, ids)


def newest(tx: Tx, job: str, limit: int, *, own: bool = False) -> list[Skip]:
    """With `own`, those of run-time schedules are left out."""
    columns = "first_period last_period periods reason first_at last_at period_start period_end schedule"
    query = select(*_c[tuple(columns.split())]).where(_c.job == job, *([_OWN] if own else []))
    return [Skip(*row) for row in tx.execute(query.order_by(_c.period_end.desc()).limit(limit))]


def _around(tx: Tx, job: str, span: Span) -> list[Any]:
    return list(tx.execute(_AROUND, {"job": job, "start": span.start, "end": span.end}))


def _holding(rows: Sequence[Any], key: str, span: Span) -> Any:
    """By the period's middle, since an edit of the schedule may have moved its edges."""
    if not span.length:
        return next((row for row in rows if row.first_period == key and not _span(row).length), None)
    return next((row for row in rows if row.period_start <= span.start + span.length / 2 < row.period_end), None)


def _goes_on_with(row: Any, gap: Gap, reason: str) -> bool:
    return bool(gap.timetable) and (row.period_end, row.reason, row.timetable) == (gap.span.start, reason, _text(gap))


def _span(row: Any) -> Span:
    return Span(row.period_start, row.period_end)


def _gap(row: Any) -> Gap:
    """Only the outer bounds of its first and last period are stored."""
    first = Period(row.first_period, row.period_start, row.period_end, row.first_at)
    last = Period(row.last_period, row.period_start, row.period_end, row.last_at)
    return Gap(first, last, row.periods, _timetables().validate_json(row.timetable) if row.timetable else None)


def _row(job: str, gap: Gap, reason: str) -> dict[str, Any]:
    keys = {"first_period": gap.first.key, "last_period": gap.last.key}
    times = {"first_at": gap.first.scheduled_at, "last_at": gap.last.scheduled_at}
    times |= {"period_start": gap.span.start, "period_end": gap.span.end}
    return {"job": job, "reason": reason, "periods": gap.count, "timetable": _text(gap), **keys, **times}


def _text(gap: Gap) -> str | None:
    return _timetables().dump_json(gap.timetable).decode() if gap.timetable else None


@cache
def _timetables() -> TypeAdapter[Timetable]:
    return TypeAdapter(Timetable)
