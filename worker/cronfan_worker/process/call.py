"""One call of a handler, as the worker sees it: its items, its slot, its deadline and its transaction."""

import asyncio
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import copy_context
from enum import Enum, auto
from typing import Any, Protocol, TypeVar

from sqlalchemy.orm import Session

from cronfan import App
from cronfan.engine.outcomes import Outcome
from cronfan.errors import UsageError
from cronfan.job.kept import KeptItems
from cronfan.model.coroutines import refuse_unstarted
from cronfan.model.exception_groups import decisive
from cronfan.model.item_states import Ending
from cronfan.model.privacy.texts import PrivateValues
from cronfan.runtime.command import Command
from cronfan.runtime.forks import exit_forked_child
from cronfan.store.db.database import Database
from cronfan.store.db.sessions import HandlerSession
from cronfan.store.db.transaction import Tx
from cronfan_worker.process import enqueues
from cronfan_worker.process.checkpoints.writer import HandlersTransaction
from cronfan_worker.process.deadline import Deadline
from cronfan_worker.process.handler_context import HandlerContext
from cronfan_worker.process.tasks import Task, complete
from cronfan_worker.shared_slots import SharedSlots

log = logging.getLogger("cronfan.worker")

T = TypeVar("T")


class Notice(Enum):
    ENDED = auto()
    TIMED_OUT = auto()
    CANCELLED = auto()


Request = Notice | tuple[Callable[[], Any], Future[Any]]
"""What reaches the item's thread while an async handler runs: news of it, or work that needs the session."""


class Requests(Protocol):
    def put(self, request: Request, /) -> None: ...


class Call:
    requests: Requests | None = None
    """Set while an async handler runs."""
    delayed_by: str | None = None
    """Who has blocked the event loop during this call."""
    saved_progress: tuple[float, float | None] | None = None
    _made_session: HandlerSession | None = None
    _atomic: HandlersTransaction | None = None

    def __init__(self, app: App, database: Database, tasks: Sequence[Task], slots: SharedSlots, slot: int) -> None:
        self.tasks, self.task, self.slot = tasks, tasks[0], slot
        self.handler = self.task.origin.handler
        self.app, self.database, self._slots, self._pid = app, database, slots, os.getpid()
        self.kept = KeptItems(database)
        self._opening = threading.Lock()
        job = self.task.origin.job
        self.private = PrivateValues(job._app.revisions[job.name].private_fields, (each.item.payload for each in tasks))
        self.began = time.monotonic()
        self.ctx = self._make_context()
        at = math.inf if self.ctx.timeout is None else self.began + self.ctx.timeout
        self.deadline = Deadline(slots, slot, at, gentle=isinstance(self.handler.function, Command))

    def occupy_slot(self) -> None:
        definition = self.task.origin.job.definition
        limited, batch_size = definition.limits_concurrency, len(self.tasks) if definition.batch else 0
        self._slots.occupy(self.slot, *self.task.claim, self.began, self.deadline.kill_at, limited, batch_size)

    def call_handler(self) -> Any:
        return self.handler.call(self.ctx, self.task.item.payload)

    def returned(self, result: Any) -> None:
        if (failure := self.ctx.verdict(None)) is not None:
            raise failure
        keeps = self.task.origin.job.definition.result
        if result is not None:
            message = "The handler returned coroutines or a generator, which nothing runs: await or consume them"
            refuse_unstarted(result, message, generators=not keeps)
        if keeps:
            self._keep_result(result)

    def cancel(self) -> None:
        self.ctx.cancelled = True
        if requests := self.requests:
            requests.put(Notice.CANCELLED)

    def mark_delayed(self, by: str) -> None:
        self.delayed_by = by
        self._slots.mark_delayed(self.slot)

    def exit_if_forked(self, error: BaseException | None) -> None:
        """To be called whenever the app's code returns, or a forked child would go on as a second worker."""
        if os.getpid() != self._pid:
            exit_forked_child(error)

    @property
    def opened_session(self) -> Session | None:
        return self._made_session.opened if self._made_session else None

    def open_session(self, *, wait: bool = True) -> Session:
        if os.getpid() != self._pid:
            raise UsageError("ctx.session cannot be used in a forked process")
        if self.handler.transaction:
            raise UsageError("With atomic=True, write through Django: ctx.session would be a second transaction")
        # The event loop and the item's thread may both be the first to ask.
        with self._opening:
            if self._made_session is None:
                self._made_session = HandlerSession(self.database, self.app.session_factory, self.deadline.paused)
            session = self._made_session.without_waiting()
        return self._made_session.get() if wait else session

    def run_with_session(self, function: Callable[[Session], T]) -> Future[T]:
        return self._request(lambda: function(self.ctx.session))

    def _request(self, function: Callable[[], T]) -> Future[T]:
        # It runs on the item's own thread, since a shared executor could fill up with handlers that wait for a lock.
        if self.requests is None:
            raise UsageError("ctx.with_session is for async handlers; this one can use ctx.session")
        future: Future[T] = Future()
        self.requests.put((function, future))
        return future

    @property
    def transaction(self) -> HandlersTransaction | None:
        return self._atomic or self._made_session

    def waiting_for_lock(self) -> AbstractContextManager[object]:
        return nullcontext() if self.database.dialect.concurrent_writers else self.deadline.paused()

    async def on_thread(self, function: Callable[[], T]) -> T:
        """On the item's own thread if the session is open. Otherwise any will do, and none is kept."""
        if self.opened_session is None:
            return await self.app._off_loop(function)
        context = copy_context()
        # Without asking for the session, which would take SQLite's write lock for the whole of the next step.
        return await asyncio.wrap_future(self._request(lambda: context.run(function)))

    def commit(self) -> None:
        """The session's writes, if there are any, together with the completion."""
        if self._made_session and (tasks := self._to_complete):
            committed = self._made_session.commit(self._complete)
            if committed is not None:
                self._note_commit(tasks, committed)

    def run_atomically(self, run: Callable[[], None]) -> None:
        """In the app's own transaction, which then completes the item."""
        assert self.handler.transaction is not None
        with ExitStack() as waiting_for_lock:
            waiting_for_lock.enter_context(self.deadline.paused())

            def begun(transaction: HandlersTransaction) -> None:
                self._atomic = transaction
                waiting_for_lock.close()
                run()

            committed = self.handler.transaction(begun, self._complete)
        if tasks := self._to_complete:
            self._note_commit(tasks, committed)

    def roll_back(self) -> None:
        if self._made_session:
            self._made_session.discard()

    def close(self) -> None:
        self.ctx.expire()
        self.roll_back()

    def real_cause(self, error: BaseException) -> BaseException:
        """What to record for a call that failed with this error, once it is closed."""
        return decisive(self._made_session.real_cause(error) if self._made_session else error)

    def keeps_enqueues(self, error: BaseException | None) -> bool:
        """Whether they are stored with an item that ends so."""
        return error is None or enqueues.survive(self.real_cause(error))

    def _keep_result(self, result: Any) -> None:
        self.task.result = self.handler.result_codec.encode(result)

    def _make_context(self) -> HandlerContext:
        return HandlerContext(self.task, self)

    @property
    def _to_complete(self) -> Sequence[Task]:
        """After the handler has returned: the items that its writes are to commit with. With none, they roll back."""
        return self.tasks

    def _complete(self, tx: Tx) -> bool:
        """The end of the handler's own transaction."""
        self.kept.close(failed=False)
        if not (tasks := self._to_complete):
            return False
        self.kept.store(tx)
        return complete(tasks, tx)

    def _note_commit(self, tasks: Sequence[Task], committed: bool) -> None:
        self.kept.drop()
        if not committed:
            log.warning("The item was stopped or given to another worker, so its writes were rolled back")
        for task in tasks:
            task.recorded = committed
            task.outcome = None if committed else Outcome(*task.claim, Ending.RETURNED)
