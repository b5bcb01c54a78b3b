"""Repairs that have been asked for and are not finished. Those of one job are carried out in the order of their ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import exists, func, select

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.items.query import Filter, Position
from cronfan.store.runs import result_reads
from cronfan.store.runs.usable import is_usable
from cronfan.store.schema.tables import items, links, repairs, runs


class Action(StrEnum):
    RETRY = "retry"
    CANCEL = "cancel"
    REDO = "redo"
    RESCAN = "rescan"
    ERASE = "erase"


@dataclass(frozen=True)
class Request:
    action: Action
    match: Filter
    states: tuple[ItemState, ...] = ()
    """Those in which it looks for items."""
    stop_running: bool = False
    followers: tuple[str, ...] = ()
    refresh: bool | None = None
    """Whether payloads are read again. If nobody has said, only the followers with a source read theirs."""


@dataclass(frozen=True)
class Progress:
    asked_at: datetime
    """A redo leaves alone the items that ended later."""
    begun: bool = False
    part: int = 0
    """How many parts of the filter are finished."""
    before: Position | None = None
    due_between: tuple[datetime, datetime] | None = None
    """When the queued items that were cancelled had been due, which is where their outbox rows lie."""
    swept_to_id: int = 0
    spared_runs: tuple[int, ...] = ()
    """Runs that were cancelled after this repair was asked for."""


@dataclass(frozen=True)
class Stored:
    id: int
    deferred: bool
    request: Request
    progress: Progress


_run, _parent = runs.alias("run").c, runs.alias("parent").c
_A_PARENT_IS_NOT_USABLE = exists().where(
    _run.id == repairs.c.run_id,
    links.c.follower == _run.job,
    _parent.job == links.c.parent,
    _parent.period == _run.period,
    ~is_usable(_parent),
)
_READS_TOO_EARLY = result_reads.has_unready_input(repairs.c.run_id)
# That attempt may have read what the parents had before, and a redo would pass over it.
_AN_ITEM_RUNS = exists().where(
    items.c.job == repairs.c.job, items.c.state == ItemState.RUNNING, items.c.run_id == repairs.c.run_id
)
DUE = select(repairs.c.job).where(~repairs.c.deferred | ~(_A_PARENT_IS_NOT_USABLE | _READS_TOO_EARLY | _AN_ITEM_RUNS))


def add(tx: Tx, entry_id: int, request: Request, *, deferred: bool = False) -> None:
    """The caller holds the job's lock."""
    row = {"job": request.match.job, "run_id": request.match.run_id, "deferred": deferred}
    tx.execute(repairs.insert().values(id=entry_id, request=_json(request), progress=_json(Progress(tx.now)), **row))


def of_job(tx: Tx, job: str) -> list[Stored]:
    return [_stored(row) for row in tx.execute(select(repairs).where(repairs.c.job == job).order_by(repairs.c.id))]


def job_with(tx: Tx, action: Action) -> str | None:
    """Any job that has such a repair."""
    return next((row.job for row in tx.execute(select(repairs)).all() if _stored(row).request.action is action), None)


def first_due(tx: Tx, job: str) -> int | None:
    """One that has begun goes on before a deferred one starts."""
    return next(_due(tx, repairs.c.job == job), None)


def is_due(tx: Tx, repair_id: int) -> bool:
    return next(_due(tx, repairs.c.id == repair_id), None) is not None


def _due(tx: Tx, which: Any) -> Iterator[int]:
    query = DUE.with_only_columns(*repairs.c["id", "job", "run_id", "deferred"]).where(which)
    rows = tx.execute(query.order_by(repairs.c.deferred, repairs.c.id)).all()
    return (row.id for row in rows if not (row.deferred and _any_upstream(tx, row.job, row.run_id)))


def _any_upstream(tx: Tx, job: str, run_id: int) -> bool:
    """Whether a run before this one has a repair to come, after which this one would have to be redone once more."""
    above = select(links.c.parent).where(links.c.follower == job).cte("above", recursive=True)
    above = above.union(select(links.c.parent).where(links.c.follower == above.c.parent))
    same_period = exists().where(_run.id == run_id, _parent.id == repairs.c.run_id, _parent.period == _run.period)
    query = select(repairs.c.id).where(repairs.c.job.in_(select(above)), repairs.c.run_id.is_(None) | same_period)
    return tx.execute(query.limit(1)).first() is not None


def any_for_run(tx: Tx, job: str, run_id: int) -> bool:
    query = select(repairs.c.id).where(repairs.c.job == job, func.coalesce(repairs.c.run_id, run_id) == run_id)
    return tx.execute(query.limit(1)).first() is not None


def lock(tx: Tx, repair_id: int, *, wait: bool = True) -> Stored | None:
    row = tx.execute(select(repairs).where(repairs.c.id == repair_id).with_for_update(skip_locked=not wait)).first()
    return _stored(row) if row else None


def save(tx: Tx, repair_id: int, progress: Progress, *, deferred: bool = False) -> None:
    tx.execute(repairs.update().where(repairs.c.id == repair_id).values(progress=_json(progress), deferred=deferred))


def remove(tx: Tx, repair_id: int) -> None:
    tx.delete(repairs, [repair_id])


def _stored(row: Any) -> Stored:
    request, progress = _adapter(Request).validate_json(row.request), _adapter(Progress).validate_json(row.progress)
    return Stored(row.id, row.deferred, request, progress)


def _json(value: Any) -> str:
    return _adapter(value.__class__).dump_json(value).decode()


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
