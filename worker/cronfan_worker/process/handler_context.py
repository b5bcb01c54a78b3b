"""The `ctx` of one handler call."""

import asyncio
import math
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from cronfan import App, Context
from cronfan.context import on_event_loop
from cronfan.errors import UsageError
from cronfan.store import outcomes
from cronfan.store.db.database import Database
from cronfan.store.db.sessions import HandlerSession
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots

T = TypeVar("T")


class HandlerContext(Context):
    deadline = math.inf
    margin = 0.0
    """The time beyond the deadline that a handler which can be stopped gently gets, before its process is killed."""
    calls: "queue.SimpleQueue[tuple[Callable[[Session], Any], Future[Any]] | None] | None" = None
    """While an async handler runs: its requests to the item's thread."""
    _closed = False

    def __init__(self, app: App, database: Database, task: Task, slots: SharedSlots, thread: int) -> None:
        item, origin = task.item, task.origin
        self.job, self.key, self.attempt = origin.job.name, item.key, item.attempts + 1
        self.period, self.first_attempt_at = origin.period, item.first_attempt_at
        self.namespace, self.timeout = app.settings.namespace, origin.job.definition.timeout
        self._task, self._slots, self._thread = task, slots, thread
        self._session = HandlerSession(database, app.session_factory, self._off_the_clock)

    @property
    def _open_session(self) -> Session | None:
        return self._session.opened

    @property
    def session(self) -> Session:
        if on_event_loop():
            raise UsageError("ctx.session would block the event loop: use `await ctx.with_session(function)`")
        if self._closed:
            raise UsageError("ctx.session cannot be used after its handler has returned")
        return self._session.get()

    async def with_session(self, function: Callable[[Session], T]) -> T:
        # The item's own thread is idle meanwhile. A shared executor could fill up with handlers that wait for a lock.
        if self.calls is None:
            raise UsageError("ctx.with_session is for async handlers; this one can use ctx.session")
        future: Future[T] = Future()
        self.calls.put((function, future))
        return await asyncio.wrap_future(future)

    def move_deadline(self, deadline: float) -> None:
        self.deadline = deadline
        self._slots.set_deadline(self._thread, deadline + self.margin)

    def commit(self) -> bool | None:
        """Commit the session's writes with the item. None if there are none; False if the claim has been lost."""
        return self._session.commit(lambda tx: outcomes.complete_one(tx, self._task.item.id, self._task.origin.token))

    def discard(self) -> None:
        """Roll back whatever the session has not committed."""
        self._session.discard()

    def close(self) -> None:
        self._closed = True
        self.discard()

    def real_cause(self, error: BaseException) -> BaseException:
        return self._session.real_cause(error)

    @contextmanager
    def _off_the_clock(self) -> Iterator[None]:
        """A wait that is other handlers' doing does not count towards this one's time-out."""
        left = self.deadline - time.monotonic()
        self.move_deadline(math.inf)
        try:
            yield
        finally:
            self.move_deadline(time.monotonic() + left)
