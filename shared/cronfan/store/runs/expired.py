"""Finding and deleting what is old enough to be pruned."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import ItemState
from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import Tx
from cronfan.store.items import gathers
from cronfan.store.runs.query import Kind
from cronfan.store.schema import tables
from cronfan.store.schema.tables import NO_RUN, attempts, items, jobs, last_changes, new_inputs, progress, runs, snoozes

ITEM_STATES = (ItemState.DONE, ItemState.CANCELLED)
_PRUNABLE_RUNS = (runs.c.state != RunState.FAILED) | runs.c.dismissed_at.is_not(None)
# An extra or labelled run has only its key to say that it has run.
_FOLDABLE_RUNS = runs.c.phase == Phase.PRUNED, runs.c.state == RunState.SUCCEEDED, runs.c.kind != Kind.LABEL


@dataclass(frozen=True)
class Candidate:
    job: str
    definition_json: str
    oldest: datetime
    """Nothing of this job ended before this time."""


def candidates(tx: Tx) -> list[Candidate]:
    of_job = select(runs.c.finished_at).where(runs.c.job == jobs.c.name, _PRUNABLE_RUNS).order_by(runs.c.finished_at)
    heads = [
        of_job.where(runs.c.phase == Phase.CLOSED, _not_postponed(tx)),
        of_job.where(runs.c.phase == Phase.PRUNING),
    ]
    heads += [_oldest_first(select(items.c.created_at), jobs.c.name, state, NO_RUN) for state in ITEM_STATES]
    rows = tx.execute(select(jobs.c.name, jobs.c.definition, *(head.limit(1).scalar_subquery() for head in heads)))
    return [Candidate(name, definition, min(filter(None, times))) for name, definition, *times in rows if any(times)]


def jobs_with_runs_to_fold(tx: Tx, before: datetime) -> list[str]:
    """Those that have runs which ended before that time."""
    first = _foldable(tx, jobs.c.name).where(runs.c.finished_at <= before).order_by(runs.c.finished_at).limit(1)
    return list(tx.execute(select(jobs.c.name).where(first.scalar_subquery().is_not(None))).scalars())


def foldable_runs(tx: Tx, job: str, before: datetime, most: int, limit: int) -> list[int]:
    """Those that ended before that time, or else are not among the `most` newest."""
    c = runs.c
    old = _foldable(tx, job).where(c.finished_at <= before).order_by(c.finished_at)
    if ids := list(tx.execute(old.limit(limit)).scalars()):
        return ids
    newest_first = select(c.scheduled_at).where(c.job == job).order_by(c.scheduled_at.desc())
    if (too_many_from := tx.execute(newest_first.offset(most).limit(1)).scalar()) is None:
        return []
    surplus = _foldable(tx, job).where(c.scheduled_at <= too_many_from).order_by(c.scheduled_at)
    return list(tx.execute(surplus.limit(limit)).scalars())


def parents_of_unpruned_runs(tx: Tx, ids: Collection[int]) -> set[int]:
    """A job that has left a pipeline is pruned by itself, while runs that it fed may be kept longer."""
    query = select(runs.c.parent_run_id, runs.c.phase).where(tx.dialect.is_in(runs.c.parent_run_id, ids))
    return {parent for parent, phase in tx.execute(query) if phase in (Phase.OPEN, Phase.CLOSED)}


def _foldable(tx: Tx, job: Any) -> Any:
    return select(runs.c.id).where(runs.c.job == job, *_FOLDABLE_RUNS, _not_postponed(tx))


def closed_runs(tx: Tx, job: str, before: datetime, limit: int) -> list[int]:
    query = select(runs.c.id).where(runs.c.phase == Phase.CLOSED, runs.c.job == job, _PRUNABLE_RUNS, _not_postponed(tx))
    return list(
        tx.execute(query.where(runs.c.finished_at <= before).order_by(runs.c.finished_at).limit(limit)).scalars()
    )


def runs_being_pruned(tx: Tx, job: str, limit: int) -> list[int]:
    query = select(runs.c.id).where(runs.c.phase == Phase.PRUNING, runs.c.job == job).order_by(runs.c.finished_at)
    return list(tx.execute(query.limit(limit)).scalars())


def items_of_run(tx: Tx, job: str, state: ItemState, run_id: int, limit: int) -> list[int]:
    query = _oldest_first(select(items.c.id), job, state, run_id)
    return list(tx.execute(query.limit(tx.dialect.first(limit))).scalars())


def enqueued_items(tx: Tx, job: str, state: ItemState, before: datetime, limit: int, after: int) -> list[int]:
    """The next ids of items that ended before that time."""
    c = items.c
    query = _oldest_first(select(c.id, c.finished_at), job, state, NO_RUN).where(c.id > after)
    # This passes over old items that ended late, as with `again`. Young ones fill the page, and so end the walk.
    query = query.where((c.finished_at <= before) | (c.created_at > before))
    return [
        item_id for item_id, finished_at in tx.execute(query.limit(tx.dialect.first(limit))) if finished_at <= before
    ]


def _not_postponed(tx: Tx) -> Any:
    return runs.c.prune_at.is_(None) | (runs.c.prune_at <= tx.now_sql)


def _oldest_first(query: Any, job: Any, state: ItemState, run_id: int) -> Any:
    c = items.c
    return query.where(c.job == job, c.state == state, equals_in_order(c.run_id, run_id)).order_by(c.run_id, c.id)


def delete_items(tx: Tx, ids: Collection[int]) -> None:
    if ids:
        for table in (attempts, progress, new_inputs, snoozes, last_changes, tables.checkpoints, tables.waits):
            tx.execute(table.delete().where(tx.dialect.is_in(table.c.item_id, ids)))
        gathers.orphan(tx, ids)
        tx.delete(items, ids)
