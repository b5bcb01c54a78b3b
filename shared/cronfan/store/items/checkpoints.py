"""Storing and reading the checkpoints of items. Whoever writes one holds its item's lock."""

import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import Integer, bindparam, case, func, select

from cronfan.model.checkpoints import Checkpoint, Kind
from cronfan.model.item_states import ItemState
from cronfan.model.privacy.fields import dump_names, load_names
from cronfan.store.db.hints import unindexed
from cronfan.store.db.transaction import NOW, Tx, from_row
from cronfan.store.items.running import Held
from cronfan.store.schema.tables import checkpoints, items

_c = checkpoints.c
_IS_HELD = items.c.id == bindparam("held_id"), items.c.token == bindparam("held_token"), ~items.c.stopping
_HOLD = select(items.c.id).where(*_IS_HELD).with_for_update()
_RENEW = items.update().where(*_IS_HELD).values(attempts=0, interruptions=0, noted_recoveries=None)
_OF_ITEM = _c.item_id == bindparam("of_item"), _c.generation == bindparam("of_generation")
_READ = select(checkpoints).where(*_OF_ITEM)
_ENDED_AT = case((bindparam("ends", type_=Integer) > 0, NOW))
_INSERT = checkpoints.insert().values(began_at=NOW, ended_at=_ENDED_AT)
_HELD = _RENEW.returning(items.c.id).cte("held")
_GIVEN = (
    "generation",
    "name",
    "kind",
    "number",
    "deadline",
    "value",
    "signal_name",
    "sent_at",
    "private",
    "awaits",
    "enqueued",
)
_NEW_ROW = select(_HELD.c.id, NOW, _ENDED_AT, *(bindparam(f"new_{name}", type_=_c[name].type) for name in _GIVEN))
_INSERT_IF_HELD = (
    checkpoints.insert().from_select(["item_id", "began_at", "ended_at", *_GIVEN], _NEW_ROW).returning(_c.item_id)
)
_UPDATE = checkpoints.update().where(*_OF_ITEM, _c.name == bindparam("of_name")).values(ended_at=_ENDED_AT)


def of_item(tx: Tx, item_id: int, generation: int) -> list[Checkpoint]:
    """In the order in which they were first reached."""
    rows = sorted(tx.execute(_READ, {"of_item": item_id, "of_generation": generation}), key=lambda row: row.number)
    return [
        from_row(
            Checkpoint,
            row,
            kind=Kind(row.kind),
            private=load_names(row.private),
            enqueued=tuple(json.loads(row.enqueued or "[]")),
        )
        for row in rows
    ]


def hold(tx: Tx, claim: Held) -> bool:
    """Lock the item. False if the claim was lost, or the item was told to stop."""
    return tx.execute(_HOLD, {"held_id": claim[0], "held_token": claim[1]}).first() is not None


def put(tx: Tx, claim: Held, generation: int, checkpoint: Checkpoint, *, ends: bool) -> bool:
    """Store it, and give the item fresh attempts. False, and nothing is stored, unless the claim holds.

    For a new checkpoint, this is a single statement where the database allows it.
    """
    held = {"held_id": claim[0], "held_token": claim[1]}
    values: dict[str, Any] = {name: getattr(checkpoint, name) for name in ("value", "signal_name", "sent_at")}
    values["private"] = dump_names(checkpoint.private)
    values["awaits"] = None if ends else checkpoint.signal_name
    values |= {"ends": int(ends), "enqueued": json.dumps(checkpoint.enqueued) if checkpoint.enqueued else None}
    if checkpoint.began_at is None:
        values |= {name: getattr(checkpoint, name) for name in ("name", "kind", "number", "deadline")}
        if tx.dialect.single_statements:
            new = {f"new_{name}": value for name, value in (values | {"generation": generation}).items()}
            return bool(tx.timed(_INSERT_IF_HELD, ends=int(ends), **held, **new).all())
    if not tx.execute(_RENEW, held).rowcount:
        return False
    if checkpoint.began_at is None:
        tx.timed(_INSERT, item_id=claim[0], generation=generation, **values)
    else:
        tx.timed(_UPDATE, of_item=claim[0], of_generation=generation, of_name=checkpoint.name, **values)
    return True


def awaiting(tx: Tx, signals: Collection[str], limit: int) -> list[tuple[int, str]]:
    """The items that have yet to be told of these signals: each id, with the signal's name."""
    query = select(_c.item_id, _c.awaits).where(_c.awaits.in_(signals)).limit(limit)
    return list(tx.execute(tx.dialect.using(query, checkpoints, "cronfan_checkpoints_awaiting")))


def count_awaiting(tx: Tx, signal: str, limit: int) -> int:
    """The items that will go on once this signal is sent."""
    unfinished = unindexed(items.c.state).in_([ItemState.QUEUED, ItemState.RUNNING])
    found = select(_c.item_id).join(items, items.c.id == _c.item_id).where(_c.awaits == signal, unfinished)
    return int(tx.execute(select(func.count()).select_from(found.limit(limit).subquery())).scalar())


def stop_awaiting(tx: Tx, ids: Collection[int], signals: Collection[str]) -> None:
    """For locked items. Each row is named by its key, so that MySQL locks no other."""
    query = select(_c.item_id, _c.generation, _c.name, _c.awaits).where(tx.dialect.is_in(_c.item_id, ids))
    found = tx.execute(query.where(_c.awaits.is_not(None))) if ids else ()
    if rows := [{"of_item": r[0], "of_generation": r[1], "of_name": r[2]} for r in found if r.awaits in signals]:
        tx.execute(checkpoints.update().where(*_OF_ITEM, _c.name == bindparam("of_name")).values(awaits=None), rows)
