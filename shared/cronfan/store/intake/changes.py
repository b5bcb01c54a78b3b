"""Rows of the inbox with `again`, on their way into their items. Those of a running item wait here."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exists, select

from cronfan.model.item_states import ItemState
from cronfan.store.db.hints import unindexed
from cronfan.store.db.transaction import Tx
from cronfan.store.schema import tables
from cronfan.store.schema.tables import NO_RUN, changes, items, last_changes

_c = changes.c
_its_item = items.c.job == _c.job, items.c.key == _c.item_key, items.c.run_id == NO_RUN
_ITEM_IS_RUNNING = exists().where(*_its_item, unindexed(items.c.state) == ItemState.RUNNING)
_ready = select(_c.created_at).where(_c.job == tables.jobs.c.name, ~_ITEM_IS_RUNNING)
FIRST_READY_AT = _ready.order_by(_c.id).limit(1).scalar_subquery()
"""For a query on jobs: when the oldest change was made that could be folded in."""
JOBS_WITH_CHANGES = select(tables.jobs.c.name).where(
    exists(select(_c.id)), exists().where(_c.job == tables.jobs.c.name)
)


class Change(NamedTuple):
    item_key: str
    item_group: str | None
    payload: str
    trace: str | None
    due_at: datetime
    revision: int | None
    cancelled: bool
    inbox_id: int | None
    """None for a change of format 2."""
    created_at: datetime


class Last(NamedTuple):
    """The change whose payload an item has."""

    inbox_id: int
    created_at: datetime


def add(tx: Tx, job: str, new: Sequence[Change]) -> None:
    if new:
        tx.insert(changes, [{"job": job, **change._asdict()} for change in new])


def lock_oldest(tx: Tx, job: str, limit: int) -> dict[int, Change]:
    """By id, but for those of running items. A cancel waits to see what they become."""
    query = select(_c.id).where(_c.job == job, ~_ITEM_IS_RUNNING).order_by(_c.id).limit(tx.dialect.first(limit))
    if not (ids := tx.execute(query).scalars().all()):
        return {}
    rows = select(_c.id, *_c[Change._fields]).where(tx.dialect.is_in(_c.id, ids)).order_by(_c.id).with_for_update()
    return {row.id: Change._make(row[1:]) for row in tx.execute(tx.dialect.using(rows, changes))}


def discard(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(changes, ids)


def last(tx: Tx, item_ids: Collection[int]) -> dict[int, Last]:
    query = select(last_changes).where(tx.dialect.is_in(last_changes.c.item_id, item_ids))
    return {row.item_id: Last(row.inbox_id, row.created_at) for row in tx.execute(query)} if item_ids else {}


def set_last(tx: Tx, by_item: Mapping[int, Change]) -> None:
    tx.delete(last_changes, by_item)
    if rows := [
        {"item_id": item_id, "inbox_id": change.inbox_id, "created_at": change.created_at}
        for item_id, change in by_item.items()
        if change.inbox_id is not None
    ]:
        tx.insert(last_changes, rows)
