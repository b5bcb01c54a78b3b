"""Where a worker process learns of work: the interface of the two transports, and the one that needs no broker."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence

from cronfan.model.item_states import Lane
from cronfan.store import outbox
from cronfan.store.claims import Claim
from cronfan.store.db.database import Database
from cronfan.store.db.listener import listen

Claimer = Callable[[Sequence[int] | None], Claim]
"""Claims these items, or, given None, the oldest ones in the outbox."""


class Transport:
    """All methods are called from the dispatcher's thread. The defaults suit a transport that holds nothing."""

    transport: str
    connected = True

    def waiting(self) -> Collection[str]:
        """The jobs that may have work."""
        raise NotImplementedError

    def take(self, job: str, limit: int, claim: Claimer) -> Claim:
        raise NotImplementedError

    def finished(self, job: str, item_ids: Iterable[int], appetite: int) -> None:
        """The outcomes of these items are committed, and the process has room for `appetite` of the job's items."""

    def stand_back(self) -> None:
        """The process can start nothing for now, so it must keep no work from others."""

    def close(self) -> None:
        """Let go of everything."""


class TableTransport(Transport):
    transport = "table"

    def __init__(self, database: Database, jobs: Collection[str], lane: Lane, poll_seconds: float) -> None:
        self._database, self._jobs, self._lane = database, frozenset(jobs), lane
        self._poll_seconds = poll_seconds
        self._poll_at = 0.0
        self._due: set[str] = set()
        self._closed = threading.Event()

    def listen(self, wake: Callable[[], object]) -> None:
        def on_job(job: str) -> None:
            if job in self._jobs and job not in self._due:
                self._due.add(job)
                wake()

        listen(self._database, on_job, self._closed)

    def waiting(self) -> Collection[str]:
        if time.monotonic() >= self._poll_at:
            self._poll_at = time.monotonic() + self._poll_seconds * 0.9
            with self._database.read() as tx:
                found = outbox.jobs_with_due_rows(tx, self._lane, besides=self._due.copy())
            self._due.update(self._jobs.intersection(found))
        return self._due.copy()

    def take(self, job: str, limit: int, claim: Claimer) -> Claim:
        # Before the claim, so that a notification which arrives during it is not forgotten.
        self._due.discard(job)
        result = claim(None)
        if result.used >= limit or result.wait is not None:
            self._due.add(job)
        return result

    def close(self) -> None:
        self._closed.set()
