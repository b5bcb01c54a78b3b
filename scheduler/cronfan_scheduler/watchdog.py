"""Noticing that one of the scheduler's loops is stuck.

A loop makes progress whenever the database answers its thread, and for as long as it is inside `waiting()`.
"""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from sqlalchemy import Connection, Engine, event

from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.driver import Begin

# Counting a large table gets this much longer.
_SURVEY_LEASES = 2


class Loop(threading.Thread):
    def __init__(self, doing: str, run: Callable[[], object]) -> None:
        super().__init__(target=run, name=f"cronfan: {doing}", daemon=True)
        self.doing = doing
        self.stalled_seconds = 0.0
        self.extra_seconds = 0.0
        """How much longer than usual its next step may take."""
        self.waits = 0
        """How many `waiting()` blocks the thread is in."""
        self.writing_on: Connection | None = None

    def stack(self) -> str:
        frame = sys._current_frames().get(self.ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def abandon(self) -> None:
        """A thread cannot be killed, but its transaction can. On SQLite, nothing else would free the write lock."""
        if connection := self.writing_on:
            # Closing waits for a statement that is under way, and the caller must not.
            threading.Thread(target=connection.invalidate, name="cronfan-abandon", daemon=True).start()


class Watchdog:
    def __init__(self) -> None:
        self._loops: list[Loop] = []
        self._lock = threading.Lock()

    def start(self, doing: str, run: Callable[[], object]) -> Loop:
        """Run a loop in a thread of its own, and watch it until it returns."""
        loop = Loop(doing, run)
        with self._lock:
            loop.start()
            self._loops.append(loop)
        return loop

    def stalled(self, seconds: float) -> list[Loop]:
        """The loops that have made no progress for that long."""
        return [loop for loop in self._loops if loop.stalled_seconds >= seconds + loop.extra_seconds]

    def count(self, seconds: float) -> None:
        """Let time pass. No clock is read, so the time for which the whole process was frozen does not count."""
        with self._lock:
            self._loops = [loop for loop in self._loops if loop.is_alive()]
        for loop in self._loops:
            loop.stalled_seconds = 0 if loop.waits else loop.stalled_seconds + seconds


@contextmanager
def waiting() -> Iterator[None]:
    """For a wait that a restart would not shorten: a pause, the broker's answer, or SQLite's write lock."""
    loop = _current_loop()
    loop.waits += 1
    try:
        yield
    finally:
        loop.waits -= 1
        loop.stalled_seconds = 0


class WatchedDatabase(Database):
    def engine(self, mode: Begin | None = None) -> Engine:
        engine = super().engine(mode)
        if not event.contains(engine, "after_cursor_execute", _note_progress):
            event.listen(engine, "after_cursor_execute", _note_progress)
        return engine

    @contextmanager
    def read(self) -> Iterator[Tx]:
        try:
            with super().read() as tx:
                yield tx
        finally:
            # An error counts too. A restart would not bring the database back.
            _note_progress()

    @contextmanager
    def survey(self) -> Iterator[Tx]:
        loop = _current_loop()
        loop.extra_seconds = _SURVEY_LEASES * self.settings.lease_seconds
        try:
            with super().survey() as tx:
                yield tx
        finally:
            loop.stalled_seconds = loop.extra_seconds = 0

    def write(self, *, lock_wait: float | None = None) -> AbstractContextManager[Tx]:
        return self._writing(super().write(lock_wait=lock_wait))

    def write_once(self) -> AbstractContextManager[Tx]:
        return self._writing(super().write_once())

    @contextmanager
    def _writing(self, transaction: AbstractContextManager[Tx]) -> Iterator[Tx]:
        loop = _current_loop()
        try:
            with ExitStack() as stack:
                with nullcontext() if self.dialect.concurrent_writers else waiting():
                    tx = stack.enter_context(transaction)
                loop.writing_on = tx.connection
                yield tx
        finally:
            loop.writing_on, loop.stalled_seconds = None, 0


_UNWATCHED = Loop("stand in for every other thread", lambda: None)


def _current_loop() -> Loop:
    thread = threading.current_thread()
    return thread if isinstance(thread, Loop) else _UNWATCHED


def _note_progress(*_: object) -> None:
    _current_loop().stalled_seconds = 0
