"""Since when each item has been snoozing, so that the oldest is found without a walk through its job's backlog."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import select, true

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import items, jobs, snoozes

_c = snoozes.c
_STATE = select(items.c.state).where(items.c.id == _c.item_id).correlate(snoozes).scalar_subquery()
_UNFINISHED = _STATE.in_([ItemState.QUEUED, ItemState.RUNNING])


def note(tx: Tx, job: str, ids: Collection[int]) -> None:
    """For locked items that have just snoozed."""
    if not ids:
        return
    repeated = dict(tx.execute(select(_c.item_id, _c.repeated).where(tx.dialect.is_in(_c.item_id, ids))).all())
    if first := [{"item_id": item_id} for item_id in ids if item_id not in repeated]:
        tx.execute(snoozes.insert().values(job=job, since=tx.now), first)
    if second := [item_id for item_id, known in repeated.items() if not known]:
        tx.execute(snoozes.update().where(tx.dialect.is_in(_c.item_id, second)).values(repeated=True))


def forget(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(snoozes, ids)


def oldest(before: datetime) -> Any:
    """For a query on jobs: the id of the unfinished item that has snoozed again and again since before that time."""
    query = _oldest_first(_c.item_id, jobs.c.name).where(_c.since < before, _UNFINISHED)
    return query.limit(1).correlate(jobs).scalar_subquery()


def jobs_with_ended(tx: Tx) -> list[str]:
    """Those for which `oldest` has to pass over items that have ended."""
    front = _oldest_first(_STATE, jobs.c.name).limit(1).correlate(jobs).scalar_subquery()
    return list(tx.execute(select(jobs.c.name).where(front.not_in([ItemState.QUEUED, ItemState.RUNNING]))).scalars())


def forget_ended(tx: Tx, job: str, limit: int) -> int:
    front = tx.execute(_oldest_first(_c.item_id, job).add_columns(_UNFINISHED).limit(tx.dialect.first(limit)))
    forget(tx, ended := [item_id for item_id, unfinished in front if not unfinished])
    return len(ended)


def _oldest_first(column: Any, job: Any) -> Any:
    return select(column).select_from(snoozes).where(_c.job == job, _c.repeated == true()).order_by(_c.since)
