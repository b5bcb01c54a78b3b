"""One look at the whole database, in a number of statements that does not grow with the jobs."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from cronfan.engine import awaiting, fitting, waiting
from cronfan.errors import ConfigError
from cronfan.hooks import is_hook
from cronfan.model.caps import Cap
from cronfan.model.definition import Definition
from cronfan.model.facts import Backlog, Facts, Failures, Holding, JobFacts, Movement, OpenRuns, Process
from cronfan.model.problems import MOST_RUNS
from cronfan.model.stalls import SNOOZING
from cronfan.store.cluster import leases, workers
from cronfan.store.cluster.leases import Lease
from cronfan.store.cluster.workers import Worker
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import groups, holds
from cronfan.store.intake import inbox
from cronfan.store.items import query as items
from cronfan.store.items import stale_inputs
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.reports import backlog, call_durations, problem_facts
from cronfan.store.reports.call_durations import Histogram
from cronfan.store.runs import approvals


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
    now, lease = tx.now, leases.read(tx)
    living = [worker for worker in workers.everyone(tx) if not worker.silent(now)]
    lease_seconds = max((worker.lease_seconds for worker in living), default=lease_seconds)
    stored = {job.name: job for job in jobs.everything(tx)}
    backlogs, histograms = backlog.by_job(tx, cap), call_durations.read(tx)
    for name in coded.keys() - stored.keys():
        backlogs[name] = backlog.of_unknown_job(tx, name, cap)
    calling = [name for name, its in backlogs.items() if its.running]
    holdings, oldest_calls = problem_facts.holdings(tx, calling), problem_facts.oldest_calls(tx, calling)
    unfinished = [name for name, its in backlogs.items() if its.queued or its.running]
    snoozers = problem_facts.oldest_snoozers(tx, unfinished, now - SNOOZING)
    open_runs = problem_facts.open_runs(tx)
    failures = problem_facts.failures(tx, [name for name, its in backlogs.items() if its.has_failed_runs], MOST_RUNS)
    stale = defaultdict(list)
    for each in stale_inputs.stale(tx):
        stale[each.job].append(each)
    definitions = {name: _definition(stored.get(name), coded.get(name)) for name in sorted({*coded, *stored})}
    active = {name for name, row in stored.items() if name in open_runs or _has_work(row, backlogs[name], now)}
    awaited, waits = approvals.waiting(tx), waiting.of_all(tx, stored)
    longer = awaiting.waits(tx) if any(its.awaits for its, _ in definitions.values()) else {}
    mismatches = fitting.mismatches(
        tx, living, {name: row.revision for name, row in stored.items() if backlogs[name].queued}
    )
    held, left_to_leader = holds.in_force(tx), problem_facts.left_to_leader(tx)
    parents = {parent for name in active for parent in definitions[name][0].parents}
    rivals = {name for name, (its, _) in definitions.items() if its.limit or its.priority}
    movements = problem_facts.movements(tx, sorted({*active, *parents, *rivals, *left_to_leader}))

    def facts_of(name: str, row: StoredJob | None) -> JobFacts:
        definition, figures = definitions[name][0], backlogs.get(name) or Backlog()
        intake_due_at, admission_due_at = left_to_leader.get(name, (None, None))
        durations = histograms.get(name) or Histogram()
        return JobFacts(
            *definitions[name],
            in_code=name in coded,
            orphaned=row is None or row.orphaned,
            paused=bool(row and row.paused),
            is_hook=is_hook(name),
            plan_due_at=row.next_at if row else None,
            usual_seconds=durations.slower_seconds,
            longest_seconds=durations.longest,
            oldest_call=oldest_calls.get(name),
            oldest_snoozer=snoozers.get(name),
            backlog=figures,
            movement=movements.get(name) or Movement(),
            open_runs=open_runs.get(name) or OpenRuns(),
            failures=failures.get(name) or Failures(),
            stale=stale.get(name, ()),
            without_input=items.dead_without_input(tx, name, MOST_RUNS) if definition.each and figures.dead else (),
            mismatches=mismatches.get(name, ()),
            waits=[*longer.get(name, ()), *waits.get(name, ())],
            approvals=awaited.get(name, ()),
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
