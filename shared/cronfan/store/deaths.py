"""Telling the dead-letter queue and the `on_dead` hook of items that have just died."""

import json
from collections.abc import Collection
from uuid import uuid4

from sqlalchemy import select

from cronfan.hooks import DeadItem, encode_event
from cronfan.model.item_states import Lane
from cronfan.store import inserts, outbox, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import items


def announce(tx: Tx, job: str, hook: str | None, ids: Collection[int]) -> None:
    outbox.add(tx, job, [OutboxRow(item_id, tx.now, Lane.DEAD) for item_id in ids])
    if hook is None or not ids:
        return
    rows = tx.execute(select(items).where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id)).all()
    periods = {run.id: run.period for run in runs.by_id(tx, {row.run_id for row in rows}).values()}
    for row in rows:
        period, payload = periods.get(row.run_id), json.loads(row.payload)
        key = period.key if period else None
        subject = DeadItem(row.id, job, key, row.key, payload, row.attempts, row.last_error or "", tx.now)
        inserts.add(tx, inserts.Batch(hook, [(uuid4().hex, encode_event(subject, period))], trace=row.trace))
