"""`cronfan status` for people: a table, and a sentence for everything that needs attention."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from cronfan.admin.status import JobStatus, Status
from cronfan_tools import terminal
from cronfan_tools.terminal import span, text
from cronfan_tools.wording import command, counted


def render(status: Status) -> RenderableType:
    parts: list[RenderableType] = [*_services(status), ""]
    if not status.jobs:
        return Group(*parts, text("No jobs yet. Start a scheduler, or name your app with --app."))
    headers = ("Job", "State", "Queued", "Running", "Dead", "Oldest", "Succeeded", "Next")
    parts.append(terminal.table(headers, (_row(job, status) for job in status.jobs)))
    notes = [text(f"{job.name}: {note}", style) for job in status.jobs for note, style in _notes(job, status)]
    return Group(*parts, *([""] if notes else []), *notes)


def _services(status: Status) -> Iterator[RenderableType]:
    if status.leader:
        yield text(f"Leader: {status.leader.name} (term {status.leader.term})")
    else:
        yield text("No leader: no run starts or finishes. Start `cronfan scheduler`.", "red")
    if workers := [worker for worker in status.workers if not worker.alone]:
        threads = counted(sum(worker.threads for worker in workers), "thread")
        processes = "1 process" if len(workers) == 1 else f"{len(workers)} processes"
        transports = " and ".join(sorted({worker.transport for worker in workers}))
        yield text(f"Workers: {processes}, {threads} (transport: {transports})")
    else:
        yield text("No workers: no item runs. Start `cronfan worker`.", "red")


def _row(job: JobStatus, status: Status) -> tuple[object, ...]:
    return (
        job.name,
        terminal.state(_state(job)),
        job.queued,
        job.running,
        text(f"{job.dead:,}", "red") if job.dead else 0,
        span(job.oldest_queued_seconds) if job.oldest_queued_seconds else None,
        f"{span(max(0, (status.now - job.last_success).total_seconds()))} ago" if job.last_success else None,
        f"in {span(max(0, (job.next_at - status.now).total_seconds()))}" if job.next_at and not job.paused else None,
    )


def _state(job: JobStatus) -> str:
    conditions = {
        "broken": job.error,
        "overdue": job.overdue,
        "paused": job.paused,
        "orphaned": job.orphaned,
        "failed": job.dead,
        "no worker": not job.workers,
        "behind": job.owed_periods,
    }
    return next((name for name, holds in conditions.items() if holds), "ok")


def _notes(job: JobStatus, status: Status) -> Iterator[tuple[str, str]]:
    if job.error:
        yield f"cannot be planned: {job.error}", "red"
    if job.overdue:
        yield f"overdue; a period is unfinished {span(job.deadline_seconds or 0)} after its time.", "red"
    if job.owed_periods:
        which = job.first_owed if job.owed_periods == 1 else f"{job.first_owed} to {job.last_owed}"
        yield f"{counted(job.owed_periods, 'period')} owed, {which}.", "yellow"
    if job.paused:
        yield f"paused. Continue with {command('resume', job.name)}.", "yellow"
    if job.orphaned:
        yield "orphaned; the scheduler that started last does not have it in its code.", "yellow"
    if status.workers and not job.workers and (job.queued or not job.orphaned):
        yield "no worker takes this job. Check the workers' --jobs and their version of the code.", "red"
    if job.dead:
        yield f"{counted(job.dead, 'dead item')}. See {command('items', job.name, '--state', 'dead')}.", "red"
