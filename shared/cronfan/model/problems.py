"""What is wrong. `status`, `doctor`, the dashboard, the metrics and the alerts all show the answer of `find`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from cronfan.model.facts import Facts, FailedRun, JobFacts, Process
from cronfan.model.stalls import Stalls
from cronfan.model.wording import command_line, counted, listed

MOST_RUNS = 20
"""Per job, this many failed runs, stale runs and blocked groups are listed singly. One more stands for the rest."""


class Kind(StrEnum):
    """The gravest first, which is the order in which a job's problems are listed."""

    NO_LEADER = "no_leader"
    UNPLANNABLE = "unplannable"
    OVERDUE = "overdue"
    FAILED_RUN = "failed_run"
    STALLED = "stalled"
    FAILING = "failing"
    HELD = "held"
    NO_WORKER = "no_worker"
    BLOCKED_GROUP = "blocked_group"
    DEAD_ITEMS = "dead_items"
    REJECTED_INPUT = "rejected_input"
    STALE = "stale"
    OLD_PROCESS = "old_process"
    ORPHANED = "orphaned"
    PAUSED = "paused"


ON_PURPOSE = frozenset({Kind.STALE, Kind.OLD_PROCESS, Kind.ORPHANED, Kind.PAUSED})
"""These follow from what an operator did, and are shown in a milder colour."""


@dataclass(frozen=True)
class Problem:
    kind: Kind
    period: str | None
    since: datetime | None
    message: str
    fix: str
    """The command to run next, quoted for a shell."""


@dataclass(frozen=True)
class Problems:
    system: list[Problem]
    """Those that concern every job."""
    jobs: dict[str, list[Problem]]


_ORDER = {kind: place for place, kind in enumerate(Kind)}


def find(facts: Facts, now: datetime) -> Problems:
    takers = defaultdict(list)
    for process in facts.processes:
        for name in process.jobs:
            takers[name].append(process)
    of_jobs = {name: _of_job(facts, name, takers[name], now) for name in facts.jobs}
    return Problems(
        list(_of_system(facts)),
        {name: sorted(found, key=lambda problem: _ORDER[problem.kind]) for name, found in of_jobs.items()},
    )


def _of_system(facts: Facts) -> Iterator[Problem]:
    if facts.leader is None:
        message = "No scheduler leads, so no run starts or finishes. Start one. If one runs, read its log."
        yield Problem(Kind.NO_LEADER, None, facts.lease_ended_at, message, command_line("scheduler"))
    if not _any_shared(facts.processes):
        yield Problem(Kind.NO_WORKER, None, None, "No worker is alive, so no item runs.", command_line("worker"))
    if rejected := facts.rejected_input:
        message = f"{counted(rejected.count, 'row')} of the inbox could not become items. The first: {rejected.reason}"
        yield Problem(Kind.REJECTED_INPUT, None, rejected.since, message, command_line("inbox"))


def _of_job(facts: Facts, name: str, processes: Sequence[Process], now: datetime) -> Iterator[Problem]:
    job = facts.jobs[name]
    if job.error:
        message = f"It cannot be planned: {job.error}"
        yield Problem(Kind.UNPLANNABLE, None, None, message, command_line("scheduler"))
    yield from _overdue(facts, name, now)
    yield from _failed_runs(facts, name)
    yield from _blocked_groups(name, job)
    yield from _dead_items(name, job)
    yield from _stale(name, job)
    yield from _unserved(facts, name, processes)
    if job.paused:
        message = "It is paused, so none of its runs or items starts."
        yield Problem(Kind.PAUSED, None, job.movement.switched_at, message, command_line("resume", name))
    elif job.awaits_upgrade or (job.intake_due_at and _any_old_worker(facts)):
        old = listed(facts.old_processes) or "a process that has just ended"
        message = f"It uses options that the previous release lacks, and waits until that is replaced on {old}."
        service = "scheduler" if facts.leader in facts.old_processes else "worker"
        yield Problem(Kind.OLD_PROCESS, None, None, message, command_line(service))
    elif job.hold:
        message = f"It is held through an outage, and goes on when a probe succeeds. The reason: {job.hold.reason}"
        yield Problem(Kind.HELD, None, job.hold.held_since, message, command_line("resume", name))
    else:
        for stall in Stalls(facts, name, processes, now):
            yield Problem(Kind(stall.kind), stall.period, stall.since, stall.message, stall.fix)


def _overdue(facts: Facts, name: str, now: datetime) -> Iterator[Problem]:
    """A follower is also late with every period that the jobs before it have yet to get through."""
    job = facts.jobs[name]
    if job.definition.deadline is None or job.error or (job.orphaned and not job.in_code):
        return
    unfinished: list[tuple[datetime, str | None, str]] = []
    for each in _with_ancestors(facts, name):
        its = facts.jobs[each]
        if its.first_owed:
            unfinished.append((its.first_owed[1], its.first_owed[0], each))
        if run := its.open_runs.oldest:
            unfinished.append((run.scheduled_at, run.period, each))
        if each != name and (failed_at := its.failures.oldest_scheduled_at):
            all_listed = its.failures.count == len(its.failures.newest)
            unfinished.append((failed_at, its.failures.newest[-1].period if all_listed else None, each))
    if not unfinished:
        return
    due_at, period, culprit = min(unfinished, key=lambda each: each[0])
    if (now - due_at).total_seconds() > job.definition.deadline:
        message = f"{f'The period {period}' if period else 'A period'} is unfinished past the deadline."
        message += "" if culprit == name else f" It waits for {culprit}."
        since = due_at + timedelta(seconds=job.definition.deadline)
        yield Problem(Kind.OVERDUE, period, since, message, command_line("runs", culprit))


def _with_ancestors(facts: Facts, name: str) -> list[str]:
    chain = [name]
    for follower in chain:
        chain += [each for each in facts.jobs[follower].definition.parents if each in facts.jobs and each not in chain]
    return chain


def _failed_runs(facts: Facts, name: str) -> Iterator[Problem]:
    failures = facts.jobs[name].failures
    for run in failures.newest:
        culprit = _first_to_fail(facts, name, run)
        if culprit != name:
            cause = f", because that of {culprit} did."
        elif run.error and not run.fed:
            cause = f" in its source: {run.error}"
        else:
            cause = f" with {counted(run.dead, 'dead item')}." if run.dead else f". {run.error or ''}".rstrip()
        fix = command_line("retry", culprit, "--period", run.period)
        yield Problem(Kind.FAILED_RUN, run.period, run.since, f"The run for {run.period} failed{cause}", fix)
    if (older := failures.count - len(failures.newest)) > 0:
        message = f"{counted(older, 'older run')} failed too."
        fix = command_line("retry", name, "--dry-run")
        yield Problem(Kind.FAILED_RUN, None, failures.oldest_scheduled_at, message, fix)


def _first_to_fail(facts: Facts, name: str, run: FailedRun) -> str:
    """A run that only lacks what its parent's did not give is repaired there."""
    for each in _with_ancestors(facts, name):
        failed = next((its for its in facts.jobs[each].failures.newest if its.period == run.period), None)
        if failed and (failed.dead or not failed.fed):
            return each
    return name


def _blocked_groups(name: str, job: JobFacts) -> Iterator[Problem]:
    for each in job.blocked_groups[:MOST_RUNS]:
        message = f"The group {each.group} waits behind its dead item {each.key}. Retry or cancel that item."
        yield Problem(Kind.BLOCKED_GROUP, None, each.since, message, command_line("retry", name, "--group", each.group))
    if more := job.blocked_groups[MOST_RUNS:]:
        message = "More groups wait behind dead items."
        yield Problem(Kind.BLOCKED_GROUP, None, more[0].since, message, command_line("items", name, "--state", "dead"))


def _dead_items(name: str, job: JobFacts) -> Iterator[Problem]:
    dead, failures = job.backlog.dead, job.failures
    if dead in (0, failures.dismissed_items):
        return
    if failures.dismissed:
        # A retry of the whole job would bring back what was dismissed.
        message = "It has dead items outside its dismissed runs. Retry them by --period or --id, or cancel them."
        yield Problem(Kind.DEAD_ITEMS, None, None, message, command_line("items", name, "--state", "dead"))
    else:
        message = f"It has {counted(dead, 'dead item')}. `{command_line('items', name, '--state', 'dead')}` says why."
        yield Problem(Kind.DEAD_ITEMS, None, job.movement.first_death_at, message, command_line("retry", name))


def _stale(name: str, job: JobFacts) -> Iterator[Problem]:
    newest_first = sorted(job.stale, key=lambda each: each.since, reverse=True)
    for each in newest_first[:MOST_RUNS]:
        period = () if each.period is None else ("--period", each.period)
        if each.items is None:
            message = f"What the run for {each.period} followed has changed since it ran."
            fix = command_line("redo", name, *period)
        else:
            of_run = "" if each.period is None else f" of {each.period}"
            message = f"{counted(each.items, 'item')}{of_run} ran with input that has changed since."
            fix = command_line("redo", name, *period, "--stale")
        message += f" `{command_line('dismiss', name, *period)}` accepts that."
        yield Problem(Kind.STALE, each.period, each.since, message, fix)
    if older := newest_first[MOST_RUNS:]:
        message = f"{counted(len(older), 'more run')} had input that has changed since."
        yield Problem(Kind.STALE, None, older[-1].since, message, command_line("runs", name, "--limit", "1000"))


def _unserved(facts: Facts, name: str, processes: Sequence[Process]) -> Iterator[Problem]:
    """A job that has left the code for good, with nothing left to do, is no problem."""
    job, served = facts.jobs[name], _any_shared(processes)
    wanted = not job.is_hook and (job.in_code or not job.orphaned)
    # Without any worker, the system's own problem says it for the idle jobs.
    if not served and (job.backlog.queued or (wanted and _any_shared(facts.processes))):
        message = "No worker takes it. Start one, or restart the workers on current code, with no --jobs that omits it."
        fix = command_line("worker") if job.is_hook else command_line("worker", "--jobs", name)
        yield Problem(Kind.NO_WORKER, None, None, message, fix)
    unfinished = job.backlog.queued or job.backlog.running or job.open_runs.count
    # Until a scheduler starts, every new job is an orphan.
    if job.orphaned and (facts.leader or not job.in_code) and (unfinished or wanted or (served and not job.is_hook)):
        message = (
            "The scheduler that started last does not have it in its code. Restart one on code that does. If the job "
            f"is gone for good, run `{command_line('cancel', name, '--all')}` and restart the workers."
        )
        yield Problem(Kind.ORPHANED, None, None, message, command_line("scheduler"))


def _any_shared(processes: Sequence[Process]) -> bool:
    return any(not process.isolated for process in processes)


def _any_old_worker(facts: Facts) -> bool:
    return any(process.name in facts.old_processes for process in facts.processes)
