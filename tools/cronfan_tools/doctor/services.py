"""The leader, the workers and the jobs, as the database knows them."""

from collections.abc import Iterator

from cronfan.admin.status import JobStatus, Status
from cronfan.settings import Settings
from cronfan_tools.doctor.finding import Finding
from cronfan_tools.wording import command, counted, listed

_SAME_BROKER = "Give every scheduler and worker the same CRONFAN_BROKER_URL and CRONFAN_NAMESPACE, or none a broker."


def check_services(settings: Settings, status: Status) -> Iterator[Finding]:
    if status.leader:
        yield Finding("leader", "ok", f"{status.leader.name} leads.")
    else:
        message = "No scheduler leads, so no run starts or finishes."
        yield Finding("leader", "problem", message, "Start `cronfan scheduler`. If one runs, read its log.")
    yield _workers(status)
    yield from _transports(settings, status)
    for job in status.jobs:
        yield from _job(job)


def _workers(status: Status) -> Finding:
    unserved = [job.name for job in status.jobs if not job.workers and (job.queued or not job.orphaned)]
    if not status.workers:
        return Finding("workers", "problem", "No worker is alive, so no item runs.", "Start `cronfan worker`.")
    if unserved:
        start = command("worker", "--jobs", ",".join(unserved))
        fix = f"Start {start}, or restart the workers on current code, with no --jobs that leaves it out."
        return Finding("workers", "problem", f"No worker takes {listed(unserved)}.", fix)
    return Finding("workers", "ok", f"Every job has a worker ({len(status.workers)} alive).")


def _transports(settings: Settings, status: Status) -> Iterator[Finding]:
    used = {worker.transport for worker in status.workers if not worker.alone}
    if len(used) > 1:
        yield Finding("transport", "problem", "Some workers use RabbitMQ, and some do not.", _SAME_BROKER)
    elif used and ("rabbitmq" in used) != bool(settings.broker_url):
        message = f"The workers' transport is {min(used)}, but CRONFAN_BROKER_URL is "
        message += "set here." if settings.broker_url else "not set here."
        yield Finding("transport", "warning", message, _SAME_BROKER)
    if status.leader is None:
        return
    # The leader's transport is not stored, so it is told from where idle jobs' items are stuck.
    patience = settings.lease_seconds
    idle = [job for job in status.jobs if job.workers and not job.paused and not job.running]
    stuck = [job for job in idle if (job.oldest_queued_seconds or 0) > patience]
    unsent = [job.name for job in stuck if (job.outbox_lag_seconds or 0) > patience]
    sent = [job.name for job in stuck if job.outbox_lag_seconds is None]
    if used == {"rabbitmq"} and unsent:
        message = (
            f"The workers wait on RabbitMQ, but items of {listed(unsent)} stay in the outbox. Unless a limit or other "
            "jobs hold them back, the leader has no broker, or cannot publish."
        )
        yield Finding("transport", "warning", message, _SAME_BROKER)
    if used == {"table"} and sent:
        message = f"Items of {listed(sent)} were published to a broker, but the workers read only the database."
        yield Finding("transport", "problem", message, _SAME_BROKER)


def _job(job: JobStatus) -> Iterator[Finding]:
    if job.error:
        yield Finding("jobs", "problem", f"{job.name} cannot be planned: {job.error}", "Restart a scheduler.")
    if job.overdue:
        yield Finding("jobs", "warning", f"{job.name} is overdue.", f"See why with {command('runs', job.name)}.")
    if job.paused:
        yield Finding("jobs", "warning", f"{job.name} is paused.", f"Run {command('resume', job.name)}.")
    if job.orphaned and (job.queued or job.workers):
        message = f"{job.name} is orphaned: the scheduler that started last does not have it."
        fix = f"Restart a scheduler on code that has the job, or run {command('cancel', job.name, '--all')}."
        yield Finding("jobs", "warning", message, fix)
    if job.dead:
        fix = f"Read {command('items', job.name, '--state', 'dead')}, then run {command('retry', job.name)}."
        yield Finding("jobs", "warning", f"{job.name} has {counted(job.dead, 'dead item')}.", fix)
