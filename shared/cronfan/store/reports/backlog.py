"""Figures for every job at once, in a number of statements that does not grow with the jobs."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import func, select

from cronfan.model.caps import Cap
from cronfan.model.checkpoints import Kind
from cronfan.model.facts import Backlog
from cronfan.model.item_states import ItemState, Lane
from cronfan.model.run_states import RunState
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import Tx
from cronfan.store.items import outbox, waits
from cronfan.store.items.counting import figure, read_count
from cronfan.store.jobs.definitions import MAY_RUN
from cronfan.store.runs import result_reads
from cronfan.store.runs.query import SCAN_WAITS
from cronfan.store.schema import tables
from cronfan.store.schema.tables import NO_RUN, items, jobs, runs

_COUNTED = (ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD)


def by_job(tx: Tx, cap: Cap | None = None) -> dict[str, Backlog]:
    """Each figure is a subquery that enters an index at the job, so finished items cost nothing."""
    of_job = runs.c.job == jobs.c.name
    succeeded = select(runs.c.finished_at).where(of_job, runs.c.state == RunState.SUCCEEDED)
    newest_done = select(items.c.finished_at).where(*_of_job(ItemState.DONE), equals_in_order(items.c.run_id, NO_RUN))
    counts = [figure(func.count(), cap, *_of_job(state)) for state in _COUNTED]
    oldest_due_at = figure(func.min(items.c.due_at), cap, *_of_job(ItemState.QUEUED))
    probes = [
        succeeded.order_by(runs.c.finished_at.desc()).limit(1),
        newest_done.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1),
        select(runs.c.id).where(of_job, runs.c.state == RunState.FAILED).order_by(runs.c.finished_at).limit(1),
    ]
    query = select(jobs.c.name, *counts, oldest_due_at, outbox.head(Lane.WORK), *(p.scalar_subquery() for p in probes))
    backlogs = {}
    for name, *found, due_at, outbox_at, run_success, item_success, failed_run in tx.execute(query):
        queued, running, dead = (read_count(count, cap) for count in found)
        success = run_success or item_success
        backlogs[name] = Backlog(queued, running, dead, due_at, outbox_at, success, failed_run is not None)
    return backlogs


def of_unknown_job(tx: Tx, job: str, cap: Cap | None = None) -> Backlog:
    """A job that no scheduler or worker has seen can only have queued items."""
    where = items.c.job == job, items.c.state == ItemState.QUEUED
    query = select(*(figure(aggregate, cap, *where) for aggregate in (func.count(), func.min(items.c.due_at))))
    queued, due_at = tx.execute(query).one()
    return Backlog(read_count(queued, cap), oldest_due_at=due_at, oldest_outbox_at=due_at)


def has_due_items(tx: Tx, job_names: Collection[str], *, alone: bool) -> bool:
    due = select(items.c.id).where(*_of_job(ItemState.QUEUED), items.c.due_at <= tx.now_sql, items.c.alone == alone)
    first = due.where(outbox.NOT_STOPPED).order_by(items.c.run_id, items.c.id).limit(1).scalar_subquery()
    query = select(jobs.c.name).where(jobs.c.name.in_(list(job_names)), MAY_RUN, first.is_not(None))
    return tx.execute(query.limit(1)).first() is not None


def next_event(tx: Tx) -> datetime | None:
    """The first time after now at which a period, an item or a source's retry is due."""
    times = (
        jobs.c.next_at,
        tables.outbox.c.due_at,
        runs.c.scan_due_at,
        tables.group_checks.c.due_at,
        tables.schedules.c.next_at,
    )
    firsts = tx.execute(
        select(*(select(func.min(time)).where(time > tx.now).scalar_subquery() for time in times))
    ).one()
    return min(filter(None, firsts), default=None)


def retrying(tx: Tx, created_by: datetime) -> int:
    """How many items and sources have been tried and wait for another try. Later runs do not count.

    Nor does a wait for results: the run that it waits for counts, unless that in turn waits for an operator.
    Nor does a wait for a signal or for children.
    """
    readers = result_reads.WAITING.with_only_columns(tables.result_reads.c.reader_run_id)
    active = select(jobs.c.name).where(MAY_RUN)
    later = select(runs.c.id).where(runs.c.scheduled_at > created_by, runs.c.created_at > created_by)
    tried = select(items.c.id).where(items.c.state == ItemState.QUEUED, items.c.first_attempt_at.is_not(None))
    scans = select(runs.c.id).where(
        runs.c.state == RunState.FANNING_OUT,
        runs.c.parent_run_id.is_(None),
        ~SCAN_WAITS,
        runs.c.job.in_(active),
        runs.c.id.not_in(later),
        runs.c.id.not_in(readers),
    )
    tried = tried.where(items.c.job.in_(active), items.c.run_id.not_in(later), outbox.NOT_STOPPED)
    tried = tried.where(items.c.run_id.not_in(readers) | (items.c.attempts > 0))
    tried = tried.where(waits.subject(tx.now, Kind.WAIT_FOR, Kind.GATHER).is_(None))
    return sum(len(tx.execute(query).all()) for query in (tried, scans))


def dead_count(tx: Tx) -> int:
    return sum(tx.execute(select(figure(func.count(), None, *_of_job(ItemState.DEAD))).select_from(jobs)).scalars())


def _of_job(state: ItemState) -> tuple[Any, Any]:
    return items.c.job == jobs.c.name, items.c.state == state
