"""Deleting finished items that are older than their job's `keep`."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import ItemState, RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import Phase
from cronfan.store.tables import NO_RUN, attempts, items, jobs, runs

_PRUNABLE_ITEMS = (ItemState.DONE, ItemState.CANCELLED)
_PRUNABLE_RUNS = runs.c.state.in_([RunState.SUCCEEDED, RunState.CANCELLED])


@dataclass(frozen=True)
class Candidate:
    job: str
    definition_json: str
    oldest: datetime
    """Nothing of this job ended before this time."""


def candidates(tx: Tx) -> list[Candidate]:
    of_job = select(runs.c.finished_at).where(runs.c.job == jobs.c.name, _PRUNABLE_RUNS).order_by(runs.c.finished_at)
    heads = [of_job.where(runs.c.phase == phase) for phase in (Phase.CLOSED, Phase.PRUNING)]
    heads += [_oldest_first(select(items.c.created_at), jobs.c.name, state, NO_RUN) for state in _PRUNABLE_ITEMS]
    rows = tx.execute(select(jobs.c.name, jobs.c.definition, *(head.limit(1).scalar_subquery() for head in heads)))
    return [Candidate(name, definition, min(filter(None, times))) for name, definition, *times in rows if any(times)]


def prune_runs(tx: Tx, job: str, before: datetime, limit: int) -> int:
    """Do up to `limit` steps of work on the runs that ended before that time, and return how many were done."""
    query = select(runs.c.id).where(runs.c.phase.in_([Phase.PRUNING, Phase.CLOSED]), runs.c.job == job)
    query = query.where(runs.c.finished_at <= before, _PRUNABLE_RUNS).order_by(runs.c.phase, runs.c.finished_at)
    steps = 0
    for run_id in tx.execute(query.limit(max(1, limit // 10)).with_for_update()).scalars().all():
        ids: list[int] = []
        for state in _PRUNABLE_ITEMS:
            batch = _oldest_first(select(items.c.id), job, state, run_id).limit(
                tx.dialect.first(limit - steps - len(ids))
            )
            ids += tx.execute(batch).scalars()
        _delete(tx, ids)
        steps += max(1, len(ids))
        # From its first batch on, the run is closed to `retry`: its counts could no longer be made from its items.
        tx.execute(
            runs.update()
            .where(runs.c.id == run_id)
            .values(phase=Phase.PRUNING if steps >= limit and ids else Phase.PRUNED)
        )
        if steps >= limit:
            break
    return steps


def prune_enqueued(tx: Tx, job: str, before: datetime, limit: int) -> int:
    """Items end in about the order of their ids, so only the front is looked at, and no index by time is needed."""
    pruned = 0
    for state in _PRUNABLE_ITEMS:
        front = _oldest_first(select(items.c.id, items.c.finished_at), job, state, NO_RUN).limit(
            tx.dialect.first(limit)
        )
        if old := [item_id for item_id, finished_at in tx.execute(front) if finished_at <= before]:
            # `retry` may have revived one since it was read.
            query = select(items.c.id, items.c.state).where(tx.dialect.is_in(items.c.id, old)).with_for_update()
            ids = [item_id for item_id, current in tx.execute(tx.dialect.using(query, items)) if current == state]
            _delete(tx, ids)
            pruned += len(ids)
    return pruned


def _oldest_first(query: Any, job: Any, state: ItemState, run_id: int) -> Any:
    c = items.c
    return query.where(c.job == job, c.state == state, c.run_id.between(run_id, run_id)).order_by(c.run_id, c.id)


def _delete(tx: Tx, ids: Collection[int]) -> None:
    if ids:
        tx.execute(attempts.delete().where(tx.dialect.is_in(attempts.c.item_id, ids)))
        tx.delete(items, ids)
