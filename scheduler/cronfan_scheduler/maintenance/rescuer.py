"""Taking items back from workers that have fallen silent."""

import logging
from datetime import datetime, timedelta

from cronfan.engine import releasing
from cronfan.engine.outcomes import Outcome
from cronfan.model.item_states import endings_after_loss
from cronfan.store.cluster import workers
from cronfan.store.cluster.leases import Term
from cronfan.store.cluster.workers import Worker

log = logging.getLogger("cronfan.scheduler")


class Rescuer:
    """A worker's silence counts only while the leader itself could write, so an outage expires no lease."""

    def __init__(self, term: Term) -> None:
        self._term = term
        self._last_write: datetime | None = None
        self._steady_since: datetime | None = None

    def rescue(self) -> int:
        """Returns how many workers were given up. It must be called several times per lease."""
        previous, self._last_write = self._last_write, None
        # A write transaction, since on SQLite it has to wait for the same lock as the heartbeats.
        with self._term.database.write() as tx:
            now, everyone = tx.now, workers.everyone(tx)
        longest_gap = timedelta(seconds=self._term.database.settings.lease_seconds / 2)
        if previous is None or self._steady_since is None or now - previous > longest_gap:
            self._steady_since = now
        self._last_write = now
        steady_for = (now - self._steady_since).total_seconds()
        silent = [worker for worker in everyone if worker.silent(now) and steady_for > worker.lease_seconds]
        return sum(self._give_up(worker, now) for worker in silent)

    def _give_up(self, seen: Worker, now: datetime) -> bool:
        error = f"Its worker, {seen.name}, was silent for {seen.lease_seconds:g} s"
        with self._term.write() as tx:
            worker = workers.lock(tx, seen.id)
            if worker is None or not worker.silent(now):
                return False
            endings = endings_after_loss(worker.threads)
            count = releasing.retire(tx, worker, lambda item_id, token: Outcome(item_id, token, next(endings), error))
        log.warning("Gave up the silent worker %s, and took back its %d items", worker.name, count)
        return True
