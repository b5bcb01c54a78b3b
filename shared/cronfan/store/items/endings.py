"""Storing how claims have ended. `engine.outcomes` decides what is stored."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.queries import Completion
from cronfan.store.items.query import RUN_STATE
from cronfan.store.schema.tables import attempts, items

_BY_ID = items.update().where(items.c.id == bindparam("item_id"))


class Ended(NamedTuple):
    """An item as it stands before its outcome is stored."""

    id: int
    run_id: int
    token: int | None
    attempts: int
    interruptions: int
    alone: bool
    cancelling: bool
    stopping: bool
    item_group: str | None
    noted_recoveries: int | None
    cause: str | None
    due_at: datetime
    started_at: datetime | None
    last_error: str | None
    run_state: str | None


class Dead(NamedTuple):
    id: int
    run_id: int
    key: str
    payload: str
    attempts: int
    last_error: str | None
    own_period: str | None
    trace: str | None


def mark_done(tx: Tx, completions: Sequence[Completion]) -> list[int]:
    """Returns the ids of the items whose claims held and were not stopped."""
    if tx.dialect.single_statements:
        return tx.dialect.mark_done(tx, completions)
    c = items.c
    query = select(c.id, c.token, c.stopping).where(c.id.in_([each.item_id for each in completions])).with_for_update()
    held = {(row[0], row[1]) for row in tx.execute(tx.dialect.using(query, items)) if not row[2]}
    completions = [each for each in completions if (each.item_id, each.token) in held]
    if ids := [each.item_id for each in completions]:
        update = items.update().where(c.id.in_(ids))
        tx.execute(update.values(state=ItemState.DONE, token=None, attempts=c.attempts + 1, finished_at=tx.now_sql))
    if results := [{"item_id": each.item_id, "result": each.result} for each in completions if each.result]:
        tx.execute(_BY_ID, results)
    return ids


def lock(tx: Tx, ids: Collection[int]) -> list[Ended]:
    query = select(*items.c[Ended._fields[:-1]], RUN_STATE).where(tx.dialect.is_in(items.c.id, ids))
    return [
        Ended._make(row) for row in tx.execute(tx.dialect.using(query.order_by(items.c.id).with_for_update(), items))
    ]


def save(tx: Tx, changes: Sequence[Mapping[str, Any]], new_attempts: Sequence[Mapping[str, Any]]) -> None:
    """End the claims of locked items. Each change has an `item_id` and the columns to set."""
    if changes:
        tx.execute(_BY_ID.values(token=None, cancelling=False, stopping=False), changes)
    if new_attempts:
        tx.execute(attempts.insert(), new_attempts)


def forget_first_attempt(tx: Tx, ids: Collection[int]) -> None:
    """For those of the items that have been claimed only once."""
    first_claim = tx.dialect.is_in(items.c.id, ids), items.c.first_attempt_at == items.c.started_at
    tx.execute(items.update().where(*first_claim, items.c.attempts == 0).values(first_attempt_at=None))


def noted_recoveries(tx: Tx, ids: Collection[int]) -> dict[int, int | None]:
    query = select(items.c.id, items.c.noted_recoveries).where(tx.dialect.is_in(items.c.id, ids))
    return dict(tx.execute(query).all()) if ids else {}


def dead(tx: Tx, ids: Collection[int]) -> list[Dead]:
    query = select(*items.c[Dead._fields]).where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id)
    return [Dead._make(row) for row in tx.execute(query)]
