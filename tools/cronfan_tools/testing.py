"""A test kit: cronfan's own planner and worker code in one process, on a clock that the test moves."""

import logging
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from cronfan import App, CronfanError, Job
from cronfan.admin import controls, reports
from cronfan.admin.reports import RunReport, Selection
from cronfan.durations import Duration, to_seconds
from cronfan.model.item_states import Ending, ItemState, Lane
from cronfan.runtime.processes import new_id
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import backlog, jobs, leader, outbox, runs, schema
from cronfan.store.audit import AuditEntry
from cronfan.store.claims import Claim
from cronfan.store.db.engines import Begin
from cronfan.store.db.sessions import plain_session
from cronfan.store.items import StoredItem
from cronfan.store.leader import Term
from cronfan_scheduler.fan_out import scan
from cronfan_scheduler.maintenance import pruner
from cronfan_scheduler.runs import PASSES
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.tasks import Task, join_into_batch
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.shared_slots import SharedSlots

_BATCH = 100
_MOST_WAITS = 2000


class _Raising(ThrottledLog):
    """A service logs an error and goes on; a test should fail."""

    def report(self, doing: str, error: BaseException) -> None:
        raise error


class Harness:
    """Runs the app's jobs on a temporary SQLite file, or on `database_url`, starting at `now`.

    Until it is closed, the methods of the app's jobs use that database too. With `twice`, every handler that succeeds
    is first called once more and rolled back, as after a crash, which exposes effects that are not idempotent.
    """

    def __init__(
        self, app: App, database_url: str | None = None, now: datetime | str | None = None, *, twice: bool = False
    ) -> None:
        self.app = app
        self.now = _moment(now) if now else datetime.now(UTC)
        self._twice = twice
        self._throttled_until: dict[str, datetime] = {}
        self._error_log = _Raising(logging.getLogger("cronfan.testing"))
        with ExitStack() as stack:
            self.database = stack.enter_context(app._under_test(database_url, lambda: self.now))
            stack.callback(setattr, app, "_drain", app._drain)
            app._drain = self.drain
            schema.migrate(self.database)
            self.term = self._lead()
            slots = SharedSlots(1)
            stack.callback(slots.close)
            self._executor = Executor(app, self.database, slots)
            stack.callback(self._executor.close)
            self._store = WorkerStore(app, self.database, new_id(), isolated=False)
            self._store.register(list(app.jobs), 1, "table")
            stack.callback(self._store.sign_off)
            self._cleanup = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    @property
    def engine(self) -> Engine:
        """For creating the app's own tables in the harness's database."""
        return self.database.engine(Begin.HANDLER)

    def session(self) -> Session:
        """A session on the harness's database, for arranging and checking the app's data."""
        return plain_session(self.database)

    def advance(self, time: Duration | datetime | str = 0, *, outage: bool = False, **parts: float) -> None:
        """Move the clock by a duration, such as `days=31`, or to a time. Everything runs as it falls due on the way.

        With `outage`, cronfan is down for that time: nothing runs until the next `advance` or `drain`.
        """
        if isinstance(time, datetime | str):
            time = _moment(time) - self.now
        until = self.now + timedelta(seconds=to_seconds(time, "the time to advance by", allow_zero=True))
        until += timedelta(**parts)
        if not outage:
            self._work()
            while (moment := self._next_event()) and moment < until:
                self.now = moment
                self._work()
        self.now = max(self.now, until)
        if not outage:
            self._work()

    def drain(self, *, wait: bool = True) -> None:
        """Run all that is due. With `wait`, the clock also moves through retries, snoozes and rate limits."""
        began, same_in_a_row, before = self.now, 0, None
        self._work()
        while wait and (moment := self._next_event()):
            with self.database.read() as tx:
                retrying = backlog.retrying(tx, began)
            if not retrying and not self._throttled_until:
                return
            same_in_a_row, before = same_in_a_row + 1 if retrying and retrying == before else 0, retrying
            if same_in_a_row > _MOST_WAITS:
                raise CronfanError(f"Work is still waiting after the clock moved {_MOST_WAITS} times; use advance()")
            self.now = moment
            self._work()

    def run(self, job: Job[Any] | str, period: str | None = None, *, extra: bool = False) -> RunReport:
        """Make the run of a period, by default the latest due one, drain, and return how it went."""
        started = controls.run(self.app, _name(job), period, extra=extra)
        self.drain()
        return reports.run(self.app, started.job, started.period)

    def runs(self, job: Job[Any] | str) -> list[RunReport]:
        """Newest first, as `cronfan runs` lists them."""
        return reports.runs(self.app, _name(job), limit=2**31 - 1)

    def items(
        self,
        job: Job[Any] | str,
        *,
        period: str | None = None,
        state: str | None = None,
        key: str | None = None,
        group: str | None = None,
    ) -> list[StoredItem]:
        """Newest first, as `cronfan items` lists them."""
        wanted = ItemState(state) if state else None
        return reports.items(self.app, Selection(_name(job), period, key, group=group), state=wanted, limit=2**31 - 1)

    def audit(self, job: Job[Any] | str | None = None) -> list[AuditEntry]:
        """Newest first, as `cronfan audit` lists them."""
        return reports.audit(self.app, None if job is None else _name(job), limit=2**31 - 1)

    def _lead(self) -> Term:
        holder = new_id()
        with self.database.write() as tx:
            jobs.define(tx, self.app.definitions())
            # A lease of no length, so that the next harness on this database can take over.
            number = leader.take(tx, holder, "harness", 0)
        if number is None:
            raise CronfanError("A scheduler is running on this database; give the harness one of its own")
        return Term(self.database, holder, number)

    def _work(self) -> None:
        self._throttled_until = {name: until for name, until in self._throttled_until.items() if until > self.now}
        passes = [*(each for _, each in PASSES), pruner.prune]
        while sum(each(self.term, self._error_log) for each in passes) + self._fan_out() + self._run_items():
            pass

    def _fan_out(self) -> int:
        with self.database.read() as tx:
            due = [(run_id, name) for run_id, name, is_due in runs.fanning_out(tx) if is_due and name in self.app.jobs]
        for run_id, name in due:
            if token := scan.begin_scan(self.term, self.app.jobs[name], run_id):
                scan.fan_out(self.term, self.app, run_id, token)
        return len(due)

    def _run_items(self) -> int:
        """One batch of each job, but none while a job of a higher priority gets on."""
        waiting = [self.app.jobs[name] for name in self._jobs_with_work()]
        for priority in sorted({job.definition.priority for job in waiting}, reverse=True):
            if used := sum(
                self._run_batch(job.name, None).used for job in waiting if job.definition.priority == priority
            ):
                return used
        return 0

    def _jobs_with_work(self) -> Collection[str]:
        with self.database.read() as tx:
            return [name for name in outbox.jobs_with_due_rows(tx, Lane.WORK) if name in self.app.jobs]

    def _run_batch(self, name: str, ids: Sequence[int] | None) -> Claim:
        job = self.app.jobs[name]
        claim, tasks = self._store.claim(job, _BATCH, ids)
        self._throttled_until.pop(name, None)
        for task in tasks[: claim.calls]:
            self._execute(task)
        if tasks:
            self._store.record(name, tasks)
        elif claim.wait is not None and (claim.wait or not claim.used):
            self._throttled_until[name] = self.now + timedelta(seconds=claim.wait, microseconds=1)
        return claim

    def _execute(self, task: Task) -> None:
        if self._twice:
            # Under a token that the item does not have, the session's writes are refused like those of a lost worker.
            tasks, origin = [task, *task.companions], replace(task.origin, token=0)
            join_into_batch(rehearsals := [Task(each.item, origin) for each in tasks])
            self._executor.execute(rehearsals[0], 0)
            for each, rehearsal in zip(tasks, rehearsals, strict=True):
                if rehearsal.outcome and rehearsal.outcome.ending not in (Ending.DONE, Ending.RETURNED):
                    each.outcome = replace(rehearsal.outcome, token=task.origin.token)
        if task.companions or not task.outcome:
            self._executor.execute(task, 0)

    def _next_event(self) -> datetime | None:
        with self.database.read() as tx:
            return min(filter(None, [backlog.next_event(tx), *self._throttled_until.values()]), default=None)


def _name(job: Job[Any] | str) -> str:
    return job if isinstance(job, str) else job.name


def _moment(time: datetime | str) -> datetime:
    """A time without a zone is taken as UTC."""
    moment = datetime.fromisoformat(time) if isinstance(time, str) else time
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
