"""The state of the whole system, read from the database alone, so that it is right while no scheduler runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import TypedDict

from cronfan.admin.catalog import Catalog
from cronfan.errors import ConfigError
from cronfan.hooks import is_hook
from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap, joined
from cronfan.model.schedules import Period
from cronfan.model.schedules.timetable import due_at
from cronfan.store import backlog, durations, jobs, leader, links, runs, waiting, workers
from cronfan.store.backlog import Backlog
from cronfan.store.counting import Cap
from cronfan.store.durations import Histogram
from cronfan.store.jobs import StoredJob
from cronfan.store.workers import Worker

Waiting = TypedDict("Waiting", {"period": str, "for": list[str]})


@dataclass(frozen=True)
class Leader:
    name: str
    term: int
    elected_at: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True)
class JobStatus:
    name: str
    paused: bool
    queued: int
    running: int
    dead: int
    oldest_queued_seconds: float | None
    """How long the oldest due item has been due."""
    duration_seconds: float | None
    """The mean time of a handler call."""
    last_success: datetime | None
    outbox_lag_seconds: float | None
    """How long the oldest outbox row has been due."""
    orphaned: bool
    workers: int
    """The living worker processes that take this job."""
    owed_periods: int = 0
    first_owed: str | None = None
    last_owed: str | None = None
    overdue: bool = False
    next_at: datetime | None = None
    schedule: str | None = None
    """In words."""
    timezone: str = "UTC"
    deadline_seconds: float | None = None
    error: str | None = None
    """Why the job cannot be planned."""
    waiting: list[Waiting] = field(default_factory=list)
    """With `after`: the periods that have no run yet, and the jobs that must succeed first."""


@dataclass(frozen=True)
class Status:
    leader: Leader | None
    workers: list[Worker]
    jobs: list[JobStatus]
    now: datetime


def status(catalog: Catalog, cap: Cap | None = None) -> Status:
    """The jobs behind hooks are listed only while they have dead items."""
    coded = catalog.definitions()
    with catalog.database.survey() as tx:
        now, lease = tx.now, leader.read(tx)
        living = [worker for worker in workers.everyone(tx) if not worker.silent(now)]
        stored = {job.name: job for job in jobs.everything(tx)}
        backlogs, histograms = backlog.by_job(tx, cap), durations.read(tx)
        for name in coded.keys() - stored.keys():
            backlogs[name] = backlog.of_unknown_job(tx, name, cap)
        waits = {
            name: waiting.of_job(tx, name) for name in {link.follower for link in links.everything(tx) if not link.each}
        }
    listed, unfinished_since, parents = [], {}, {}
    for name in sorted({*coded, *stored}):
        row, figures = stored.get(name), backlogs.get(name, Backlog())
        job = JobStatus(
            name=name,
            paused=bool(row and row.paused),
            queued=figures.queued,
            running=figures.running,
            dead=figures.dead,
            oldest_queued_seconds=_seconds_since(figures.oldest_due_at, now),
            duration_seconds=histograms.get(name, Histogram()).mean,
            last_success=figures.last_success,
            outbox_lag_seconds=_seconds_since(figures.oldest_outbox_at, now),
            orphaned=bool(row and row.orphaned) and name not in coded,
            workers=sum(name in worker.jobs and not worker.alone for worker in living),
            waiting=[{"period": wait.period.key, "for": wait.parents} for wait in waits.get(name, ())],
        )
        try:
            definition, cursor = _as_planned(row, coded.get(name), now)
            job, first_owed_at = _with_schedule(catalog, job, definition, None if job.orphaned else cursor, now)
            unfinished_since[name] = min(filter(None, [first_owed_at, figures.oldest_open_run_at]), default=now)
            parents[name] = definition.parents
        except ConfigError as error:
            job = replace(job, error=str(error))
        if figures.dead or not is_hook(name):
            listed.append(job)
    return Status(
        Leader(lease.name or "", lease.term, lease.elected_at, lease.expires_at) if lease.held(now) else None,
        living,
        [replace(job, overdue=_overdue(job, unfinished_since, parents, backlogs, now)) for job in listed],
        now,
    )


def owed_periods(catalog: Catalog, job: str, limit: int) -> list[Period]:
    """The oldest of the periods that are due and have no run yet."""
    return list(islice((period for gap in owed_gaps(catalog, job) for period in gap.periods()), limit))


def owed_gaps(catalog: Catalog, job: str) -> list[Gap]:
    coded = catalog.definitions().get(job)
    with catalog.database.read() as tx:
        row = jobs.get(tx, job)
        if coded is None and (row is None or row.orphaned):
            return []
        definition, cursor = _as_planned(row, coded, tx.now)
        return runs.owed(tx, job, cursor, definition.timetable) if cursor else []


def histograms(catalog: Catalog) -> dict[str, Histogram]:
    with catalog.database.read() as tx:
        return durations.read(tx)


def _as_planned(
    row: StoredJob | None, coded: Definition | None, now: datetime
) -> tuple[Definition, planning.Cursor | None]:
    """What the leader plans from. Until a scheduler has seen the job, that is what it is going to store."""
    if coded is not None and (row is None or row.orphaned):
        return coded, jobs.cursor_under(row, coded, now)
    assert row is not None
    return row.definition, row.cursor


def _with_schedule(
    catalog: Catalog, job: JobStatus, definition: Definition, cursor: planning.Cursor | None, now: datetime
) -> tuple[JobStatus, datetime | None]:
    timetable = definition.timetable
    words = timetable.describe() if timetable else _following(definition)
    job = replace(job, schedule=words, timezone=definition.timezone, deadline_seconds=definition.deadline)
    gap = planning.owed_until(cursor, timetable, now) if cursor else None
    if cursor is None or gap is None:
        return replace(job, next_at=planning.next_due(cursor, timetable)), None
    next_at = planning.next_due(cursor.moved_to(gap.last), timetable)
    with catalog.database.read() as tx:
        if (gap := joined(runs.owed(tx, job.name, cursor, timetable))) is None:
            return replace(job, next_at=next_at), None
    job = replace(job, next_at=next_at, owed_periods=gap.count, first_owed=gap.first.key, last_owed=gap.last.key)
    return job, due_at(gap.first)


def _following(definition: Definition) -> str | None:
    if definition.each:
        return f"For each item of {definition.each}"
    return f"After {' and '.join(definition.waits_for)}" if definition.waits_for else None


def _overdue(
    job: JobStatus,
    unfinished_since: Mapping[str, datetime],
    parents: Mapping[str, tuple[str, ...]],
    backlogs: Mapping[str, Backlog],
    now: datetime,
) -> bool:
    """A job with `after` is also late with every period that the jobs before it have yet to get through."""
    if job.deadline_seconds is None or job.orphaned:
        return False
    times, chain = [unfinished_since.get(job.name, now)], [job.name]
    for follower in chain:
        chain += [parent for parent in parents.get(follower, ()) if parent not in chain]
    for parent in chain[1:]:
        times += [unfinished_since.get(parent, now), backlogs.get(parent, Backlog()).oldest_failed_run_at or now]
    return min(times) + timedelta(seconds=job.deadline_seconds) < now


def _seconds_since(moment: datetime | None, now: datetime) -> float | None:
    return round((now - moment).total_seconds(), 3) if moment and moment <= now else None
