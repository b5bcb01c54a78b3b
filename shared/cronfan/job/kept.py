"""What a handler has enqueued without a session. It stays in memory, to be stored with the handler's outcome."""

import os
import threading
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

from cronfan.errors import UsageError
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.items.inserts import Batch

Write = Callable[[Tx, Batch], object]

# A handler's threads may enqueue while its call ends. One lock serves all calls, most of which enqueue nothing.
_lock = threading.Lock()


class _Enqueue(NamedTuple):
    batch: Batch
    write: Write


class KeptItems:
    def __init__(self, database: Database) -> None:
        self._database, self._pid = database, os.getpid()
        self._enqueues: list[_Enqueue] = []
        self._keys: set[tuple[str, str | None, str]] = set()
        self._closed = self._failed = False

    def __len__(self) -> int:
        return len(self._enqueues)

    def takes(self, database: Database, job: str) -> bool:
        """False if no outcome is left to join."""
        if os.getpid() != self._pid:
            return False
        if self._closed and self._failed:
            raise UsageError(
                f"job {job!r}: the handler that started this thread or task has failed, and what it enqueues "
                "is dropped. To enqueue all the same, pass detached=True"
            )
        if not self._closed and database.url != self._database.url:
            raise UsageError(
                f"job {job!r} is in another database, so its item cannot be stored with this handler's "
                "outcome. Pass detached=True, and a key that is the same on every attempt"
            )
        return not self._closed

    def add(self, database: Database, batch: Batch, write: Write, period: str | None = None) -> list[bool] | None:
        """Returns for each row whether its key is new in this call, or None if no outcome is left to join."""
        # A forked process may have been given the lock while another thread held it.
        if os.getpid() != self._pid:
            return None
        with _lock:
            if not self.takes(database, batch.job):
                return None
            self._enqueues.append(_Enqueue(batch, write))
            return [self._note((batch.job, period, key)) for key, _ in batch.rows]

    def has(self, job: str, period: str | None, key: str) -> bool:
        return not self._closed and (job, period, key) in self._keys

    def close(self, *, failed: bool) -> None:
        """The handler has ended, and nothing more is kept."""
        with _lock:
            self._failed, self._closed = failed, True

    def drop(self, count: int | None = None) -> None:
        """All of the enqueues, or the first so many."""
        del self._enqueues[:count]

    def take(self) -> "KeptItems":
        """Move the enqueues so far to a new object, to be stored with a checkpoint."""
        taken = KeptItems(self._database)
        with _lock:
            taken._enqueues, self._enqueues = self._enqueues, []
        return taken

    def jobs(self) -> list[str]:
        """That of each enqueue."""
        return [each.batch.job for each in self._enqueues if each.batch.rows]

    def forget(self, jobs: Iterable[str]) -> None:
        """Drop one enqueue for each of these, since an earlier call has stored it."""
        with _lock:
            for job in jobs:
                places = (at for at, each in enumerate(self._enqueues) if each.batch.job == job and each.batch.rows)
                if (place := next(places, None)) is not None:
                    del self._enqueues[place]

    def store(self, tx: Tx) -> None:
        """As if each were enqueued in turn, but neighbours that differ only in their rows share their statements."""
        alike: list[_Enqueue] = []
        for each in self._enqueues:
            if alike and _shape(each) != _shape(alike[0]):
                _store_together(tx, alike)
                alike = []
            alike.append(each)
        if alike:
            _store_together(tx, alike)

    def _note(self, name: tuple[str, str | None, str]) -> bool:
        is_new = name not in self._keys
        self._keys.add(name)
        return is_new


kept_items: ContextVar[KeptItems | None] = ContextVar("cronfan_kept_items", default=None)
"""Those of the call that this code runs in."""


def _shape(enqueue: _Enqueue) -> object:
    return enqueue.write, replace(enqueue.batch, rows=(), groups={})


def _store_together(tx: Tx, alike: list[_Enqueue]) -> None:
    rows = [row for each in alike for row in each.batch.rows]
    # Backwards, since the first of two items with one key is the one that is stored.
    groups = {key: group for each in reversed(alike) for key, group in each.batch.groups.items()}
    alike[0].write(tx, replace(alike[0].batch, rows=rows, groups=groups))
