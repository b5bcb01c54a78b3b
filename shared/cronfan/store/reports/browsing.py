"""Looking around, across jobs: what runs now, what comes next, and names by their beginning."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import select

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import group_items, heartbeats, items, jobs, past_workers, progress, schedules

# No index has the groups of finished items, so only this many of the newest are looked through.
_NEWEST_ITEMS = 5000
_LAST_CHARACTER = "\U0010ffff"


@dataclass(frozen=True)
class LastClaim:
    worker: str | None
    """None if no worker has had the item, or the process ended too long ago."""
    cancelling: bool
    stopping: bool
    killing: bool


@dataclass(frozen=True)
class Named:
    """A group or a run-time schedule."""

    job: str
    name: str
    next_at: datetime | None = None


def running_ids(tx: Tx, names: Collection[str], limit: int, offset: int) -> list[int]:
    """Oldest claim first. There are no more of them than the workers hold."""
    c = items.c
    query = select(c.id).where(c.job.in_(names), c.state == ItemState.RUNNING).order_by(c.started_at, c.id)
    return list(
        tx.execute(tx.dialect.using(query, items, "cronfan_items_by_state").limit(limit).offset(offset)).scalars()
    )


def last_claims(tx: Tx, ids: Collection[int]) -> dict[int, LastClaim]:
    c = items.c
    names = (
        select(table.c.name).where(table.c.id == c.worker_id).scalar_subquery() for table in (heartbeats, past_workers)
    )
    kill = select(progress.c.item_id).where(progress.c.item_id == c.id, progress.c.kill_token == c.token)
    query = select(c.id, *names, c.cancelling, c.stopping, kill.scalar_subquery()).where(tx.dialect.is_in(c.id, ids))
    return {
        item_id: LastClaim(living or past, cancelling, stopping, killing is not None)
        for item_id, living, past, cancelling, stopping, killing in (tx.execute(query) if ids else ())
    }


def keys_beginning(tx: Tx, start: str, limit: int) -> list[str]:
    """In order, without `start` itself. Each costs one step in the index per job, however many periods have it."""
    found = [start]
    while len(found) <= limit:
        later = items.c.key > found[-1], items.c.key < start + _LAST_CHARACTER
        first = select(items.c.key).where(items.c.job == jobs.c.name, *later).order_by(items.c.key).limit(1)
        firsts = tx.execute(select(first.scalar_subquery()).select_from(jobs)).scalars()
        if (key := min(filter(None, firsts), default=None)) is None:
            break
        found.append(key)
    return found[1:]


def groups_beginning(tx: Tx, start: str, limit: int) -> list[Named]:
    """Of the newest items, and for each job the first in which items wait their turn."""
    newest = select(items.c.job, items.c.item_group).order_by(items.c.id.desc()).limit(_NEWEST_ITEMS).subquery().c
    recent = select(*newest).where(*_begins(newest.item_group, start)).distinct().order_by(newest.item_group)
    c = group_items.c
    first = select(c.item_group).where(c.job == jobs.c.name, *_begins(c.item_group, start)).order_by(c.item_group)
    rows = [*tx.execute(recent.limit(limit)), *tx.execute(select(jobs.c.name, first.limit(1).scalar_subquery()))]
    return sorted({Named(job, name) for job, name in rows if name}, key=lambda each: (each.name, each.job))[:limit]


def schedules_beginning(tx: Tx, start: str, limit: int) -> list[Named]:
    c = schedules.c
    query = select(c.job, c.name, c.next_at).where(c.job.in_(select(jobs.c.name)), *_begins(c.name, start))
    return [Named(*row) for row in tx.execute(query.order_by(c.name, c.job).limit(limit))]


def schedules_due(tx: Tx, job: str, until: datetime, limit: int) -> list[Named]:
    c = schedules.c
    query = select(c.job, c.name, c.next_at).where(c.job == job, c.next_at <= until)
    return [Named(*row) for row in tx.execute(query.order_by(c.next_at, c.name).limit(limit))]


def _begins(column: Any, start: str) -> tuple[Any, Any]:
    return column >= start, column < start + _LAST_CHARACTER
