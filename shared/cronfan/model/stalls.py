"""Telling work that is stuck or keeps failing from work that is slow, or waits with good reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from cronfan.model import planning
from cronfan.model.facts import Facts, Holding, JobFacts, Process
from cronfan.model.item_states import PARKED
from cronfan.model.wording import command_line, listed

# A failover, a rescue and the restoring of lost messages each take up to three leases.
PATIENCE_LEASES = 4
# For a handler that holds up only its own job, through `concurrency` or `overlap`, as it is meant to for a while.
OWN_TURN_SECONDS = 3600
FEW_FAILURES, MANY_FAILURES = 3, 100

_IF_LONG = "If it hangs, restart its worker. If it needs that long, give its job a `timeout` or call `ctx.progress`."


@dataclass(frozen=True)
class Stall:
    kind: Literal["stalled", "failing"]
    period: str | None
    since: datetime
    message: str
    fix: str


class Stalls:
    """Judges one job that is allowed to run. `processes` are those that take it."""

    def __init__(self, facts: Facts, name: str, processes: Sequence[Process], now: datetime) -> None:
        self._facts, self._name, self._job, self._processes, self._now = facts, name, facts.jobs[name], processes, now
        self._patience = PATIENCE_LEASES * facts.lease_seconds
        self._own = [each for process in processes for each in process.holdings if each.job == name]

    def __iter__(self) -> Iterator[Stall]:
        found = []
        # The previous release records too little to judge by.
        if not any(process.name in self._facts.old_processes for process in self._processes):
            found += [self._failing_items(), self._waiting_items() or self._waiting_runs()]
        if self._facts.leader not in (None, *self._facts.old_processes) and not self._job.orphaned:
            found += [self._source(), self._left_by_leader()]
        return filter(None, found)

    def _failing_items(self) -> Stall | None:
        movement = self._job.movement
        since, error = movement.failing_since, movement.retried_error
        if since is None or error is None or movement.failures < FEW_FAILURES:
            return None
        if movement.failures < MANY_FAILURES and not self._outlasts(since, self._patience):
            return None
        message = f"The last {movement.failures:,} calls failed or snoozed, and none succeeded. "
        message += f"One item's error: {error}" if error else "Look at what the handler is waiting for."
        return Stall("failing", None, since, message, command_line("items", self._name, "--state", "queued"))

    def _waiting_items(self) -> Stall | None:
        job, shared = self._job, [process for process in self._processes if not process.isolated]
        backlog, movement, definition = job.backlog, job.movement, job.definition
        due_at = backlog.oldest_due_at or min(
            filter(None, [movement.some_due_at, backlog.oldest_outbox_at]), default=None
        )
        if not backlog.queued or due_at is None or not shared:
            return None
        moved_at = _latest(min(process.started_at for process in shared), self._items_moved_at())
        if definition.per_group and due_at == PARKED and self._own:
            return self._hung(self._own, moved_at, OWN_TURN_SECONDS, "Items wait, and `per_group` is used up")
        limit, since = definition.limit, _latest(due_at, moved_at)
        spacing = max(1 / each.rate if each and each.rate else 0 for each in (definition, limit))
        patience = self._patience + spacing + definition.batch_wait
        if not self._outlasts(since, patience):
            return None
        since = _latest(since, *(max(_signs_of_life(each), default=None) for each in self._rivals()))
        if not self._outlasts(since, patience):
            return None
        if definition.concurrency is not None and backlog.running >= definition.concurrency:
            return self._hung(self._own, since, OWN_TURN_SECONDS, "Due items wait, and `concurrency` is used up")
        if limit and limit.concurrency:
            sharing = {name for name, its in self._facts.jobs.items() if its.definition.limit == limit}
            calls = [each for process in self._facts.processes for each in process.holdings if each.job in sharing]
            if sum(each.count for each in calls) >= limit.concurrency:
                effect = f"Due items wait, and the limit {limit.name} is used up"
                return self._hung(calls, since, OWN_TURN_SECONDS, effect)
        isolated = [each for process in self._processes if process.isolated for each in process.holdings]
        if isolated and movement.isolated_due_at and movement.isolated_due_at <= due_at:
            return self._hung(isolated, since, self._patience, "Items wait to run alone, and no process comes free")
        if all(sum(each.count for each in process.holdings) >= process.threads for process in shared):
            holdings = [each for process in shared for each in process.holdings]
            return self._hung(holdings, since, self._patience, "Due items wait, and every thread is taken")
        return self._undelivered(since, any(process.uses_broker for process in shared))

    def _rivals(self) -> Iterator[JobFacts]:
        """The jobs whose work may rightly go first: those that share its limit, and those of a higher priority."""
        own = self._job.definition
        for job in self._facts.jobs.values():
            if job.definition.priority > own.priority or (own.limit and job.definition.limit == own.limit):
                yield job

    def _undelivered(self, since: datetime, uses_broker: bool) -> Stall | None:
        outbox_at = self._job.backlog.oldest_outbox_at
        unsent = outbox_at is not None and self._outlasts(outbox_at, self._patience)
        if self._facts.leader is None and (uses_broker or not unsent):
            return None
        if uses_broker and unsent:
            cause = "They stay in the outbox. The broker may be away or in alarm, or the leader may have none."
        elif uses_broker:
            cause = "They were published. The workers may be cut off from the broker, or the messages lost."
        elif unsent:
            cause = "Read the workers' logs."
        else:
            cause = "They were published to a broker, but the workers read only the database."
        return Stall(
            "stalled", None, since, f"Due items do not reach the free threads. {cause}", command_line("doctor")
        )

    def _waiting_runs(self) -> Stall | None:
        """A run that never ends holds back the later ones, or has them skipped."""
        job = self._job
        if not self._own or job.open_runs.oldest is None or job.definition.overlap == "allow":
            return None
        since = _latest(job.open_runs.oldest.created_at, self._items_moved_at())
        if not self._outlasts(since, OWN_TURN_SECONDS) or not (job.open_runs.oldest_pending or self._skips_periods()):
            return None
        return self._hung(self._own, since, OWN_TURN_SECONDS, "Later periods are held up by an unfinished run")

    def _skips_periods(self) -> bool:
        job, timetable = self._job, self._job.definition.timetable
        if job.definition.overlap != "skip" or job.error or timetable is None or job.open_runs.oldest is None:
            return False
        return next(timetable.periods(job.open_runs.oldest.created_at)).scheduled_at <= self._now

    def _hung(self, holdings: Sequence[Holding], since: datetime, floor: float, effect: str) -> Stall | None:
        """No stall while any of these calls may yet end by itself, and so make room."""
        for each in holdings:
            holder = self._facts.jobs.get(each.job, JobFacts())
            longest = holder.definition.timeout or 2 * holder.usual_seconds
            if not self._outlasts(each.moved_at, max(floor, longest + self._patience)):
                return None
        jobs = sorted({each.job for each in holdings}) or [self._name]
        message = f"{effect}: no call of {listed(jobs)} ends. {_IF_LONG}"
        return Stall("stalled", None, since, message, command_line("items", jobs[0], "--state", "running"))

    def _source(self) -> Stall | None:
        job, scan = self._job, self._job.open_runs.scan
        if scan is None:
            return None
        # Until its scan begins, a run waits for those of the job's earlier runs.
        turn = () if scan.begun else (job.movement.called_at, job.movement.run_finished_at)
        since, fix = _latest(scan.moved_at, job.movement.switched_at, *turn), command_line("runs", self._name)
        if not self._outlasts(since, self._patience):
            return None
        if scan.error or scan.snoozed:
            how = f"keeps failing: {scan.error}" if scan.error else "keeps snoozing. Look at what it is waiting for."
            return Stall("failing", scan.period, since, f"The source for {scan.period} {how}", fix)
        if not self._outlasts(since, self._patience + (job.definition.source_timeout or 0)):
            return None
        message = (
            f"The source for {scan.period} gives no items. If it hangs, restart the leader or cancel the run. "
            "If it needs that long, give its job a `source_timeout`."
        )
        return Stall("stalled", scan.period, since, message, fix)

    def _left_by_leader(self) -> Stall | None:
        job, runs, movement = self._job, self._job.open_runs, self._job.movement
        steps: list[tuple[str | None, datetime, str]] = []
        if runs.drained:
            drained, fed_until = runs.drained
            steps.append((drained, _latest(fed_until, movement.called_at), f"finish the run for {drained}"))
        if (pending := runs.oldest_pending) and (job.definition.overlap == "allow" or not runs.any_started):
            parents = [self._facts.jobs.get(name, JobFacts()) for name in job.definition.parents]
            if not any(parent.open_runs.count for parent in parents):
                since = _latest(pending.created_at, *(parent.movement.run_finished_at for parent in parents))
                steps.append((pending.period, since, f"start the run for {pending.period}"))
        if job.plan_due_at and runs.count < planning.BATCH:
            steps.append((None, _latest(job.plan_due_at, movement.run_created_at), "plan the periods that are due"))
        if job.intake_due_at:
            since = _latest(job.intake_due_at, movement.called_at)
            steps.append((None, since, "make the items of the inbox, of changes or of run-time schedules"))
        if job.admission_due_at:
            steps.append((None, _latest(job.admission_due_at, movement.called_at), "let in the items of groups"))
        for period, ready_at, step in () if job.error else steps:
            since = _latest(ready_at, movement.repaired_at, movement.run_finished_at)
            if self._outlasts(since, self._patience):
                message = f"The leader does not {step}. Read its log, and look for a session that holds the job's lock."
                return Stall("stalled", period, since, message, command_line("doctor"))
        return None

    def _items_moved_at(self) -> datetime | None:
        return max([*_signs_of_life(self._job), *(each.moved_at for each in self._own)], default=None)

    def _outlasts(self, since: datetime, seconds: float) -> bool:
        return (self._now - since).total_seconds() > seconds


def _signs_of_life(job: JobFacts) -> Iterator[datetime]:
    return filter(None, [job.movement.called_at, job.movement.switched_at])


def _latest(first: datetime, *others: datetime | None) -> datetime:
    return max([first, *filter(None, others)])
