"""Worker processes and their heartbeats."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.schema.tables import heartbeats, items, past_workers

_NAMES_KEPT = timedelta(days=400)


@dataclass(frozen=True)
class Worker:
    id: int
    name: str
    jobs: list[str]
    threads: int
    alone: bool
    """It runs isolated items, one at a time."""
    transport: str
    lease_seconds: float
    started_at: datetime
    heartbeat_at: datetime

    def silent(self, now: datetime) -> bool:
        return self.heartbeat_at + timedelta(seconds=self.lease_seconds) < now


def register(tx: Tx, worker: Worker, fingerprints: Mapping[str, int] | None = None) -> None:
    # An earlier try may have committed unheard.
    if lock(tx, worker.id) is None:
        lists = {"jobs": json.dumps(worker.jobs), "revisions": json.dumps(fingerprints or {})}
        tx.execute(heartbeats.insert().values(vars(worker) | lists))


def beat(tx: Tx, worker_id: int) -> bool:
    """False if the worker was given up, and its items belong to others now."""
    update = heartbeats.update().where(heartbeats.c.id == worker_id).values(heartbeat_at=tx.now_sql)
    return bool(tx.execute(update).rowcount)


def everyone(tx: Tx) -> list[Worker]:
    return [_worker(row) for row in tx.execute(select(heartbeats).order_by(heartbeats.c.started_at, heartbeats.c.id))]


def fingerprints(tx: Tx) -> dict[int, dict[str, int]]:
    """By worker: the revisions that its code has of the jobs that it takes."""
    rows = tx.execute(select(heartbeats.c.id, heartbeats.c.revisions))
    return {worker_id: json.loads(stored or "{}") for worker_id, stored in rows}


def lock(tx: Tx, worker_id: int) -> Worker | None:
    """Waits for a claim or heartbeat of this worker that is under way."""
    row = tx.execute(select(heartbeats).where(heartbeats.c.id == worker_id).with_for_update()).first()
    return _worker(row) if row else None


def claims_of(tx: Tx, worker: Worker) -> list[tuple[str, int, int]]:
    """Job, item id and token, oldest first."""
    c = items.c
    query = select(c.job, c.id, c.token).where(c.job.in_(worker.jobs), c.state == ItemState.RUNNING)
    return list(tx.execute(query.where(c.worker_id == worker.id).order_by(c.started_at, c.id)))


def remove(tx: Tx, worker_id: int) -> None:
    c = past_workers.c
    if (name := tx.execute(select(heartbeats.c.name).where(heartbeats.c.id == worker_id)).scalar()) is not None:
        # A few more than are added, so that the table needs no pruner.
        old = select(c.id).where(c.ended_at < tx.now - _NAMES_KEPT).order_by(c.ended_at).limit(10)
        tx.delete(past_workers, [worker_id, *tx.execute(old).scalars()])
        tx.execute(past_workers.insert().values(id=worker_id, name=name, ended_at=tx.now))
    tx.delete(heartbeats, [worker_id])


def _worker(row: Any) -> Worker:
    return from_row(Worker, row, jobs=json.loads(row.jobs))
