"""The loop of a worker process: record what has finished, and claim what there is room for."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cronfan import Job
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.settings import Settings
from cronfan.store.claims import Claim
from cronfan_worker.process.pool import Pool, drain
from cronfan_worker.process.prefetch import MAX_BATCH, Prefetch
from cronfan_worker.process.tasks import Task
from cronfan_worker.process.worker_store import WorkerStore, returned
from cronfan_worker.transports.table import Transport

log = logging.getLogger("cronfan.worker")

# While claimed items wait for a thread, the loop looks this often whether they are getting one.
_TICK_SECONDS = 0.01
# How long outcomes, and a stream of quick items, may gather into a batch.
_GATHER_SECONDS = 0.025
# An item that has waited this long for a thread is better off with another worker.
_STUCK_SECONDS = 0.25
_DURATIONS_SECONDS = 1


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        jobs: Sequence[Job[Any]],
        store: WorkerStore,
        transport: Transport,
        pool: Pool,
        threads: int,
        *,
        isolated: bool,
    ) -> None:
        self._settings, self._store, self._transport, self._pool, self._threads = (
            settings,
            store,
            transport,
            pool,
            threads,
        )
        self._prefetches = {job.name: Prefetch(job, threads, batching=not isolated) for job in jobs}
        self._held: set[int] = set()
        self._unrecorded: dict[str, list[Task]] = defaultdict(list)
        self._stray_checks: list[float] = []
        self._stopping = False
        self._recorded_at = self._durations_at = 0.0
        self._ready_before, self._ready_at = 0, 0.0
        self.last_turn = self._worked_at = time.monotonic()

    def run(self, wake: threading.Event) -> None:
        """Until `stop` was called and every started item has been recorded."""
        error_log, never = ThrottledLog(log), threading.Event()
        longest_wait = min(2, self._settings.lease_seconds / 5)
        while not self._stopping or self._held:
            wake.clear()
            try:
                pause = self._turn()
            except Exception as error:
                error_log.report("claim or complete items", error)
                pause = keep_trying(self._turn, "claim or complete items", error_log, never, longest_wait=longest_wait)
            if pause and (self._held or not self._stopping):
                wake.wait(pause)

    def stop(self) -> None:
        self._stopping = True

    def _turn(self) -> float:
        """Returns how long to wait before the next turn."""
        now, ready = time.monotonic(), self._pool.ready
        self._tend_ready(now)
        if not ready or len(self._pool.finished) >= MAX_BATCH or now - self._recorded_at >= _GATHER_SECONDS:
            self._collect(drain(self._pool.finished), now)
        self._record()
        self._keep_house(now)
        pause = self._settings.poll_seconds
        if self._stopping or (self._free_threads() <= 0 and not ready and now - self._worked_at > _STUCK_SECONDS):
            self._transport.stand_back()
        elif self._free_threads() > 0 or now - self._worked_at <= _STUCK_SECONDS:
            pause = min(pause, self._claim())
        self.last_turn = time.monotonic()
        return min(pause, _TICK_SECONDS) if ready or self._pool.finished else pause

    def _free_threads(self) -> int:
        """Negative by the number of items that wait for a thread."""
        return self._threads - len(self._held) + len(self._pool.finished)

    def _tend_ready(self, now: float) -> None:
        try:
            oldest = self._pool.ready[0]
        except IndexError:
            return
        waited = now - oldest.origin.claimed_at
        if self._stopping or (waited > _STUCK_SECONDS and self._free_threads() + len(self._pool.ready) <= 0):
            for task in self._pool.take_back():
                task.outcome = returned(task.item.id, task.origin.token)
                self._unrecorded[task.origin.job.name].append(task)
        elif now - self._ready_at >= _TICK_SECONDS:
            # Items that were expected to be quick are not, if one thread starts fewer than two per millisecond.
            if self._ready_before - len(self._pool.ready) < 2000 * (now - self._ready_at):
                self._pool.keep_awake(self._threads)
            self._ready_before, self._ready_at = len(self._pool.ready), now

    def _collect(self, tasks: list[Task], now: float) -> None:
        if tasks:
            self._recorded_at = self._worked_at = now
        for task in tasks:
            self._unrecorded[task.origin.job.name].append(task)

    def _record(self) -> None:
        for job, tasks in list(self._unrecorded.items()):
            self._store.record(job, tasks)
            del self._unrecorded[job]
            prefetch, ids = self._prefetches[job], [task.item.id for task in tasks]
            prefetch.observe(tasks)
            prefetch.held -= len(ids)
            if prefetch.job.definition.concurrency is not None:
                prefetch.not_before = 0
            self._held.difference_update(ids)
            self._transport.finished(job, ids, self._threads + 3 * prefetch.ahead)

    def _keep_house(self, now: float) -> None:
        if self._stray_checks and now >= self._stray_checks[0]:
            self._store.release_strays(self._held)
            del self._stray_checks[0]
        if now >= self._durations_at:
            self._durations_at = now + _DURATIONS_SECONDS
            self._store.save_durations()

    def _claim(self) -> float:
        """Give each waiting job a turn, the one with the least in hand first. Returns when to try again."""
        waiting, now = [self._prefetches[job] for job in self._transport.waiting()], time.monotonic()
        pause = min((prefetch.not_before - now for prefetch in waiting if prefetch.not_before > now), default=math.inf)
        turns = sorted(
            (prefetch for prefetch in waiting if prefetch.not_before <= now),
            key=lambda prefetch: (prefetch.held, prefetch.served_at),
        )
        for position, prefetch in enumerate(turns):
            free = self._free_threads()
            room = prefetch.ahead + (math.ceil(free / (len(turns) - position)) if free > 0 else free)
            if room <= 0 or (free <= 0 and room < prefetch.ahead / 2):
                # Those behind it wait too, or a quick job would keep the threads from a slow one for ever.
                break
            self._take(prefetch, min(room, MAX_BATCH))
            pause = 0
        return pause

    def _take(self, prefetch: Prefetch, limit: int) -> None:
        tasks: list[Task] = []

        def claim(ids: Sequence[int] | None) -> Claim:
            result, tasks[:] = self._store.claim(prefetch.job, limit, ids)
            return result

        try:
            result = self._transport.take(prefetch.job.name, limit, claim)
        except Exception:
            # The claim may have committed all the same, or may still be on its way to the server.
            self._stray_checks = [0, time.monotonic() + self._settings.lease_seconds]
            raise
        now = prefetch.served_at = time.monotonic()
        if result.wait is not None:
            prefetch.not_before = now + result.wait
        elif prefetch.ahead == MAX_BATCH and 4 <= result.used < limit:
            prefetch.not_before = now + _GATHER_SECONDS
        if tasks:
            self._worked_at = now
            prefetch.held += len(tasks)
            self._held.update(task.item.id for task in tasks)
            self._pool.ready.extend(tasks)
            self._ready_before, self._ready_at = len(self._pool.ready), now
            self._pool.keep_awake(1 if prefetch.quick and len(self._held) == prefetch.held else self._threads)
