"""Items that wait for their source to give their keys again, to be retried or redone with fresh payloads."""

import json
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import select

from cronfan.store.db.transaction import Tx
from cronfan.store.items.transitions import Locked
from cronfan.store.schema.tables import refreshes

_c = refreshes.c


class Wish(NamedTuple):
    state: str
    followers: tuple[str, ...] | None
    """For a redo: those to redo as well."""


def add(tx: Tx, locked: Sequence[Locked], followers: Collection[str] | None = None) -> None:
    discard(tx, [item.id for item in locked])
    names = None if followers is None else json.dumps(sorted(followers))
    if rows := [{"item_id": item.id, "run_id": item.run_id, "state": item.state} for item in locked]:
        tx.execute(refreshes.insert().values(redo_followers=names), rows)


def take(tx: Tx, ids: Collection[int]) -> dict[int, Wish]:
    """Remove the wishes for these items, and return them."""
    rows = tx.execute(select(_c.item_id, _c.state, _c.redo_followers).where(tx.dialect.is_in(_c.item_id, ids))).all()
    discard(tx, [row.item_id for row in rows])
    return {item_id: Wish(state, names and tuple(json.loads(names))) for item_id, state, names in rows}


def in_run(tx: Tx, run_id: int, limit: int) -> list[int]:
    return list(tx.execute(select(_c.item_id).where(_c.run_id == run_id).limit(limit)).scalars())


def discard(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(refreshes, ids)
