"""Telling the dead-letter queue and the hooks of items that have just died."""

import json
from collections.abc import Collection
from uuid import uuid4

from cronfan.hooks import DeadItem, encode_event
from cronfan.model.item_states import Lane
from cronfan.model.schedules.periods import load_period
from cronfan.store.db.transaction import Tx
from cronfan.store.items import endings, gathers, inserts, outbox
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.runs import query as runs


def announce(tx: Tx, job: str, hook: str | None, ids: Collection[int]) -> None:
    outbox.add(tx, job, [OutboxRow(item_id, tx.now, Lane.DEAD) for item_id in ids])
    if hook is None or not ids:
        return
    rows = endings.dead(tx, ids)
    run_ids = {row.run_id for row in rows}
    periods = {run_id: each.period for run_id, each in gathers.by_run_id(tx, run_ids).items()}
    periods |= {run.id: run.period for run in runs.by_id(tx, run_ids).values()}
    for row in rows:
        period = load_period(row.own_period) if row.own_period else periods.get(row.run_id)
        payload = json.loads(row.payload)
        key = period.key if period else None
        subject = DeadItem(row.id, job, key, row.key, payload, row.attempts, row.last_error or "", tx.now)
        inserts.add(tx, inserts.Batch(hook, [(uuid4().hex, encode_event(subject, period))], trace=row.trace))


def report_failures(tx: Tx, hook: str | None, ids: Collection[int]) -> None:
    """Of items that have just ended dead or cancelled."""
    if hook is not None and ids:
        inserts.add(tx, inserts.Batch(hook, [(uuid4().hex, json.dumps(row.key)) for row in endings.dead(tx, ids)]))
