"""Worker processes, their heartbeats, and what they leave behind."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import ItemState
from cronfan.store import activity, jobs, outcomes
from cronfan.store.activity import Calls
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.outcomes import Outcome
from cronfan.store.tables import items, workers
from cronfan.store.upgrades import FORMAT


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


def register(tx: Tx, worker: Worker) -> None:
    # An earlier try may have committed unheard.
    if lock(tx, worker.id) is None:
        tx.execute(workers.insert().values(vars(worker) | {"jobs": json.dumps(worker.jobs), "format": FORMAT}))


def beat(tx: Tx, worker_id: int) -> bool:
    """False if the worker was given up, and its items belong to others now."""
    update = workers.update().where(workers.c.id == worker_id).values(heartbeat_at=tx.now_sql)
    return bool(tx.execute(update).rowcount)


def everyone(tx: Tx) -> list[Worker]:
    return [_worker(row) for row in tx.execute(select(workers).order_by(workers.c.started_at, workers.c.id))]


def lock(tx: Tx, worker_id: int) -> Worker | None:
    """Waits for a claim or heartbeat of this worker that is under way."""
    row = tx.execute(select(workers).where(workers.c.id == worker_id).with_for_update()).first()
    return _worker(row) if row else None


def release(
    tx: Tx, worker: Worker, outcome_of: Callable[[int, int], Outcome], *, keep: Collection[tuple[int, int]] = ()
) -> int:
    """End the claims of a locked worker, oldest first, except those in `keep`. Claims go by item id and token."""
    c = items.c
    query = select(c.job, c.id, c.token).where(c.job.in_(worker.jobs), c.state == ItemState.RUNNING)
    by_job = defaultdict(list)
    for job, item_id, token in tx.execute(query.where(c.worker_id == worker.id).order_by(c.started_at, c.id)):
        if (item_id, token) not in keep:
            by_job[job].append(outcome_of(item_id, token))
    released, calls = 0, defaultdict[str, Calls](Calls)
    for job, its_outcomes in by_job.items():
        released += len(outcomes.record(tx, job, jobs.definition_or_default(tx, job), worker.name, its_outcomes))
        for outcome in its_outcomes:
            calls[job].observe(outcome.ending)
    activity.add(tx, calls)
    return released


def retire(tx: Tx, worker: Worker, outcome_of: Callable[[int, int], Outcome]) -> int:
    """Release everything that a locked worker holds, and forget it. It can claim nothing afterwards."""
    tx.evict(worker.id)
    released = release(tx, worker, outcome_of)
    tx.execute(workers.delete().where(workers.c.id == worker.id))
    return released


def _worker(row: Any) -> Worker:
    return from_row(Worker, row, jobs=json.loads(row.jobs))
