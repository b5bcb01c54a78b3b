"""The `ctx` of one handler call."""

import asyncio
import math
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from cronfan import App, Context
from cronfan.errors import UsageError
from cronfan.store import outcomes
from cronfan.store.db import sessions
from cronfan.store.db.database import Database
from cronfan.store.db.engines import Begin, on_event_loop
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots

T = TypeVar("T")

# After this long with SQLite's write lock, a handler pauses, so that those who poll for the lock get a turn.
_LONG_LOCK_SECONDS = 0.05


class HandlerContext(Context):
    deadline = math.inf
    margin = 0.0
    """The time beyond the deadline that a handler which can be stopped gently gets, before its process is killed."""
    calls: "queue.SimpleQueue[tuple[Callable[[Session], Any], Future[Any]] | None] | None" = None
    """While an async handler runs: its requests to the item's thread."""
    _session: Session | None = None
    _locked_at = math.inf
    _closed = False

    def __init__(self, app: App, database: Database, task: Task, slots: SharedSlots, thread: int) -> None:
        item, origin = task.item, task.origin
        self.job, self.key, self.attempt = origin.job.name, item.key, item.attempts + 1
        self.period, self.first_attempt_at = origin.period, item.first_attempt_at
        self.namespace, self.timeout = app.settings.namespace, origin.job.definition.timeout
        self._app, self._database, self._task, self._slots, self._thread = app, database, task, slots, thread

    @property
    def _open_session(self) -> Session | None:
        return self._session

    @property
    def session(self) -> Session:
        if on_event_loop():
            raise UsageError("ctx.session would block the event loop: use `await ctx.with_session(function)`")
        if self._closed:
            raise UsageError("ctx.session cannot be used after its handler has returned")
        if self._session is None:
            session = sessions.open_session(self._database, self._app.session_factory, Begin.HANDLER)
            if self._database.dialect.name == "sqlite":
                self._take_write_lock(session)
            self._session = session
        return self._session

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
        session = self._session
        if session is None:
            return None
        session.flush()
        if not session.in_transaction():
            return None
        tx = self._database.take_over(session.connection())
        if not outcomes.complete_one(tx, self._task.item.id, self._task.origin.token):
            return False
        sessions.commit(session)
        return True

    def discard(self) -> None:
        """Roll back whatever the session has not committed."""
        session, self._session = self._session, None
        if session is not None:
            try:
                sessions.close(session)
            except Exception:
                session.invalidate()
            if time.monotonic() - self._locked_at > _LONG_LOCK_SECONDS:
                time.sleep(0.01)

    def close(self) -> None:
        self._closed = True
        self.discard()

    def _take_write_lock(self, session: Session) -> None:
        """The wait is other handlers' doing, so it does not count towards this one's time-out."""
        left = self.deadline - time.monotonic()
        self.move_deadline(math.inf)
        try:
            session.connection()
        finally:
            self._locked_at = time.monotonic()
            self.move_deadline(self._locked_at + left)
