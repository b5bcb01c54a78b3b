"""One look at the whole database, in a number of statements that does not grow with the jobs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from cronfan.errors import ConfigError
from cronfan.hooks import is_hook
from cronfan.model.definition import Definition
from cronfan.model.facts import Backlog, Facts, Failures, Holding, JobFacts, Movement, OpenRuns, Process
from cronfan.model.problems import MOST_RUNS
from cronfan.store import (
    backlog,
    durations,
    evidence,
    groups,
    holds,
    inbox,
    jobs,
    leader,
    new_inputs,
    upgrades,
    workers,
)
from cronfan.store.counting import Cap
from cronfan.store.db.transaction import Tx
from cronfan.store.durations import Histogram
from cronfan.store.jobs import StoredJob
from cronfan.store.leader import Lease
from cronfan.store.workers import Worker


@dataclass(frozen=True)
class Survey:
    """`facts` lacks the owed periods, and errors in a schedule, which take a walk through each job's timetable."""

    now: datetime
    lease: Lease
    workers: list[Worker]
    stored: dict[str, StoredJob]
    histograms: dict[str, Histogram]
    facts: Facts


def survey(tx: Tx, coded: Mapping[str, Definition], lease_seconds: float, cap: Cap | None = None) -> Survey:
    """`lease_seconds` counts only while no worker says what the services' lease is."""
    now, lease = tx.now, leader.read(tx)
    living = [worker for worker in workers.everyone(tx) if not worker.silent(now)]
    lease_seconds = max((worker.lease_seconds for worker in living), default=lease_seconds)
    stored = {job.name: job for job in jobs.everything(tx)}
    backlogs, histograms = backlog.by_job(tx, cap), durations.read(tx)
    for name in coded.keys() - stored.keys():
        backlogs[name] = backlog.of_unknown_job(tx, name, cap)
    holdings = evidence.holdings(tx, [name for name, its in backlogs.items() if its.running])
    open_runs = evidence.open_runs(tx)
    failures = evidence.failures(tx, [name for name, its in backlogs.items() if its.has_failed_runs], MOST_RUNS)
    stale = defaultdict(list)
    for each in new_inputs.stale(tx):
        stale[each.job].append(each)
    definitions = {name: _definition(stored.get(name), coded.get(name)) for name in sorted({*coded, *stored})}
    active = {name for name, row in stored.items() if name in open_runs or _has_work(row, backlogs[name], now)}
    held, left_to_leader = holds.in_force(tx), evidence.left_to_leader(tx)
    parents = {parent for name in active for parent in definitions[name][0].parents}
    rivals = {name for name, (its, _) in definitions.items() if its.limit or its.priority}
    movements = evidence.movements(tx, sorted({*active, *parents, *rivals, *left_to_leader}))

    def facts_of(name: str, row: StoredJob | None) -> JobFacts:
        definition, figures = definitions[name][0], backlogs.get(name) or Backlog()
        intake_due_at, admission_due_at = left_to_leader.get(name, (None, None))
        return JobFacts(
            *definitions[name],
            in_code=name in coded,
            orphaned=row is None or row.orphaned,
            paused=bool(row and row.paused),
            awaits_upgrade=bool(row and row.awaits_upgrade),
            is_hook=is_hook(name),
            plan_due_at=row.next_at if row else None,
            usual_seconds=histograms[name].slower_seconds if name in histograms else 0,
            backlog=figures,
            movement=movements.get(name) or Movement(),
            open_runs=open_runs.get(name) or OpenRuns(),
            failures=failures.get(name) or Failures(),
            stale=stale.get(name, ()),
            hold=held.get(definition.scope(name)),
            blocked_groups=groups.blocked(tx, name, MOST_RUNS + 1) if definition.ordered and figures.dead else (),
            intake_due_at=intake_due_at,
            admission_due_at=admission_due_at,
        )

    facts = Facts(
        lease_seconds,
        (lease.name or "") if lease.held(now) else None,
        {name: facts_of(name, stored.get(name)) for name in definitions},
        [_process(worker, holdings.get(worker.id, [])) for worker in living],
        upgrades.old_processes(tx),
        lease.expires_at,
        inbox.summary(tx),
    )
    return Survey(now, lease, living, stored, histograms, facts)


def _has_work(row: StoredJob, figures: Backlog, now: datetime) -> bool:
    return bool(figures.queued or figures.running or figures.dead or row.paused or (row.next_at and row.next_at <= now))


def _definition(row: StoredJob | None, coded: Definition | None) -> tuple[Definition, str | None]:
    """What the leader plans from, or why it cannot. Until a scheduler has seen the job, it is what that will store."""
    if coded is not None and (row is None or row.orphaned):
        return coded, None
    assert row is not None
    try:
        return row.definition, None
    except ConfigError as error:
        return Definition(), str(error)


def _process(worker: Worker, holdings: list[Holding]) -> Process:
    uses_broker = worker.transport == "rabbitmq"
    return Process(worker.name, worker.jobs, worker.threads, worker.started_at, worker.alone, uses_broker, holdings)
