"""Figures for every job at once, in a number of statements that does not grow with the jobs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import func, select

from cronfan.states import ItemState, Lane, RunState
from cronfan.store import outbox, tables
from cronfan.store.runs import Phase
from cronfan.store.tables import items, jobs, runs
from cronfan.store.transaction import Tx


@dataclass(frozen=True)
class Backlog:
    queued: int = 0
    running: int = 0
    dead: int = 0
    oldest_due_at: datetime | None = None
    oldest_outbox_at: datetime | None = None
    last_success: datetime | None = None
    oldest_open_run_at: datetime | None = None
    oldest_failed_run_at: datetime | None = None


def by_job(tx: Tx) -> dict[str, Backlog]:
    """Each figure is a subquery that enters an index at the job, so finished items cost nothing."""
    of_job = runs.c.job == jobs.c.name
    succeeded = select(runs.c.finished_at).where(of_job, runs.c.state == RunState.SUCCEEDED)
    newest_done = _items(ItemState.DONE, items.c.finished_at).where(items.c.run_id.between(0, 0))
    # coalesce stops PostgreSQL from reading min() off the index by time, past every finished run.
    earliest = func.min(func.coalesce(runs.c.scheduled_at, runs.c.created_at))
    figures = [
        _items(ItemState.QUEUED, func.count()),
        _items(ItemState.RUNNING, func.count()),
        _items(ItemState.DEAD, func.count()),
        _items(ItemState.QUEUED, func.min(items.c.due_at)),
        succeeded.order_by(runs.c.finished_at.desc()).limit(1),
        newest_done.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1),
        select(earliest).where(of_job, runs.c.phase == Phase.OPEN),
        select(earliest).where(of_job, runs.c.state == RunState.FAILED),
    ]
    query = select(jobs.c.name, outbox.head(Lane.WORK), *(figure.scalar_subquery() for figure in figures))
    return {
        name: Backlog(queued, running, dead, due_at, outbox_at, run_success or item_success, open_at, failed_at)
        for name, outbox_at, queued, running, dead, due_at, run_success, item_success, open_at, failed_at in tx.execute(
            query
        )
    }


def of_unknown_job(tx: Tx, job: str) -> Backlog:
    """A job that no scheduler or worker has seen can only have queued items."""
    query = select(func.count(), func.min(items.c.due_at)).where(items.c.job == job, items.c.state == ItemState.QUEUED)
    queued, due_at = tx.execute(query).one()
    return Backlog(queued, oldest_due_at=due_at, oldest_outbox_at=due_at)


def next_event(tx: Tx) -> datetime | None:
    """The first time after now at which a period, an item or a source's retry is due."""
    times = (jobs.c.next_at, tables.outbox.c.due_at, runs.c.scan_due_at)
    firsts = tx.execute(
        select(*(select(func.min(time)).where(time > tx.now).scalar_subquery() for time in times))
    ).one()
    return min(filter(None, firsts), default=None)


def retrying(tx: Tx, created_by: datetime) -> int:
    """How many items and sources have been tried and wait for another try. Later runs do not count."""
    active = select(jobs.c.name).where(~jobs.c.paused)
    later = select(runs.c.id).where(runs.c.scheduled_at > created_by, runs.c.created_at > created_by)
    tried = select(items.c.id).where(items.c.state == ItemState.QUEUED, items.c.first_attempt_at.is_not(None))
    scans = select(runs.c.id).where(
        runs.c.state == RunState.FANNING_OUT, runs.c.job.in_(active), runs.c.id.not_in(later)
    )
    tried = tried.where(items.c.job.in_(active), items.c.run_id.not_in(later))
    return sum(len(tx.execute(query).all()) for query in (tried, scans))


def dead_count(tx: Tx) -> int:
    return sum(tx.execute(select(_items(ItemState.DEAD, func.count()).scalar_subquery()).select_from(jobs)).scalars())


def _items(state: ItemState, figure: Any) -> Any:
    return select(figure).select_from(items).where(items.c.job == jobs.c.name, items.c.state == state)
