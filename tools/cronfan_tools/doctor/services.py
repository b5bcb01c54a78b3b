"""The leader, the workers and the jobs, as the database knows them."""

from collections.abc import Iterator

from cronfan.admin.status import Status
from cronfan.model.problems import Kind, Problem
from cronfan.settings import Settings
from cronfan_tools.doctor.finding import Finding
from cronfan_tools.wording import listed

_SAME_BROKER = "Give every scheduler and worker the same CRONFAN_BROKER_URL and CRONFAN_NAMESPACE, or none a broker."
# Doctor exits 1 for a set-up that cannot work. What has gone wrong within a working one is a warning.
_OF_THE_SET_UP = {Kind.NO_LEADER: "leader", Kind.NO_WORKER: "workers", Kind.UNPLANNABLE: "jobs"}


def check_services(settings: Settings, status: Status) -> Iterator[Finding]:
    findings = [_finding(problem) for problem in status.problems]
    findings += [_finding(problem, job.name) for job in status.jobs for problem in job.problems]
    if status.leader:
        yield Finding("leader", "ok", f"{status.leader.name} leads.")
    if not any(finding.check == "workers" for finding in findings):
        yield Finding("workers", "ok", f"Every job has a worker ({len(status.workers)} alive).")
    yield from findings
    yield from _transports(settings, status)


def _finding(problem: Problem, job: str | None = None) -> Finding:
    message = f"{job}: {problem.kind.replace('_', ' ')}. {problem.message}" if job else problem.message
    check, fix = _OF_THE_SET_UP.get(problem.kind), f"Run `{problem.fix}`."
    return Finding(check or "jobs", "problem" if check else "warning", message, fix, problem.kind)


def _transports(settings: Settings, status: Status) -> Iterator[Finding]:
    used = {worker.transport for worker in status.workers if not worker.alone}
    if len(used) > 1:
        yield Finding("transport", "problem", "Some workers use RabbitMQ, and some do not.", _SAME_BROKER)
    elif used and ("rabbitmq" in used) != bool(settings.broker_url):
        message = f"The workers' transport is {min(used)}, but CRONFAN_BROKER_URL is "
        message += "set here." if settings.broker_url else "not set here."
        yield Finding("transport", "warning", message, _SAME_BROKER)
    if status.leader is None or used != {"table"}:
        return
    # The leader's transport is not stored, so it is told from due items that have left the outbox.
    idle = [job for job in status.jobs if job.workers and not job.paused and not job.running]
    stuck = [job for job in idle if (job.oldest_queued_seconds or 0) > settings.lease_seconds]
    if sent := [job.name for job in stuck if job.outbox_lag_seconds is None]:
        message = f"Items of {listed(sent)} were published to a broker, but the workers read only the database."
        yield Finding("transport", "problem", message, _SAME_BROKER)
