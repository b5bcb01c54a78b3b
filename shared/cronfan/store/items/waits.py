"""What items wait for in `sleep`, `wait_for` and `gather`. Whoever writes a wait holds its item's lock."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import and_, exists, func, select

from cronfan.model.checkpoints import Kind, Wait
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import NO_RUN, items, runs, waits

_c = waits.c


class Waiting(NamedTuple):
    id: int
    job: str
    due_at: datetime
    alone: bool
    item_group: str | None


def subject(now: Any, *kinds: Kind) -> Any:
    """For a query on items: what the item waits for, or NULL. Given kinds, only such waits count."""
    query = select(_c.subject).where(_c.item_id == items.c.id, items.c.state == ItemState.QUEUED, _c.until > now)
    return query.where(*([_c.kind.in_(kinds)] if kinds else [])).correlate(items).scalar_subquery()


def _item_that_never_waited(state: ItemState) -> Any:
    c = items.c
    waited = select(_c.item_id).where(_c.item_id == c.id).correlate(items).scalar_subquery()
    found = select(c.id).where(c.job == runs.c.job, c.state == state, equals_in_order(c.run_id, runs.c.id))
    return (
        found.where(waited.is_(None)).order_by(c.run_id.desc(), c.id.desc()).limit(1).correlate(runs).scalar_subquery()
    )


ONLY_WAITS = and_(
    runs.c.state == RunState.RUNNING,
    exists().where(_c.run_id == runs.c.id).correlate(runs),
    func.coalesce(*map(_item_that_never_waited, (ItemState.QUEUED, ItemState.RUNNING))).is_(None),
)
"""For a query on runs: each unfinished item has begun to wait, so the run holds up no other. Waking changes nothing."""


def put(tx: Tx, begun: Mapping[int, tuple[int, Wait]]) -> None:
    """By the item's id: its run's id, and its wait."""
    forget(tx, begun)
    rows = [
        {"item_id": item_id, "run_id": None if run_id == NO_RUN else run_id, **vars(wait)}
        for item_id, (run_id, wait) in begun.items()
    ]
    tx.execute(waits.insert(), rows)


def forget(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(waits, ids)


def lock_items(tx: Tx, ids: Collection[int], *, wait: bool) -> list[int]:
    """Returns the ids of those that it got."""
    query = select(items.c.id).where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id)
    return list(tx.execute(tx.dialect.using(query.with_for_update(skip_locked=not wait), items)).scalars())


def end(tx: Tx, ids: Collection[int], kind: Kind) -> list[Waiting]:
    """End the waits of this kind that locked items are in, and return those items."""
    query = select(*items.c[Waiting._fields], subject(tx.now, kind)).where(tx.dialect.is_in(items.c.id, ids))
    waiting = [Waiting._make(row[:-1]) for row in tx.execute(query.order_by(items.c.id)) if row[-1] is not None]
    if waiting:
        these = tx.dialect.is_in(_c.item_id, [item.id for item in waiting])
        tx.execute(waits.update().where(these).values(until=tx.now, gather_id=None))
    return waiting


def make_due(tx: Tx, ids: Collection[int]) -> None:
    if ids:
        tx.execute(items.update().where(tx.dialect.is_in(items.c.id, ids)).values(due_at=tx.now))
