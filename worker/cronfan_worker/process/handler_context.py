"""The `ctx` of one handler call. Its members with an underscore are for the rest of this package."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from functools import partial
from typing import Any, Protocol, TypeVar

from sqlalchemy.orm import Session

from cronfan import App, Context
from cronfan.context import on_event_loop
from cronfan.errors import UsageError
from cronfan.model.item_states import Ending
from cronfan.model.schedules.periods import load_period
from cronfan.store.db.database import Database
from cronfan.store.db.sessions import HandlerSession
from cronfan.store.outcomes import Outcome
from cronfan_worker.process.forks import exit_forked_child
from cronfan_worker.process.tasks import Task, complete
from cronfan_worker.shared_slots import SharedSlots

log = logging.getLogger("cronfan.worker")

T = TypeVar("T")


class Signal(Enum):
    ENDED = auto()
    TIMED_OUT = auto()
    CANCELLED = auto()


Request = Signal | tuple[Callable[[Session], Any], Future[Any]]
"""What reaches the item's thread while an async handler runs: news of it, or a call of `with_session`."""


class Requests(Protocol):
    def put(self, request: Request, /) -> None: ...


class HandlerContext(Context):
    _batch_size = 0
    """For the supervisor. 0 unless the job has `batch`."""
    _deadline = math.inf
    _margin = 0.0
    """The time beyond the deadline that a handler which can be stopped gently gets, before its process is killed."""
    _requests: "Requests | None" = None
    _delayed_by: str | None = None
    _saved_progress: tuple[float, float | None] | None = None
    _closed = False
    _made_session: HandlerSession | None = None

    def __init__(self, app: App, database: Database, task: Task, slots: SharedSlots, thread: int) -> None:
        item, origin = task.item, task.origin
        self.job, self.attempt = origin.job.name, item.attempts + 1
        if not self._batch_size:
            self.key = item.key
        self.generation, self._handling = item.generation, origin.job.name
        self.period = load_period(item.own_period) if item.own_period else origin.period
        self.first_attempt_at, self.group = item.first_attempt_at, item.group
        self._salt = item.salt
        self.namespace, self.timeout = app.settings.namespace, origin.job.definition.timeout
        self._task, self._slots, self._thread, self._pid = task, slots, thread, os.getpid()
        self._began = time.monotonic()
        self._app, self._database = app, database

    @property
    def _session(self) -> HandlerSession:
        """Made at its first use, since it forms a reference cycle, which only the garbage collector can free."""
        if self._made_session is None:
            self._made_session = HandlerSession(self._database, self._app.session_factory, self._pause_timeout)
        return self._made_session

    @property
    def _tasks(self) -> Sequence[Task]:
        return (self._task,)

    def _call_handler(self) -> Any:
        return self._task.origin.job._handler.call(self, self._task.item.payload)

    def _keep_result(self, result: Any) -> None:
        if (job := self._task.origin.job).definition.result:
            self._task.result = job._handler.result_codec.encode(result)

    @property
    def _to_complete(self) -> Sequence[Task]:
        """After the handler has returned: the items that its writes are to commit with. With none, they roll back."""
        return self._tasks

    def _commit(self) -> None:
        """The session's writes, if there are any, together with the completion."""
        if (tasks := self._to_complete) and (committed := self._session.commit(partial(complete, tasks))) is not None:
            self._note_commit(tasks, committed)

    def _call_atomically(self, call: Callable[[], None]) -> None:
        """In the app's own transaction, which then completes the item."""
        transaction = self._task.origin.job._handler.transaction
        assert transaction is not None
        with ExitStack() as waiting_for_lock:
            waiting_for_lock.enter_context(self._pause_timeout())

            def begun() -> None:
                waiting_for_lock.close()
                call()

            committed = transaction(begun, lambda tx: bool(self._to_complete) and complete(self._to_complete, tx))
        if tasks := self._to_complete:
            self._note_commit(tasks, committed)

    def _note_commit(self, tasks: Sequence[Task], committed: bool) -> None:
        if not committed:
            log.warning("The item was stopped or given to another worker, so its writes were rolled back")
        for task in tasks:
            task.recorded = committed
            task.outcome = None if committed else Outcome(task.item.id, task.origin.token, Ending.RETURNED)

    @property
    def _open_session(self) -> Session | None:
        return self._made_session.opened if self._made_session else None

    @property
    def session(self) -> Session:
        if on_event_loop():
            raise UsageError("ctx.session would block the event loop: use `await ctx.with_session(function)`")
        if self._closed or os.getpid() != self._pid:
            raise UsageError("ctx.session cannot be used after its handler has returned, or in a forked process")
        if self._task.origin.job._handler.transaction:
            raise UsageError("With atomic=True, write through Django: ctx.session would be a second transaction")
        return self._session.get()

    async def with_session(self, function: Callable[[Session], T]) -> T:
        # It runs on the item's own thread, since a shared executor could fill up with handlers that wait for a lock.
        if self._requests is None:
            raise UsageError("ctx.with_session is for async handlers; this one can use ctx.session")
        future: Future[T] = Future()
        self._requests.put((function, future))
        return await asyncio.wrap_future(future)

    def _move_deadline(self, deadline: float) -> None:
        self._deadline = deadline
        self._slots.set_deadline(self._thread, deadline + self._margin)

    def _cancel(self) -> None:
        self.cancelled = True
        if requests := self._requests:
            requests.put(Signal.CANCELLED)

    def _mark_delayed(self, by: str) -> None:
        self._delayed_by = by
        self._slots.mark_delayed(self._thread)

    def _exit_if_forked(self, error: BaseException | None) -> None:
        """To be called whenever the app's code returns, or a forked child would go on as a second worker."""
        if os.getpid() != self._pid:
            exit_forked_child(error)

    def _close(self) -> None:
        self._closed = True
        if self._made_session:
            self._made_session.discard()

    @contextmanager
    def _pause_timeout(self) -> Iterator[None]:
        """For a wait that other handlers cause, which must not count towards this one's time-out."""
        left = self._deadline - time.monotonic()
        self._move_deadline(math.inf)
        try:
            yield
        finally:
            self._move_deadline(time.monotonic() + left)
