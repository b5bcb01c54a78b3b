"""The transport that needs no broker: it polls the outbox table, and on PostgreSQL also listens for notifications."""

import threading
import time
from collections.abc import Callable, Collection

from cronfan.model.item_states import Lane
from cronfan.store.db.database import Database
from cronfan.store.db.listener import listen
from cronfan.store.db.lookout import Lookout
from cronfan.store.items import outbox
from cronfan.store.items.claims import Claim
from cronfan.store.items.first_items import FirstItems
from cronfan_worker.transports.interface import Claimer, Transport


class TableTransport(Transport):
    polls = True

    def __init__(self, database: Database, jobs: Collection[str], lane: Lane, poll_seconds: float) -> None:
        self._database, self._jobs, self._lane = database, frozenset(jobs), lane
        self._poll_seconds = poll_seconds
        self._poll_at, self._lookout = 0.0, Lookout(database, outbox.JOBS_WITH_DUE_ROWS[lane], jobs)
        self._due: set[str] = set()
        self._closed = threading.Event()

    def listen(self, wake: Callable[[], object]) -> None:
        def on_job(job: str) -> None:
            if job in self._jobs and job not in self._due:
                self._due.add(job)
                wake()

        listen(self._database, on_job, self._closed)

    def waiting(self, besides: Collection[str]) -> Collection[str]:
        if time.monotonic() >= self._poll_at:
            # A little early, or a dispatcher that wakes once per interval would just miss every second poll.
            self._poll_at = time.monotonic() + self._poll_seconds * 0.9
            if self._due or self._lookout.look():
                self._lookout.close()
                with self._database.read() as tx:
                    found = outbox.jobs_with_due_rows(tx, self._lane, besides=self._due.copy())
                self._due.update(self._jobs.intersection(found))
        return self._due.difference(besides)

    def take(self, job: str, limit: int, claim: Claimer) -> Claim:
        # Removed before the claim, so that a notification which arrives during it is not forgotten.
        self._due.discard(job)
        result = claim(None)
        if result.used >= limit or result.wait is not None:
            self._due.add(job)
        return result

    def take_first_items(self, jobs: Collection[str], claim: Callable[[], FirstItems]) -> FirstItems:
        self._due.difference_update(jobs)
        result = claim()
        self._due.update(result.not_reached, result.have_more)
        return result

    def close(self) -> None:
        self._closed.set()
        self._lookout.close()
