"""The calls of `ctx.gather`, and their children. The gather gives these a `run_id` that sets them apart."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import case, func, select, true, union

from cronfan.model.item_states import ERASED, ItemState
from cronfan.model.schedules.periods import Period, dump_period, load_period
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.schema.tables import GATHERS as GATHERS
from cronfan.store.schema.tables import NO_RUN, checkpoints, gathers, items, runs, waits

_c = gathers.c
CHANGED = select(_c.id).where(_c.changed == true())


@dataclass(frozen=True)
class Gather:
    """Its fields are described with its table."""

    id: int
    item_id: int
    generation: int
    name: str
    job: str
    period: Period | None
    key_prefix: str
    ancestors: Sequence[str | None]
    cancelled_at: datetime | None = None
    stopping: bool = False

    @property
    def run_id(self) -> int:
        return GATHERS + self.id


def is_gather(run_id: int) -> bool:
    return run_id > GATHERS


def is_run(run_id: int) -> bool:
    return NO_RUN < run_id < GATHERS


def period_of(run_id: Any) -> Any:
    """For a query with a column of that kind: the key of the period, or NULL."""
    of_run = select(runs.c.period).where(runs.c.id == run_id).correlate_except(runs).scalar_subquery()
    of_gather = select(_c.period).where(_c.id == run_id - GATHERS).correlate_except(gathers).scalar_subquery()
    return case((run_id > GATHERS, of_gather), else_=of_run)


def run_ids_in(period: str) -> Any:
    return select(_c.id + GATHERS).where(_c.period == period)


def _first_child(state: ItemState) -> Any:
    c = items.c
    found = select(c.id).where(c.job == _c.job, c.state == state, equals_in_order(c.run_id, _c.id + GATHERS))
    # From the far end of the index, which skips what vacuum has not cleared.
    return found.order_by(c.run_id.desc(), c.id.desc()).limit(1).correlate(gathers).scalar_subquery()


_HAS_ENDED = _c.cancelled_at.is_(None) & func.coalesce(
    *map(_first_child, (ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD))
).is_(None)


def add(tx: Tx, gather: Gather) -> Gather:
    """The caller has locked the parent."""
    values = {name: getattr(gather, name) for name in ("item_id", "generation", "name", "job", "key_prefix")}
    if gather.period:
        values |= {"period": gather.period.key, "own_period": dump_period(gather.period)}
    tx.execute(gathers.insert().values(ancestors=json.dumps(gather.ancestors), created_at=tx.now, **values))
    return of_parent(tx, gather.item_id, gather.generation, gather.name)[0]


def of_parent(tx: Tx, item_id: int, generation: int, name: str | None = None) -> list[Gather]:
    return _read(tx, _c.item_id == item_id, _c.generation == generation, *([_c.name == name] if name else []))


def of_parents(tx: Tx, item_ids: Collection[int]) -> list[Gather]:
    """In every generation."""
    return _read(tx, tx.dialect.is_in(_c.item_id, item_ids)) if item_ids else []


def by_run_id(tx: Tx, run_ids: Collection[int]) -> dict[int, Gather]:
    """The ids of runs are passed over."""
    ids = [run_id - GATHERS for run_id in run_ids if is_gather(run_id)]
    return {each.run_id: each for each in _read(tx, tx.dialect.is_in(_c.id, ids))} if ids else {}


def ended(tx: Tx, ids: Collection[int], job: str | None = None) -> dict[int, int]:
    """Of these gathers, those whose children are all done or cancelled, each with its parent's id."""
    query = select(_c.id, _c.item_id, _HAS_ENDED).where(tx.dialect.is_in(_c.id, ids), *([_c.job == job] if job else []))
    return {gather_id: parent for gather_id, parent, has_ended in tx.execute(query) if has_ended} if ids else {}


def not_yet_cancelled(tx: Tx, gather: Gather, limit: int) -> list[int]:
    """In one statement, so that a child which moves between states is seen."""
    told = items.c.stopping if gather.stopping else items.c.cancelling
    return _in_states(tx, gather, limit, queued=true(), dead=true(), running=~told)


def cancelled_with_parent(tx: Tx, gather: Gather, limit: int) -> list[int]:
    c = items.c
    cancelled, whole = c.finished_at >= gather.cancelled_at, c.payload != ERASED
    return _in_states(tx, gather, limit, running=c.cancelling & whole, cancelled=cancelled & whole)


def in_states(tx: Tx, gather: Gather, states: Collection[ItemState], limit: int) -> list[int]:
    """Up to `limit` children in each state."""
    return _in_states(tx, gather, limit, **{state.value: true() for state in states})


def _in_states(tx: Tx, gather: Gather, limit: int, **conditions: Any) -> list[int]:
    c, walks = items.c, []
    for state, condition in conditions.items():
        query = select(c.id).where(c.job == gather.job, c.state == state, equals_in_order(c.run_id, gather.run_id))
        query = query.where(condition).order_by(c.run_id, c.id).limit(tx.dialect.first(limit))
        walks.append(select(tx.dialect.using(query, items, "cronfan_items_by_state").subquery()))
    return list(tx.execute(union(*walks)).scalars())


def parent_is_cancelled(tx: Tx, gather: Gather) -> bool:
    """Also if it has been started afresh."""
    parent = tx.execute(select(items.c.state, items.c.generation).where(items.c.id == gather.item_id)).first()
    return parent is not None and (parent.state == ItemState.CANCELLED or parent.generation != gather.generation)


def given_up(tx: Tx, job: str, run_ids: Collection[int]) -> set[int]:
    """Those that hold this job's children of a cancelled parent. Such a child would be cancelled once it is queued."""
    found = by_run_id(tx, run_ids)
    return {run_id for run_id, gather in found.items() if gather.job == job and parent_is_cancelled(tx, gather)}


def readers(tx: Tx, run_ids: Collection[int], job: str) -> list[int]:
    """The parents that have been given the results of these children."""
    point = checkpoints.c
    ended_at = select(point.ended_at).where(point.item_id == _c.item_id, point.generation == _c.generation)
    generation = select(items.c.generation).where(items.c.id == _c.item_id).scalar_subquery()
    query = select(_c.item_id).where(tx.dialect.is_in(_c.id, [each - GATHERS for each in run_ids]), _c.job == job)
    was_read = ended_at.where(point.name == _c.name).scalar_subquery().is_not(None)
    return list(tx.execute(query.where(was_read, _c.generation == generation)).scalars())


def note_change(tx: Tx, item_ids: Collection[int], **values: Any) -> None:
    """For items that were cancelled or queued again: have the leader look at their gathers, as parents or children."""
    if item_ids:
        as_parents = select(_c.id).where(tx.dialect.is_in(_c.item_id, item_ids))
        as_children = select(items.c.run_id - GATHERS).where(tx.dialect.is_in(items.c.id, item_ids))
        ids = tx.execute(as_parents if values else union(as_parents, as_children)).scalars()
        update(tx, [gather_id for gather_id in ids if gather_id > 0], changed=True, **values)


def note_ended(tx: Tx, jobs: Collection[str]) -> None:
    """Have the leader look at the gathers of these jobs that have ended, while their parents still wait."""
    awaited = select(waits.c.gather_id).where(waits.c.gather_id.is_not(None))
    query = select(_c.id).where(_c.id.in_(awaited), _c.job.in_(jobs), _HAS_ENDED)
    update(tx, list(tx.execute(query).scalars()), changed=True)


def update(tx: Tx, ids: Collection[int], **values: Any) -> None:
    if ids:
        tx.execute(tx.dialect.using(gathers.update(), gathers).where(tx.dialect.is_in(_c.id, ids)).values(values))


def orphan(tx: Tx, item_ids: Collection[int]) -> None:
    """For parents that are being pruned."""
    ids = tx.execute(select(_c.id).where(tx.dialect.is_in(_c.item_id, item_ids))).scalars()
    update(tx, list(ids), prune_at=tx.now)


def to_prune(tx: Tx, limit: int) -> list[Gather]:
    due = select(_c.id).where(_c.prune_at <= tx.now_sql).order_by(_c.prune_at).limit(tx.dialect.first(limit))
    return list(by_run_id(tx, [GATHERS + each for each in tx.execute(due).scalars()]).values())


def delete(tx: Tx, gather: Gather) -> None:
    tx.delete(gathers, [gather.id])


def _read(tx: Tx, *where: Any) -> list[Gather]:
    return [
        from_row(
            Gather,
            row,
            period=load_period(row.own_period) if row.own_period else None,
            ancestors=json.loads(row.ancestors),
        )
        for row in tx.execute(select(gathers).where(*where).order_by(_c.id))
    ]


def size(tx: Tx, gather: Gather) -> int:
    """In one statement, so that a child on the move is counted once."""
    c = items.c
    query = select(func.count()).where(c.job == gather.job, c.state.in_(list(ItemState)), c.run_id == gather.run_id)
    return int(tx.execute(query).scalar_one())
