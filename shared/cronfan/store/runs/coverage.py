"""Which time a job's runs cover, whatever their keys and however they ended. Extra and labelled runs cover none."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, func, null, select, union_all

from cronfan.model.schedules.spans import Span
from cronfan.model.schedules.trigger import INSTANT
from cronfan.model.tiling import Covered
from cronfan.store.db.transaction import Tx
from cronfan.store.runs.query import Kind
from cronfan.store.schema.tables import folded_runs, jobs, runs, skips
from cronfan.store.types import UtcTime

_START, _END = bindparam("start", type_=UtcTime), bindparam("end", type_=UtcTime)
_run, _later, _folded = runs.c, runs.alias("later").c, folded_runs.c
# Runs do not overlap, so none after the first that ends later can reach back. That ends the walk of the index.
_NEXT_END = (
    select(_later.period_end)
    .where(_later.job == bindparam("job"), _later.period_end > _END, _later.kind != Kind.LABEL)
    .order_by(_later.period_end)
    .limit(1)
    .scalar_subquery()
)
# One statement, so that a run which is being folded is seen in one of the two tables.
_AROUND = union_all(
    select(_run.period, _run.period.label("last_period"), _run.period_start, _run.period_end, _run.id).where(
        _run.job == bindparam("job"),
        _run.period_end.between(_START, func.coalesce(_NEXT_END, _END)),
        _run.period_start <= _END,
        _run.kind != Kind.LABEL,
    ),
    select(_folded.first_period, _folded.last_period, _folded.period_start, _folded.period_end, null()).where(
        _folded.job == bindparam("job"), _folded.period_end >= _START, _folded.period_start <= _END
    ),
)


def _last_end(table: Any, *conditions: Any) -> Any:
    ends = select(table.c.period_end).where(table.c.job == jobs.c.name, *conditions)
    return ends.order_by(table.c.period_end.desc()).limit(1).scalar_subquery()


_LAST_ENDS = select(
    jobs.c.name,
    _last_end(runs, _run.kind != Kind.LABEL),
    _last_end(folded_runs),
    _last_end(skips),
).where(jobs.c.name.in_(bindparam("jobs", expanding=True)))


def untouched_from(tx: Tx, names: Collection[str]) -> dict[str, datetime | None]:
    """For each job: from when on a period would overlap no run, and would not even border on a skip."""
    return {
        name: max(filter(None, (run_end, folded_end, skip_end and skip_end + INSTANT)), default=None)
        for name, run_end, folded_end, skip_end in tx.execute(_LAST_ENDS, {"jobs": list(names)})
    }


def around(tx: Tx, job: str, span: Span) -> list[Covered]:
    """Those that overlap the span or border on it, oldest first."""
    rows = tx.execute(_AROUND, {"job": job, "start": span.start, "end": span.end})
    found = (Covered(first, last, Span(start, end), run_id) for first, last, start, end, run_id in rows)
    return sorted(found, key=lambda each: each.span)


def overlapping(tx: Tx, job: str, span: Span) -> list[Covered]:
    """Oldest first."""
    return [each for each in around(tx, job, span) if span.shared_with(each.span)]
