"""The supervisor's database work. It has its own thread, so that time-outs are enforced while the database is away."""

import logging
import math
import threading
import time
from collections.abc import Collection
from contextlib import closing

from cronfan.engine import releasing
from cronfan.errors import NewerFormat
from cronfan.model.item_states import Lane
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster import workers
from cronfan.store.db.database import Database
from cronfan.store.db.lookout import Lookout
from cronfan.store.items import outbox
from cronfan.store.schema import formats
from cronfan_worker.liveness import ProgressWatch, stack_of
from cronfan_worker.supervisor.child import OutcomeOf

log = logging.getLogger("cronfan.worker")

_POLL_SECONDS = 0.5


class Reaper:
    def __init__(self, database: Database, jobs: Collection[str]) -> None:
        self.isolated_work_seen_at = -math.inf
        """When items were last seen that wait for an isolated process."""
        self.silent: frozenset[int] = frozenset()
        """The worker processes that have sent no heartbeat for a long time. The supervisor sets this."""
        self.given_up: frozenset[int] = frozenset()
        """Those of them whose items the leader has taken back."""
        self.refused: NewerFormat | None = None
        """Why this worker must stop."""
        self._database, self._jobs = database, frozenset(jobs)
        self._deaths: dict[int, OutcomeOf] = {}
        self._wake = threading.Event()
        self._closing = False
        self._steps = 0
        self._watch = ProgressWatch(database.settings.lease_seconds)
        self._start_thread()

    def report_death(self, worker_id: int, outcome_of: OutcomeOf) -> None:
        """The process is certainly gone, so its items need not wait for its lease to end."""
        self._deaths[worker_id] = outcome_of
        self._wake.set()

    def restart_if_stuck(self, seconds_passed: float) -> None:
        """A thread cannot be killed, so a new one takes over. The old one ends if it ever wakes."""
        if self._watch.is_stuck(self._steps, seconds_passed):
            message = "The reaper has made no progress for %g s, and is restarted"
            log.error(message, self._watch.limit, extra={"traceback": stack_of(self._thread)})
            self._steps += 1
            self._start_thread()

    def close(self, seconds: float) -> None:
        """The deaths that cannot be recorded in that time are left to the leader's rescuer."""
        self._closing = True
        self._wake.set()
        self._thread.join(seconds)

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._run, name="cronfan-reaper", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        with closing(Lookout(self._database, outbox.JOBS_WITH_DUE_ROWS[Lane.ISOLATED], self._jobs)) as lookout:
            self._keep_watch(lookout)

    def _keep_watch(self, lookout: Lookout) -> None:
        error_log = ThrottledLog(log)
        while self._thread is threading.current_thread() and (not self._closing or self._deaths):
            self._wake.clear()
            try:
                self._record_deaths()
                self._poll(lookout)
            except NewerFormat as error:
                self.refused = error
                return
            except Exception as error:
                error_log.report("look after lost items", error)
            self._steps += 1
            if not self._closing or self._deaths:
                self._wake.wait(_POLL_SECONDS)

    def _record_deaths(self) -> None:
        for worker_id, outcome_of in self._deaths.copy().items():
            with self._database.write() as tx:
                formats.refuse_newer(tx)
                worker = workers.lock(tx, worker_id)
                count = releasing.retire(tx, worker, outcome_of) if worker else 0
            self._deaths.pop(worker_id, None)
            if worker and count:
                log.warning("Took back %d items from the ended process %s", count, worker.name)

    def _poll(self, lookout: Lookout) -> None:
        if not (lookout.look() or self.silent):
            return
        with self._database.read() as tx:
            if self._jobs.intersection(outbox.jobs_with_due_rows(tx, Lane.ISOLATED)):
                self.isolated_work_seen_at = time.monotonic()
            if silent := self.silent:
                self.given_up = silent - {worker.id for worker in workers.everyone(tx)}
