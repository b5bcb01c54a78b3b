"""The state of the whole system, read from the database alone, so that it is right while no scheduler runs."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice

from typing_extensions import TypedDict

from cronfan.admin.catalog import Catalog, by_any_name
from cronfan.admin.survey import Survey, survey
from cronfan.engine import defining, scheduling, tiling
from cronfan.errors import ConfigError
from cronfan.hooks import is_hook
from cronfan.model import incidents, planning, problems
from cronfan.model.caps import Cap
from cronfan.model.definition import Definition
from cronfan.model.gaps import UNSCHEDULED, Gap, joined
from cronfan.model.incidents import Incident
from cronfan.model.names import Names
from cronfan.model.outages import Provider
from cronfan.model.problems import Kind, Problem
from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.timetable import due_at
from cronfan.store.cluster.workers import Worker
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import groups, holds
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.reports import call_durations, throughput
from cronfan.store.reports.call_durations import Histogram
from cronfan.store.reports.throughput import Tally

Waiting = TypedDict("Waiting", {"period": str, "for": list[str]})


@dataclass(frozen=True)
class Leader:
    name: str
    term: int
    elected_at: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True)
class GroupBacklog:
    group: str
    parked: int


@dataclass(frozen=True)
class LimitUse:
    name: str
    rate: float | None
    """In starts per second."""
    concurrency: int | None
    jobs: list[str]
    running: int
    queued: int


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
    """The periods that wait with `after` or for results, and the jobs that must succeed first."""
    problems: list[Problem] = field(default_factory=list)
    groups: list[GroupBacklog] = field(default_factory=list)
    """With `per_group`: those in which the most items wait."""


@dataclass(frozen=True)
class Status:
    leader: Leader | None
    workers: list[Worker]
    jobs: list[JobStatus]
    now: datetime
    problems: list[Problem] = field(default_factory=list)
    """Those that concern every job. Each job lists its own."""
    limits: list[LimitUse] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    """All problems once more, grouped by their cause."""


@by_any_name
def status(
    catalog: Catalog, cap: Cap | None = None, *, most_groups: int = 0, ignoring: Collection[Kind] = ()
) -> Status:
    """The jobs behind hooks are listed only while they have problems. Finding the largest groups counts them all."""
    coded, database, names = catalog.definitions(), catalog.database, catalog._names
    with database.survey() as tx:
        seen = survey(tx, coded, database.settings.lease_seconds, cap)
        takers = Counter(name for worker in seen.workers if not worker.alone for name in worker.jobs)
        listed, facts = [], {}
        for name, its in seen.facts.jobs.items():
            job = _with_figures(seen, name, takers[name])
            job, gap = _with_schedule(tx, job, seen.stored.get(name), coded.get(name))
            facts[name] = replace(its, error=job.error, first_owed=(gap.first.key, due_at(gap.first)) if gap else None)
            if most_groups and its.definition.per_group and job.queued:
                job = replace(job, groups=[GroupBacklog(*each) for each in groups.largest(tx, name, most_groups)])
            listed.append(_as_shown(job, its.definition, names) if names.aliases else job)
    shown, lease = names.to_shown(replace(seen.facts, jobs=facts)), seen.lease
    found = problems.find(shown, seen.now).without(ignoring)
    listed.sort(key=lambda job: job.name)
    return Status(
        Leader(lease.name or "", lease.term, lease.elected_at, lease.expires_at) if lease.held(seen.now) else None,
        seen.workers,
        [_with_problems(job, found.jobs[job.name]) for job in listed if found.jobs[job.name] or not is_hook(job.name)],
        seen.now,
        found.system,
        _limits(seen),
        incidents.group(shown, found),
    )


@by_any_name
def owed_periods(catalog: Catalog, job: str, limit: int) -> list[Period]:
    """The oldest of the periods that are due and have no run yet."""
    return list(islice((period for gap in owed_gaps(catalog, job) for period in gap.periods()), limit))


@by_any_name
def owed_gaps(catalog: Catalog, job: str) -> list[Gap]:
    coded = catalog.definitions().get(job)
    with catalog.database.read() as tx:
        row = jobs.get(tx, job)
        if coded is None and (row is None or row.orphaned):
            return []
        definition, cursor = _as_planned(tx, row, coded)
        return tiling.owed(tx, job, cursor, definition.timetable) if cursor else []


@by_any_name
def to_be_skipped(catalog: Catalog, job: str) -> list[Gap]:
    """The owed periods that the job's `catch_up` options give up when it is next planned."""
    with catalog.database.read() as tx:
        if (row := jobs.get(tx, job)) is None:
            return []
        own = planning.plan(row.definition, row.cursor, tx.now).skips if row.cursor else []
        return [gap for gap, reason in own if reason != UNSCHEDULED] + scheduling.to_be_skipped(tx, job, row.definition)


@by_any_name
def largest_groups(catalog: Catalog, job: str, limit: int, cap: Cap | None = None) -> list[GroupBacklog]:
    with catalog.database.survey() as tx:
        return [GroupBacklog(*each) for each in groups.largest(tx, job, limit, cap)]


@by_any_name
def holds_in_force(catalog: Catalog) -> dict[str, Provider]:
    """By `Definition.scope`."""
    with catalog.database.read() as tx:
        found = holds.in_force(tx)
    scopes = {Definition().scope(job): Definition().scope(catalog._names.shown(job)) for job in catalog._names.renamed}
    return {scopes.get(scope, scope): hold for scope, hold in found.items()}


@by_any_name
def last_day(catalog: Catalog, job: str) -> dict[int, Tally]:
    with catalog.database.read() as tx:
        return throughput.last_day(tx, job)


@by_any_name
def histograms(catalog: Catalog) -> dict[str, Histogram]:
    with catalog.database.read() as tx:
        return call_durations.read(tx)


def _limits(seen: Survey) -> list[LimitUse]:
    sharing = defaultdict(list)
    for name, job in seen.facts.jobs.items():
        if job.definition.limit and (job.in_code or not job.orphaned):
            sharing[job.definition.limit].append(name)
    uses = []
    for limit, names in sharing.items():
        backlogs = [seen.facts.jobs[name].backlog for name in names]
        running, queued = sum(each.running for each in backlogs), sum(each.queued for each in backlogs)
        uses.append(LimitUse(limit.name, limit.rate, limit.concurrency, names, running, queued))
    return uses


def _as_planned(tx: Tx, row: StoredJob | None, coded: Definition | None) -> tuple[Definition, planning.Cursor | None]:
    """What the leader plans from. Until a scheduler has seen the job, that is what it is going to store."""
    if coded is not None and (row is None or row.orphaned):
        return coded, defining.cursor_under(tx, row, coded)
    assert row is not None
    return row.definition, row.cursor


def _with_figures(seen: Survey, name: str, workers: int) -> JobStatus:
    facts, histogram = seen.facts.jobs[name], seen.histograms.get(name)
    figures = facts.backlog
    return JobStatus(
        name=name,
        paused=facts.paused,
        queued=figures.queued,
        running=figures.running,
        dead=figures.dead,
        oldest_queued_seconds=_seconds_since(figures.oldest_due_at, seen.now),
        duration_seconds=histogram.mean if histogram else None,
        last_success=figures.last_success,
        outbox_lag_seconds=_seconds_since(figures.oldest_outbox_at, seen.now),
        orphaned=facts.orphaned and not facts.in_code,
        workers=workers,
        waiting=[{"period": wait.period.key, "for": wait.parents} for wait in facts.waits],
    )


def _with_schedule(
    tx: Tx, job: JobStatus, row: StoredJob | None, coded: Definition | None
) -> tuple[JobStatus, Gap | None]:
    """Also returns the periods that the job owes."""
    try:
        definition, cursor = _as_planned(tx, row, coded)
        words = definition.timetable.describe() if definition.timetable else _following(definition)
        next_at, gap = row.next_at if row and not row.orphaned and cursor else None, None
        if next_at is None or next_at <= tx.now:
            next_at, gap = _next_and_owed(tx, job.name, None if job.orphaned else cursor, definition.timetable)
    except ConfigError as error:
        return replace(job, error=str(error)), None
    job = replace(
        job, schedule=words, timezone=definition.timezone, deadline_seconds=definition.deadline, next_at=next_at
    )
    if gap is None:
        return job, None
    return replace(job, owed_periods=gap.count, first_owed=gap.first.key, last_owed=gap.last.key), gap


def _next_and_owed(
    tx: Tx, job: str, cursor: planning.Cursor | None, timetable: Timetable | None
) -> tuple[datetime | None, Gap | None]:
    next_at = planning.next_due(cursor, timetable)
    if cursor is None or next_at is None or next_at > tx.now:
        return next_at, None
    _, caught_up = planning.pass_over(cursor, timetable, tx.now, "owed")
    return planning.next_due(caught_up, timetable), joined(tiling.owed(tx, job, cursor, timetable))


def _as_shown(job: JobStatus, definition: Definition, names: Names) -> JobStatus:
    waits = [Waiting({"period": each["period"], "for": names.to_shown(each["for"], "jobs")}) for each in job.waiting]
    schedule = _following(names.to_shown(definition)) or job.schedule
    if schedule and definition.awaits:
        schedule += f", after {' and '.join(names.to_shown(definition).awaits)}"
    return replace(job, name=names.shown(job.name), schedule=schedule, waiting=waits)


def _with_problems(job: JobStatus, found: list[Problem]) -> JobStatus:
    return replace(job, problems=found, overdue=any(problem.kind is Kind.OVERDUE for problem in found))


def _following(definition: Definition) -> str | None:
    if definition.each:
        return f"For each item of {definition.each}"
    return f"After {' and '.join(definition.after)}" if definition.after else None


def _seconds_since(moment: datetime | None, now: datetime) -> float | None:
    return round((now - moment).total_seconds(), 3) if moment and moment <= now else None
