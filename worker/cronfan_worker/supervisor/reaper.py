"""The supervisor's database work. It has its own thread, so that time-outs are enforced while the database is away."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection

from cronfan.model.item_states import Lane
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import outbox, workers
from cronfan.store.db.database import Database
from cronfan_worker.supervisor.child import OutcomeOf

log = logging.getLogger("cronfan.worker")

_POLL_SECONDS = 0.5


class Reaper:
    def __init__(self, database: Database, jobs: Collection[str]) -> None:
        self.suspects_seen_at = float("-inf")
        """When items were last seen that are due to run alone."""
        self.silent: frozenset[int] = frozenset()
        """The worker processes that the supervisor has not heard from for a long time."""
        self.given_up: frozenset[int] = frozenset()
        """Those of them whose items the leader has taken back."""
        self._database, self._jobs = database, frozenset(jobs)
        self._deaths: deque[tuple[int, OutcomeOf]] = deque()
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="cronfan-reaper", daemon=True)
        self._thread.start()

    def report_death(self, worker_id: int, outcome_of: OutcomeOf) -> None:
        """The process is certainly gone, so its items need not wait for its lease to end."""
        self._deaths.append((worker_id, outcome_of))
        self._wake.set()

    def close(self, seconds: float) -> None:
        """What cannot be recorded in that time is left to the leader's rescue."""
        self._closing = True
        self._wake.set()
        self._thread.join(seconds)

    def _run(self) -> None:
        error_log = ThrottledLog(log)
        while not self._closing or self._deaths:
            self._wake.clear()
            try:
                self._record_deaths()
                with self._database.read() as tx:
                    if self._jobs.intersection(outbox.jobs_with_due_rows(tx, Lane.ISOLATED)):
                        self.suspects_seen_at = time.monotonic()
                    if silent := self.silent:
                        self.given_up = silent - {worker.id for worker in workers.everyone(tx)}
            except Exception as error:
                error_log.report("look after lost items", error)
            if not self._closing or self._deaths:
                self._wake.wait(_POLL_SECONDS)

    def _record_deaths(self) -> None:
        while self._deaths:
            worker_id, outcome_of = self._deaths[0]
            with self._database.write() as tx:
                worker = workers.lock(tx, worker_id)
                count = workers.retire(tx, worker, outcome_of) if worker else 0
            self._deaths.popleft()
            if worker and count:
                log.warning("Took back %d items from the ended process %s", count, worker.name)
