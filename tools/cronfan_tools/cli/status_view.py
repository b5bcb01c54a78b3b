"""`cronfan status` for people: a table, and each cause of problems with the command that helps."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType

from cronfan.admin.status import JobStatus, LimitUse, Status
from cronfan.model.incidents import Incident
from cronfan.model.problems import Kind
from cronfan_tools import terminal
from cronfan_tools.terminal import span, text
from cronfan_tools.wording import counted, listed

_STATES = {Kind.UNPLANNABLE: "broken", Kind.FAILED_RUN: "failed", Kind.DEAD_ITEMS: "failed"}


def render(status: Status) -> RenderableType:
    parts: list[RenderableType] = [*_services(status), ""]
    if not status.jobs:
        return Group(*parts, text("No jobs yet. Start a scheduler, or name your app with --app."))
    headers = ("Job", "State", "Queued", "Running", "Dead", "Oldest", "Succeeded", "Next")
    parts.append(terminal.table(headers, (_row(job, status) for job in status.jobs)))
    notes = [line for each in status.incidents if each.job is not None for line in _incident(each, status)]
    notes += [*map(_limit, status.limits), *(line for job in status.jobs for line in _notes(job))]
    return Group(*parts, *([""] if notes else []), *notes)


def _services(status: Status) -> Iterator[RenderableType]:
    if status.leader:
        yield text(f"Leader: {status.leader.name} (term {status.leader.term})")
    if workers := [worker for worker in status.workers if not worker.alone]:
        threads = counted(sum(worker.threads for worker in workers), "thread")
        processes = "1 process" if len(workers) == 1 else f"{len(workers)} processes"
        transports = " and ".join(sorted({worker.transport for worker in workers}))
        yield text(f"Workers: {processes}, {threads} (transport: {transports})")
    yield from (line for each in status.incidents if each.job is None for line in _incident(each, status))


def _row(job: JobStatus, status: Status) -> tuple[object, ...]:
    return (
        job.name,
        terminal.state(_state(job, status)),
        job.queued,
        job.running,
        text(f"{job.dead:,}", "red") if job.dead else 0,
        span(job.oldest_queued_seconds) if job.oldest_queued_seconds else None,
        f"{span(max(0, (status.now - job.last_success).total_seconds()))} ago" if job.last_success else None,
        f"in {span(max(0, (job.next_at - status.now).total_seconds()))}" if job.next_at and not job.paused else None,
    )


def _state(job: JobStatus, status: Status) -> str:
    if job.orphaned and not job.problems:
        return "orphaned"
    of_every_job = (problem for problem in status.problems if problem.kind is not Kind.REJECTED_INPUT)
    if gravest := next(iter(job.problems or of_every_job), None):
        return _STATES.get(gravest.kind, _words(gravest.kind))
    return "behind" if job.owed_periods else "waiting" if job.waiting else "ok"


def _limit(use: LimitUse) -> RenderableType:
    running = f"{use.running:,} of {use.concurrency:,} running" if use.concurrency else f"{use.running:,} running"
    rate = f", at most {round(use.rate, 4):,g} starts a second" if use.rate else ""
    return text(f"Limit {use.name} ({listed(use.jobs)}): {running}, {use.queued:,} queued{rate}.")


def _notes(job: JobStatus) -> Iterator[RenderableType]:
    if job.owed_periods:
        which = job.first_owed if job.owed_periods == 1 else f"{job.first_owed} to {job.last_owed}"
        yield text(f"{job.name}: {counted(job.owed_periods, 'period')} owed, {which}.", "yellow")
    if job.groups:
        largest = ", ".join(f"{each.group} ({each.parked:,})" for each in job.groups)
        yield text(f"{job.name}: the most items wait in {largest}.")
    periods_by_parents = defaultdict(list)
    for wait in job.waiting:
        periods_by_parents[" and ".join(wait["for"])].append(wait["period"])
    for parents, periods in periods_by_parents.items():
        yield text(f"{job.name}: waiting for {parents}, with {listed(periods)}.")


def _words(kind: Kind) -> str:
    return kind.replace("_", " ")


def _incident(incident: Incident, status: Status) -> Iterator[RenderableType]:
    problem = incident.problem
    heading = "No workers" if incident.job is None and problem.kind is Kind.NO_WORKER else incident.title
    age = f" (for {span(max(1, (status.now - incident.since).total_seconds()))})" if incident.since else ""
    yield text(f"{heading}{age}. {problem.message}", "yellow" if incident.on_purpose else "red")
    if incident.further_error:
        yield text(f"  Error: {incident.further_error}")
    if incident.holds_up:
        yield text(f"  Holds up: {', '.join(incident.holds_up)}")
    yield text(f"  Fix: {problem.fix}", "bold")
    for other in incident.details:
        fix = "" if other.problem.fix == problem.fix else f" Fix: {other.problem.fix}"
        yield text(f"    {other.title}. {other.problem.message}{fix}", "dim")
