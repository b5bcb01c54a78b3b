"""The spans that old runs were folded into."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Select, func, select

from cronfan.model.retention import Folded
from cronfan.model.schedules.spans import Span
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import folded_runs, runs

_c = folded_runs.c
_COLUMNS = (
    "period_start",
    "period_end",
    "first_period",
    "last_period",
    "last_at",
    "runs",
    "done",
    "cancelled",
    "skipped",
)


def newest(tx: Tx, job: str, limit: int) -> list[Folded]:
    return _read(tx, _of_job(job).order_by(_c.period_end.desc()).limit(limit))


def around(tx: Tx, job: str, span: Span) -> list[Folded]:
    """Those that overlap the span or border on it."""
    return _read(tx, _of_job(job).where(_c.period_end >= span.start, _c.period_start <= span.end))


def count(tx: Tx, job: str) -> int:
    return int(tx.execute(select(func.count()).where(_c.job == job)).scalar_one())


def replace(tx: Tx, job: str, run_ids: Collection[int], old: Sequence[Folded], new: Sequence[Folded]) -> None:
    """The new spans take the place of these runs and the old spans. The caller holds the job's lock."""
    tx.delete(runs, run_ids)
    tx.execute(folded_runs.delete().where(_c.job == job, _c.period_end.in_([each.span.end for each in old])))
    tx.execute(folded_runs.insert(), [{"job": job, **dict(zip(_COLUMNS, _values(each), strict=True))} for each in new])


def _values(each: Folded) -> tuple[object, ...]:
    span, *others = vars(each).values()
    return span.start, span.end, *others


def _of_job(job: str) -> Select[Any]:
    return select(*_c[_COLUMNS]).where(_c.job == job)


def _read(tx: Tx, query: Select[Any]) -> list[Folded]:
    return [Folded(Span(start, end), *others) for start, end, *others in tx.execute(query)]
