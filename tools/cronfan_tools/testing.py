"""A test kit: cronfan's own planner and worker code in one process, on a clock that the test moves."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from sqlalchemy import Engine
from sqlalchemy.orm import Session

from cronfan import App, CronfanError, Job
from cronfan.admin import controls, reports
from cronfan.admin.reports import RunReport, Selection
from cronfan.alerts.telling import Teller
from cronfan.durations import Duration, to_seconds
from cronfan.engine import defining
from cronfan.hooks import PROBLEM_HOOK
from cronfan.model import urls
from cronfan.model.item_states import Ending, ItemState, Lane
from cronfan.model.problems import Kind
from cronfan.runtime import lifespans
from cronfan.runtime.processes import new_id
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster import leases
from cronfan.store.cluster.leases import Term
from cronfan.store.db import session_factories
from cronfan.store.db.engines import Begin
from cronfan.store.db.sessions import plain_session
from cronfan.store.items import outbox
from cronfan.store.items.claims import Claim
from cronfan.store.items.query import StoredItem
from cronfan.store.reports import backlog
from cronfan.store.reports.audit import AuditEntry
from cronfan.store.runs import query as runs
from cronfan.store.schema import formats
from cronfan_scheduler.fan_out import scan
from cronfan_scheduler.maintenance import pruner
from cronfan_scheduler.runs import RUN_PASSES
from cronfan_scheduler.runs.intake import take_in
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
    So is every step, and the handler starts again from its top after each checkpoint.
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
            # The harness's database stands in for the one in the settings, to which a test must not connect.
            configured = [urls.database_url(app.settings.database_url), self.database.url]
            is_set = "database_url" in app.settings.model_fields_set
            session_factories.check_names(app.session_factory, configured if is_set else [])
            formats.migrate(self.database)
            self.term = self._lead()
            slots = SharedSlots(1)
            stack.callback(slots.close)
            self._executor = Executor(self._stored_app, self.database, slots)
            self._store = WorkerStore(self._stored_app, self.database, new_id(), isolated=False)
            self._store.register(list(self._stored_app.jobs), 1, "table")
            stack.callback(self._store.sign_off)
            stack.enter_context(lifespans.enter(app._lifespans))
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
        """Run all that is due. With `wait`, the clock also moves through retries, snoozes, sleeps and rate limits.

        It does not move to the time-out of a `wait_for`, so that the test can still send the signal.
        """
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
        started = controls.run(self.app, _name(job), period, extra=extra, force=True)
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
        """Newest first, as `cronfan items --reveal` lists them."""
        wanted = ItemState(state) if state else None
        return reports.items(
            self.app, Selection(_name(job), period, key, group=group), state=wanted, limit=2**31 - 1, reveal=True
        )

    def audit(self, job: Job[Any] | str | None = None) -> list[AuditEntry]:
        """Newest first, as `cronfan audit` lists them."""
        return reports.audit(self.app, None if job is None else _name(job), limit=2**31 - 1)

    def _lead(self) -> Term:
        holder = new_id()
        with self.database.write() as tx:
            self._stored_app = self.app._settle(tx, current=True)
            defining.define(tx, self._stored_app.definitions(), self._stored_app.revisions)
            # A lease of no length, so that the next harness on this database can take over.
            number = leases.take(tx, holder, "harness", 0)
        if number is None:
            raise CronfanError("A scheduler is running on this database; give the harness one of its own")
        return Term(self.database, holder, number)

    def _work(self) -> None:
        self._throttled_until = {name: until for name, until in self._throttled_until.items() if until > self.now}
        passes: list[Callable[..., int]] = [
            partial(take_in, app=self._stored_app),
            *dict(RUN_PASSES).values(),
            pruner.prune,
        ]
        while (
            sum(each(self.term, self._error_log) for each in passes) + self._fan_out() + self._run_items()
            or self._tell()
        ):
            pass

    def _tell(self) -> int:
        """Calls `on_problem` whenever the work rests, and sends no alert. The harness is its own leader and worker."""
        if PROBLEM_HOOK not in self._stored_app.jobs:
            return 0
        teller = Teller(self._stored_app, self.term.write, services=(), lease=timedelta())
        return teller.tell_all(ignoring=(Kind.NO_LEADER, Kind.NO_WORKER))

    def _fan_out(self) -> int:
        jobs = self._stored_app.jobs
        with self.database.read() as tx:
            due = [(run_id, name) for run_id, name, is_due in runs.fanning_out(tx) if is_due and name in jobs]
        for run_id, name in due:
            if token := scan.begin_scan(self.term, jobs[name], run_id):
                scan.fan_out(self.term, self.app, run_id, token)
        return len(due)

    def _run_items(self) -> int:
        """One batch of each job, but none while a job of a higher priority gets on."""
        waiting = [self._stored_app.jobs[name] for name in self._jobs_with_work()]
        for priority in sorted({job.definition.priority for job in waiting}, reverse=True):
            if used := sum(self._take_turn(job) for job in waiting if job.definition.priority == priority):
                return used
        return 0

    def _take_turn(self, job: Job[Any]) -> int:
        used = self._run_batch(job.name, None).used
        while job.definition.stop_at and 0 < used < _BATCH and (more := self._run_batch(job.name, None).used):
            used += more
        return used

    def _jobs_with_work(self) -> Collection[str]:
        with self.database.read() as tx:
            return [name for name in outbox.jobs_with_due_rows(tx, Lane.WORK) if name in self._stored_app.jobs]

    def _run_batch(self, name: str, ids: Sequence[int] | None) -> Claim:
        job = self._stored_app.jobs[name]
        # One call at a time, so that a run stops at the very failure that reaches its `stop_at`.
        claim, tasks = self._store.claim(job, 1 if job.definition.stop_at else _BATCH, ids)
        self._throttled_until.pop(name, None)
        for task in tasks[: claim.calls]:
            self._execute(task)
        if tasks:
            self._store.record(name, tasks)
        elif claim.wait is not None and not claim.unfit and (claim.wait or not claim.used):
            self._throttled_until[name] = self.now + timedelta(seconds=claim.wait, microseconds=1)
        return claim

    def _execute(self, task: Task) -> None:
        if self._twice:
            task.origin = replace(task.origin, replays=True)
        self._call(task)
        while task.replay:
            task.outcome, task.replay = None, False
            self._call(task)

    def _call(self, task: Task) -> None:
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
