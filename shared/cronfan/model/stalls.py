"""Telling work that is stuck or keeps failing from work that is slow, or waits with good reason.

Each wait has a bound, and goes by the job's oldest call, item or run, so other work that succeeds hides none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from cronfan.model import planning
from cronfan.model.facts import Facts, JobFacts, Process, WaitingItem
from cronfan.model.turns import threads_for_one_job
from cronfan.model.wording import command_line, listed

# A failover, a rescue and the restoring of lost messages each take up to three leases.
PATIENCE_LEASES = 4
SILENCE_SECONDS = 3600
"""How long a call with no `timeout` may go without progress, even if its job has never had a long one."""
SNOOZING = timedelta(days=1)
FEW_FAILURES, MANY_FAILURES = 3, 100

_IF_LONG = "If it hangs, restart its worker. If it needs that long, give its job a `timeout` or call `ctx.progress`."


@dataclass(frozen=True)
class Stall:
    kind: Literal["stalled", "failing", "overdue"]
    period: str | None
    since: datetime
    message: str
    fix: str


class Stalls:
    """Judges one job. `processes` are those that take it."""

    def __init__(self, facts: Facts, name: str, processes: Sequence[Process], now: datetime) -> None:
        self._facts, self._name, self._job, self._processes, self._now = facts, name, facts.jobs[name], processes, now
        self._patience = PATIENCE_LEASES * facts.lease_seconds
        self._shared = [process for process in processes if not process.isolated]

    def __iter__(self) -> Iterator[Stall]:
        job = self._job
        if job.paused or job.hold or not all(each.items for each in job.mismatches):
            # Its work waits for a reason that is a problem of its own, but a call that has begun must still end.
            return filter(None, [self._silent_call()])
        if any(each.subject == "stop" for each in job.approvals):
            # The items of a run that has reached `stop_at` have failed, and are left waiting on purpose.
            found = [self._silent_call()]
        else:
            found = [self._snoozing_item() or self._failing_items(), self._waiting_items() or self._silent_call()]
        if self._facts.leader is not None and not job.orphaned:
            found += [self._waiting_runs(), self._source(), self._left_by_leader()]
        return filter(None, found)

    def _silent_call(self) -> Stall | None:
        job, call = self._job, self._job.oldest_call
        timeout = job.definition.timeout
        bound = timeout + self._patience if timeout else max(SILENCE_SECONDS, 3 * job.longest_seconds)
        if call is None or not self._outlasts(call.since, bound):
            return None
        how = "has outlasted its `timeout`. Restart its worker." if timeout else f"shows no progress. {_IF_LONG}"
        return self._about("stalled", call, f"The call for {_named(call)} {how}")

    def _snoozing_item(self) -> Stall | None:
        if (item := self._job.oldest_snoozer) is None:
            return None
        cancel = command_line("cancel", self._name, "--id", str(item.id))
        message = f"For over a day, {_named(item)} has kept snoozing. Mend what it waits for, or run `{cancel}`."
        return self._about("failing", item, message)

    def _about(self, kind: Literal["stalled", "failing"], item: WaitingItem, message: str) -> Stall:
        return Stall(kind, item.period, item.since, message, command_line("items", self._name, "--id", str(item.id)))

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
        """Due items that do not start. One that later ones have overtaken is the reconciler's to publish again."""
        job, shared = self._job, self._shared
        backlog, movement = job.backlog, job.movement
        due_at = backlog.oldest_due_at or min(
            filter(None, [movement.some_due_at, backlog.oldest_outbox_at]), default=None
        )
        if not backlog.queued or due_at is None or not shared or self._waits_for_calls(due_at):
            return None
        holdings = [each for process in shared for each in process.holdings]
        own = (each.moved_at for each in holdings if each.job == self._name)
        since = _latest(due_at, min(process.started_at for process in shared), *_signs_of_life(job), *own)
        if not self._outlasts(since, self._between_starts):
            return None
        if all(map(self._has_no_thread_in, shared)):
            if not all(self._outlasts(each.moved_at, self._long_call(each.job) + self._patience) for each in holdings):
                return None
            jobs = sorted({each.job for each in holdings})
            message = f"Due items wait, and every thread is taken: no call of {listed(jobs)} ends. {_IF_LONG}"
            return Stall("stalled", None, since, message, command_line("items", jobs[0], "--state", "running"))
        since = _latest(since, *(time for rival in self._rivals() for time in _signs_of_life(rival)))
        if not self._outlasts(since, self._between_starts):
            return None
        return self._undelivered(since, any(process.uses_broker for process in shared))

    def _has_no_thread_in(self, process: Process) -> bool:
        own = sum(each.count for each in process.holdings if each.job == self._name)
        has_its_share = own >= threads_for_one_job(process.threads, len(process.jobs))
        return has_its_share or sum(each.count for each in process.holdings) >= process.threads

    def _waits_for_calls(self, due_at: datetime) -> bool:
        """Whether running calls use up the job's turn, as they are meant to. Each of those has its own bound."""
        job, limit = self._job, self._job.definition.limit
        if job.definition.concurrency is not None and job.backlog.running >= job.definition.concurrency:
            return True
        if limit and limit.concurrency:
            sharing = (its for its in self._facts.jobs.values() if its.definition.limit == limit)
            if sum(its.backlog.running for its in sharing) >= limit.concurrency:
                return True
        first_is_isolated = job.movement.isolated_due_at is not None and job.movement.isolated_due_at <= due_at
        return first_is_isolated and any(process.isolated and process.holdings for process in self._processes)

    def _rivals(self) -> Iterator[JobFacts]:
        """The jobs that may rightly go first: those that share its limit, or outrank it on one of its workers."""
        own, neighbours = self._job.definition, {name for process in self._shared for name in process.jobs}
        for name, job in self._facts.jobs.items():
            outranks = job.definition.priority > own.priority and name in neighbours and job.backlog.queued
            if outranks or (own.limit and job.definition.limit == own.limit):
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
        """A run that is still behind an earlier one when the next period is due too."""
        job, front = self._job, self._job.open_runs.in_front
        if front is None or job.definition.overlap == "allow" or job.mismatches or not self._shared:
            return None
        first, second = job.open_runs.pending
        period_seconds = (second.scheduled_at - first.scheduled_at).total_seconds()
        scheduled = any(self._facts.jobs[name].definition.timetable for name in self._facts.with_ancestors(self._name))
        rest = self._between_starts + max(
            min(period_seconds, SILENCE_SECONDS) if scheduled else SILENCE_SECONDS,
            self._long_call(self._name),
            job.definition.source_timeout or 0,
        )
        moved_at = _latest(front.moved_at, job.movement.switched_at)
        if not self._outlasts(moved_at, rest):
            return None
        message = f"The runs from {first.period} on wait behind that for {front.period}, which finishes no item."
        fix = command_line("runs", self._name)
        if front.item is not None:
            message += f" It waits for the item {front.item}."
            fix = command_line("items", self._name, "--period", front.period, "--key", front.item)
        message += f" `{command_line('cancel', self._name, '--period', front.period)}` gives that run up."
        since = _latest(second.created_at, moved_at + timedelta(seconds=rest))
        return Stall("overdue", first.period, since, message, fix)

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
            steps.append((*runs.drained, f"finish the run for {runs.drained[0]}"))
        if runs.pending and (job.definition.overlap == "allow" or not runs.blocked):
            pending = runs.pending[0]
            parents = [self._facts.jobs.get(name, JobFacts()) for name in job.definition.parents]
            if not any(parent.open_runs.under_repair for parent in parents):
                since = _latest(pending.created_at, *(each.movement.run_finished_at for each in (job, *parents)))
                steps.append((pending.period, since, f"start the run for {pending.period}"))
        if job.plan_due_at and runs.count < planning.BATCH:
            since = _latest(job.plan_due_at, movement.run_created_at, movement.run_finished_at)
            steps.append((None, since, "plan the periods that are due"))
        if job.intake_due_at:
            since = _latest(job.intake_due_at, movement.called_at)
            steps.append((None, since, "make the items of the inbox, of changes or of run-time schedules"))
        if job.admission_due_at:
            steps.append((None, _latest(job.admission_due_at, movement.called_at), "let in the items of groups"))
        for period, ready_at, step in () if job.error else steps:
            since = _latest(ready_at, movement.repaired_at)
            if self._outlasts(since, self._patience):
                message = f"The leader does not {step}. Read its log, and look for a session that holds the job's lock."
                return Stall("stalled", period, since, message, command_line("doctor"))
        return None

    @property
    def _between_starts(self) -> float:
        """For how many seconds no item may start, though all is well."""
        definition = self._job.definition
        spacing = max(1 / each.rate if each and each.rate else 0 for each in (definition, definition.limit))
        return self._patience + spacing + definition.batch_wait

    def _long_call(self, name: str) -> float:
        job = self._facts.jobs.get(name, JobFacts())
        return job.definition.timeout or 2 * job.usual_seconds

    def _outlasts(self, since: datetime, seconds: float) -> bool:
        return (self._now - since).total_seconds() > seconds


def _named(item: WaitingItem) -> str:
    return f"the item {item.key}{f' of {item.period}' if item.period else ''}"


def _signs_of_life(job: JobFacts) -> Iterator[datetime]:
    return filter(None, [job.movement.called_at, job.movement.switched_at])


def _latest(first: datetime, *others: datetime | None) -> datetime:
    return max([first, *filter(None, others)])
