"""What passes between a running item's handler and the outside: its progress, and the order to stop."""

import json
from collections.abc import Collection, Mapping

from sqlalchemy import bindparam, select

from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import items, progress

Held = tuple[int, int]
"""An item's id, and the token of its claim."""


def stop_orders(tx: Tx, claims: Collection[Held]) -> dict[Held, bool]:
    """For each of the claims that still holds: whether its item was told to stop."""
    c = items.c
    rows = tx.execute(select(c.id, c.token, c.stopping).where(tx.dialect.is_in(c.id, [held[0] for held in claims])))
    return {(item_id, token): stopping for item_id, token, stopping in rows if (item_id, token) in claims}


def order_kills(tx: Tx, ids: Collection[int]) -> None:
    """For those of the items that have been told to stop, and have not."""
    c = items.c
    if claims := sorted(
        tx.execute(select(c.id, c.token).where(tx.dialect.is_in(c.id, ids), c.stopping)) if ids else ()
    ):
        tx.insert_missing(progress, [{"item_id": item_id} for item_id, _ in claims])
        rows = [{"of_item": item_id, "kill_token": token} for item_id, token in claims]
        tx.execute(progress.update().where(progress.c.item_id == bindparam("of_item")), rows)


def kill_orders(tx: Tx, claims: Collection[Held]) -> set[Held]:
    c = progress.c
    rows = tx.execute(select(c.item_id, c.kill_token).where(tx.dialect.is_in(c.item_id, [held[0] for held in claims])))
    return {(item_id, token) for item_id, token in rows}.intersection(claims)


def save_progress(tx: Tx, reports: Mapping[Held, tuple[float, float | None]]) -> None:
    """Each report is how much is done, and of what total."""
    tx.insert_missing(progress, [{"item_id": item_id} for item_id, _ in sorted(reports)])
    rows = [
        {"of_item": item_id, "token": token, "report": json.dumps({"done": done, "total": total})}
        for (item_id, token), (done, total) in sorted(reports.items())
    ]
    tx.execute(progress.update().where(progress.c.item_id == bindparam("of_item")).values(reported_at=tx.now_sql), rows)
