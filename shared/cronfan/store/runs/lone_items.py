"""Storing the one item that each run of a job without a source has, for many runs at once."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import ItemState, Lane
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts, outbox
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.runs.query import Run
from cronfan.store.schema.tables import items, runs

_NO_PAYLOAD = "null"
_ITS_ITEM = select(items.c.id).where(
    items.c.job == runs.c.job, items.c.key == runs.c.period, items.c.run_id == runs.c.id
)


def add(tx: Tx, started: Sequence[tuple[Run, int | None]]) -> None:
    """Given locked runs, each with the revision of its item. The key is the period's. One that is there stays."""
    if len(started) <= 2:
        for run, revision in started:
            inserts.add(tx, inserts.Batch(run.job, [(run.period.key, _NO_PAYLOAD)], run.id, revision=revision))
        return
    known = _ids(tx, [run.id for run, _ in started])
    if not (new := [(run, revision) for run, revision in started if known[run.id] is None]):
        return
    alike = {"state": ItemState.QUEUED, "payload": _NO_PAYLOAD, "created_at": tx.now, "due_at": tx.now}
    tx.insert(
        items, [{"job": run.job, "run_id": run.id, "key": run.period.key, "revision": its, **alike} for run, its in new]
    )
    ids = _ids(tx, [run.id for run, _ in new])
    outbox.add_for_jobs(tx, [(run.job, OutboxRow(ids[run.id], tx.now, Lane.WORK)) for run, _ in new])


def _ids(tx: Tx, run_ids: Sequence[int]) -> dict[int, Any]:
    return dict(
        tx.execute(select(runs.c.id, _ITS_ITEM.scalar_subquery()).where(tx.dialect.is_in(runs.c.id, run_ids))).all()
    )
