"""What is wrong. `status`, `doctor`, the dashboard, the metrics and the alerts all show the answer of `find`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from enum import StrEnum
from itertools import groupby

from cronfan.model.facts import Facts, FailedRun, JobFacts, Process
from cronfan.model.stalls import PATIENCE_LEASES, Stalls
from cronfan.model.wording import command_line, counted, listed

MOST_RUNS = 20
"""Per job, this many failed runs, stale runs and blocked groups are listed singly. One more stands for the rest."""
_CALENDAR_NOTICE = timedelta(days=30)


class Kind(StrEnum):
    """The gravest first, which is the order in which a job's problems are listed."""

    NO_LEADER = "no_leader"
    UNPLANNABLE = "unplannable"
    OVERDUE = "overdue"
    FAILED_RUN = "failed_run"
    STALLED = "stalled"
    FAILING = "failing"
    MISMATCH = "mismatch"
    NEEDS_APPROVAL = "needs_approval"
    HELD = "held"
    NO_WORKER = "no_worker"
    BLOCKED_GROUP = "blocked_group"
    DEAD_ITEMS = "dead_items"
    CALENDAR_ENDS = "calendar_ends"
    REJECTED_INPUT = "rejected_input"
    STALE = "stale"
    ORPHANED = "orphaned"
    PAUSED = "paused"


ON_PURPOSE = frozenset({Kind.NEEDS_APPROVAL, Kind.STALE, Kind.ORPHANED, Kind.PAUSED})
"""These follow from what an operator did or asked for, and are shown in a milder colour."""


@dataclass(frozen=True)
class Problem:
    kind: Kind
    period: str | None
    since: datetime | None
    message: str
    fix: str
    """The command to run next, quoted for a shell."""
    origin: str | None = None
    """The job in which its cause lies, if that is another."""


@dataclass(frozen=True)
class Problems:
    system: list[Problem]
    """Those that concern every job."""
    jobs: dict[str, list[Problem]]

    def without(self, kinds: Collection[Kind]) -> "Problems":
        def kept(found: list[Problem]) -> list[Problem]:
            return [problem for problem in found if problem.kind not in kinds]

        return Problems(kept(self.system), {name: kept(its) for name, its in self.jobs.items()})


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


def no_leader(since: datetime | None) -> Problem:
    message = "No scheduler leads, so no run starts or finishes. Start one. If one runs, read its log."
    return Problem(Kind.NO_LEADER, None, since, message, command_line("scheduler"))


def _of_system(facts: Facts) -> Iterator[Problem]:
    if facts.leader is None:
        yield no_leader(facts.lease_ended_at)
    if not _any_shared(facts.processes):
        yield Problem(Kind.NO_WORKER, None, None, "No worker is alive, so no item runs.", command_line("worker"))
    if rejected := facts.rejected_input:
        message = f"{counted(rejected.count, 'row')} of the inbox could not become "
        message += f"{'an item:' if rejected.count == 1 else 'items. The first:'} {rejected.reason}"
        yield Problem(Kind.REJECTED_INPUT, None, rejected.since, message, command_line("inbox"))


def _of_job(facts: Facts, name: str, processes: Sequence[Process], now: datetime) -> Iterator[Problem]:
    job = facts.jobs[name]
    if job.error:
        message = f"It cannot be planned: {job.error}"
        yield Problem(Kind.UNPLANNABLE, None, None, message, command_line("scheduler"))
    yield from _calendar_end(name, job, now)
    yield from _overdue(facts, name, now)
    yield from _failed_runs(facts, name)
    yield from _blocked_groups(name, job)
    yield from _dead_items(name, job)
    yield from _stale(facts, name)
    yield from _dead_ends(facts, name, now)
    yield from _approvals(name, job)
    yield from _mismatches(name, job)
    yield from _without_input(name, job)
    yield from _unserved(facts, name, processes, now)
    if job.paused:
        message = "It is paused, so none of its runs or items starts."
        yield Problem(Kind.PAUSED, None, job.movement.switched_at, message, command_line("resume", name))
    elif job.hold:
        message = f"It is held through an outage, and goes on when a probe succeeds. The reason: {job.hold.reason}"
        scope = job.definition.scope(name)
        first = next(each for each, its in facts.jobs.items() if _is_held(its) and its.definition.scope(each) == scope)
        fix = command_line("resume", name)
        yield Problem(Kind.HELD, None, job.hold.held_since, message, fix, _unless(first, name))
    for stall in Stalls(facts, name, processes, now):
        yield Problem(Kind(stall.kind), stall.period, stall.since, stall.message, stall.fix)


def _is_held(job: JobFacts) -> bool:
    return job.hold is not None and not job.paused


def _unless(culprit: str, name: str) -> str | None:
    return None if culprit == name else culprit


def _calendar_end(name: str, job: JobFacts, now: datetime) -> Iterator[Problem]:
    timetable = None if job.orphaned else job.definition.timetable
    if timetable is None or timetable.calendar is None or (last_day := timetable.calendar.known_until) is None:
        return
    if now >= (since := datetime.combine(last_day, time(), UTC) - _CALENDAR_NOTICE):
        message = (
            f"Its calendar has no holidays after {last_day.year}, and then goes by its weekend alone. Add those of the "
            "coming years, and restart a scheduler."
        )
        yield Problem(Kind.CALENDAR_ENDS, None, since, message, command_line("next", name))


def _overdue(facts: Facts, name: str, now: datetime) -> Iterator[Problem]:
    """A follower is also late with every period that the jobs before it have yet to get through."""
    job = facts.jobs[name]
    if job.definition.deadline is None or job.error or (job.orphaned and not job.in_code):
        return
    unfinished: list[tuple[datetime, str | None, str]] = []
    for each in facts.with_ancestors(name):
        its = facts.jobs[each]
        if its.first_owed:
            unfinished.append((its.first_owed[1], its.first_owed[0], each))
        if run := its.open_runs.oldest:
            unfinished.append((run.scheduled_at, run.period, each))
        if each != name and (failed_at := its.failures.oldest_scheduled_at):
            all_listed = its.failures.count == len(its.failures.newest)
            holding = [run.period for run in its.failures.newest if not run.tolerated]
            unfinished.append((failed_at, holding[-1] if all_listed else None, each))
        if its.definition.awaits:
            unfinished += [(wait.period.scheduled_at, wait.period.key, wait.parents[0]) for wait in its.waits[:1]]
    if not unfinished:
        return
    due_at, period, culprit = min(unfinished, key=lambda each: each[0])
    if (now - due_at).total_seconds() > job.definition.deadline:
        message = f"{f'The period {period}' if period else 'A period'} is unfinished past the deadline."
        message += "" if culprit == name else f" It waits for {culprit}."
        since = due_at + timedelta(seconds=job.definition.deadline)
        yield Problem(Kind.OVERDUE, period, since, message, command_line("runs", culprit), _unless(culprit, name))


def _failed_runs(facts: Facts, name: str) -> Iterator[Problem]:
    failures, culprit = facts.jobs[name].failures, name
    for run in failures.newest:
        culprit = _first_to_fail(facts, name, run)
        if culprit != name:
            cause = f", because {culprit} failed for that period."
        elif run.error and not run.fed:
            cause = f" in its source: {run.error}"
        else:
            cause = f" with {counted(run.dead, 'dead item')}." if run.dead else f". {run.error or ''}".rstrip()
        fix = command_line("retry", culprit, "--period", run.period)
        message = f"The run for {run.period} failed{cause}"
        if run.tolerated and run.dead:
            message += " `tolerate` allows that many, so its followers go on."
        yield Problem(Kind.FAILED_RUN, run.period, run.since, message, fix, _unless(culprit, name))
    if (older := failures.count - len(failures.newest)) > 0:
        message = f"{counted(older, 'older run')} failed too."
        fix = command_line("retry", name, "--dry-run")
        yield Problem(Kind.FAILED_RUN, None, failures.oldest_scheduled_at, message, fix, _unless(culprit, name))


def _first_to_fail(facts: Facts, name: str, run: FailedRun) -> str:
    """A run that only lacks what its parent's did not give is repaired there."""
    for each in facts.with_ancestors(name):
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
    elif job.orphaned and job.without_input:
        message = f"It has left the code with {counted(dead, 'dead item')}, and some have no payload to retry with."
        yield Problem(Kind.DEAD_ITEMS, None, None, message, command_line("cancel", name, "--state", "dead"))
    else:
        message = f"It has {counted(dead, 'dead item')}. `{command_line('items', name, '--state', 'dead')}` says why."
        yield Problem(Kind.DEAD_ITEMS, None, job.movement.first_death_at, message, command_line("retry", name))


def _dead_ends(facts: Facts, name: str, now: datetime) -> Iterator[Problem]:
    job = facts.jobs[name]
    ends = [] if job.orphaned else [(wait, wait.dead_end) for wait in job.waits if wait.dead_end]
    for wait, end in ends[:MOST_RUNS]:
        if (now - end.since).total_seconds() <= PATIENCE_LEASES * facts.lease_seconds:
            continue
        key, period = wait.period.key, ("--period", wait.period.key)
        give_up = command_line("dismiss", name, *period)
        match end.why:
            case "not_run":
                cause = f"{end.job} will get no run for it by itself. `{give_up}` skips the period instead."
                fix = command_line("run", end.job, *period)
            case "no_such_period":
                cause, fix = f"{end.job} can have no run for it.", give_up
            case "cancelled":
                accept = command_line("dismiss", end.job, *period)
                cause = f"the run of {end.job} was cancelled. `{accept}` hands out its results as they are."
                fix = command_line("retry", end.job, *period, "--state", "cancelled")
            case "circle":
                cause = f"the run of {end.job} in turn waits for this one. Let only one of them read the other."
                fix = command_line("cancel", name, *period)
        yield Problem(Kind.STALLED, key, end.since, f"For {key} it waits for {listed(wait.parents)}, but {cause}", fix)


def _stale(facts: Facts, name: str) -> Iterator[Problem]:
    job = facts.jobs[name]
    if not (newest_first := sorted(job.stale, key=lambda each: each.since, reverse=True)):
        return
    # `redo` insists on a choice, and this one leaves each follower to be decided as a stale problem of its own.
    followers = ["--followers", "none"] * any(other.definition.each == name for other in facts.jobs.values())
    for each in newest_first[:MOST_RUNS]:
        period = () if each.period is None else ("--period", each.period)
        if each.items is None:
            message = f"What the run for {each.period} followed or read has changed since it ran."
            fix = command_line("redo", name, *period, *followers, *["--refresh"] * job.definition.has_source)
        else:
            of_run = "" if each.period is None else f" of {each.period}"
            message = f"{counted(each.items, 'item')}{of_run} ran with input that has changed since."
            fix = command_line("redo", name, *period, *followers, "--stale")
        accept = command_line("dismiss", name, *period)
        if each.pruned or job.definition.ordered:
            why = "the run has been pruned" if each.pruned else "the job is ordered"
            message, fix = f"{message} Nothing can be redone, since {why}: put it right by hand.", accept
        elif each.cancelled and job.definition.has_source:
            message += f" It was cancelled, so `{fix}` needs a retry with --state cancelled first."
            fix = accept
        elif each.has_children:
            message += f" `{fix}` would run all of their children again, under new idempotency keys."
            fix = accept
        else:
            message += f" `{accept}` accepts that."
        yield Problem(Kind.STALE, each.period, each.since, message, fix)
    if older := newest_first[MOST_RUNS:]:
        message = f"{counted(len(older), 'more run')} had input that has changed since."
        yield Problem(Kind.STALE, None, older[-1].since, message, command_line("runs", name, "--limit", "1000"))


def _mismatches(name: str, job: JobFacts) -> Iterator[Problem]:
    for each in job.mismatches[:MOST_RUNS]:
        period = () if each.period is None else ("--period", each.period)
        if each.items is None:
            behind = "scheduler" if each.workers_are_ahead else "worker"
            message = (
                "The workers' code links it to other jobs otherwise than the scheduler that started last, so they "
                f"leave its items alone. Finish the deploy: start a {behind} on the same code."
            )
            yield Problem(Kind.MISMATCH, None, each.since, message, command_line(behind))
            continue
        message = (
            f"No worker fits {counted(each.items, 'item')}{f' of {each.period}' if each.period else ''}: "
            f"{each.reason}. Deploy code that fits, or run them as they are with "
            f"`{command_line('approve', name, *period)}`."
        )
        can_refresh = job.definition.each or (job.definition.has_source and each.period)
        if each.items_are_ahead:
            fix = command_line("worker")
        elif can_refresh:
            fix = command_line("retry", name, *period, "--refresh")
        else:
            fix = command_line("items", name, *period, "--state", "queued")
            message += f" `{command_line('cancel', name, *period, '--state', 'queued')}` drops all that is queued."
        yield Problem(Kind.MISMATCH, each.period, each.since, message, fix)


def _without_input(name: str, job: JobFacts) -> Iterator[Problem]:
    parent = job.definition.each or ""
    for period, group in groupby(() if job.orphaned else job.without_input, lambda each: each[0]):
        _, keys, times = zip(*group, strict=True)
        words = [*(() if period is None else ("--period", period)), *(word for key in keys for word in ("--key", key))]
        message = (
            f"Some items are dead, and no retry helps: earlier code did their items of {parent}, and stored nothing "
            f"that this code takes. The fix runs {parent} for them once more, under new idempotency keys. If that must "
            f"not be, `{command_line('cancel', name, *words)}` drops them."
        )
        fix = command_line("redo", parent, *words, "--followers", name, "--no-refresh")
        yield Problem(Kind.MISMATCH, period, min(times), message, fix)


def _approvals(name: str, job: JobFacts) -> Iterator[Problem]:
    for each in job.approvals[:MOST_RUNS]:
        # For items, `cancel` would also stop the rest of a run that is open.
        decline = command_line("cancel" if each.whole_run else "dismiss", name, "--period", each.period)
        message = f"{each.reason} Approve that, or decline it with `{decline}`."
        if each.subject in ("canary", "stop"):
            review = command_line("approve", name, "--period", each.period, "--dry-run")
            message = f"{each.reason} `{review}` shows what has run. Approve the rest, or decline it with `{decline}`."
        fix = command_line("approve", name, "--period", each.period)
        if each.subject == "periods":
            message = f"{each.reason} It starts once that is mended, or without those periods after `{fix}`."
            fix = next((wait.fix for wait in job.waits if wait.period.key == each.period and wait.fix), fix)
        yield Problem(Kind.NEEDS_APPROVAL, each.period, each.since, message, fix)
    if more := job.approvals[MOST_RUNS:]:
        message = f"Approval is needed for {counted(len(more), 'more period')}."
        yield Problem(Kind.NEEDS_APPROVAL, None, more[0].since, message, command_line("approve", name))


def _unserved(facts: Facts, name: str, processes: Sequence[Process], now: datetime) -> Iterator[Problem]:
    """A job that has left the code for good, with nothing left to do and no period owed, is no problem."""
    job, served = facts.jobs[name], _any_shared(processes)
    wanted = not job.is_hook and (job.in_code or not job.orphaned)
    # Without any worker, the system's own problem says it for the idle jobs.
    if not served and (job.backlog.queued or (wanted and _any_shared(facts.processes))):
        message = "No worker takes it. Start one, or restart the workers on current code, with no --jobs that omits it."
        fix = command_line("worker") if job.is_hook else command_line("worker", "--jobs", name)
        yield Problem(Kind.NO_WORKER, None, None, message, fix)
    unfinished = job.backlog.queued or job.backlog.running or job.open_runs.count
    # Until a scheduler starts, every new job is an orphan.
    if not job.orphaned or (job.in_code and not facts.leader):
        return
    if unfinished or wanted or (served and not job.is_hook):
        message = (
            "The scheduler that started last does not have it in its code. Restart one on code that does. If the job "
            f"is gone for good, run `{command_line('cancel', name, '--all')}` and restart the workers."
        )
        yield Problem(Kind.ORPHANED, None, None, message, command_line("scheduler"))
    elif job.definition.catch_up == "all" and job.plan_due_at and job.plan_due_at <= now:
        message = (
            f'It has left the code, and missed a period. If it was renamed, give the new job was="{name}" and deploy '
            "again, which runs that period. If it is gone for good, dismiss this."
        )
        yield Problem(Kind.ORPHANED, None, job.plan_due_at, message, command_line("dismiss", name))


def _any_shared(processes: Sequence[Process]) -> bool:
    return any(not process.isolated for process in processes)
