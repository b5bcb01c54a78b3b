"""The main loop of a worker process: record what has finished, and claim what there is room for."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from cronfan import Job
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.settings import Settings
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.items.claims import Claim
from cronfan.store.items.first_items import FirstItems
from cronfan_worker.liveness import Loop
from cronfan_worker.policy import TICK_SECONDS, Policy, free_threads
from cronfan_worker.process.completer import Completer
from cronfan_worker.process.pool import Runner, drain
from cronfan_worker.process.running_items import CHECK_SECONDS, RunningItems
from cronfan_worker.process.tasks import Task
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.transports.interface import Transport

log = logging.getLogger("cronfan.worker")

_SAVE_DURATIONS_SECONDS = 1
# By then the last durations are saved, and nothing is left that a timer would have to do.
_REST_AFTER_SECONDS = 2
_BUSY_WARNING_LEASES = 2
# A hold can be lifted, and a batch can fill up, at any moment.
_ASK_AGAIN_SECONDS = 0.5


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        jobs: Sequence[Job[Any]],
        store: WorkerStore,
        transport: Transport,
        pool: Runner,
        running: RunningItems,
        threads: int,
        share: int,
        wake: threading.Event,
        *,
        isolated: bool,
    ) -> None:
        self.steps = 0
        """Rises with every turn and database call, failed ones too. It stands still only if this loop is stuck."""
        self._last_good_turn = now = time.monotonic()
        self.store, self.transport, self._pool, self._threads = store, transport, pool, threads
        self._running, self._share, self._wake = running, share, wake
        self._lease = settings.lease_seconds
        self._idle_seconds = min(settings.poll_seconds, self._lease / 5)
        self._jobs = {job.name: job for job in jobs}
        # A limit counts claims, so a limited job's item must start as soon as it is claimed. A batch is large enough.
        ahead = {job.name: not (isolated or job.definition.limited or job.definition.batch) for job in jobs}
        priorities = {job.name: job.definition.priority for job in jobs}
        with_budget = [job.name for job in jobs if job.definition.stop_at]
        self._policy = Policy(threads, ahead, _BUSY_WARNING_LEASES * self._lease, now, priorities, with_budget)
        self._completer = Completer(store)
        self._held: set[Task] = set()
        """Claimed and not yet recorded."""
        self._in_pool: Counter[str] = Counter()
        self._stopping = False
        self._release_strays_at = now + self._lease
        self._save_durations_at = self._busy_at = now

    def run(self) -> None:
        """Until `stop` was called and every started item has been recorded."""
        error_log, never = ThrottledLog(log), threading.Event()
        longest_wait = min(2, self._lease / 5)
        while not self._stopping or self._held:
            self._wake.clear()
            try:
                pause = self._turn()
            except Exception as error:
                # A claim may have committed without its reply arriving, or another server may have taken over.
                self._release_strays_at = 0
                if fault_of(error) is Fault.CONFLICT:
                    # Workers that are busy with the same job can deadlock. The victim only has to try again.
                    continue
                error_log.report("claim or complete items", error)
                pause = keep_trying(self._turn, "claim or complete items", error_log, never, longest_wait=longest_wait)
            if pause and (self._held or not self._stopping):
                self._wake.wait(pause)

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()

    def is_ready(self) -> bool:
        return self.transport.connected and time.monotonic() - self._last_good_turn < self._lease

    def loops(self, thread: threading.Thread) -> list[Loop]:
        """Those without which it gets no work done, if it runs on that thread."""
        return [Loop("dispatcher", lambda: self.steps, thread), *self.transport.loops]

    def _turn(self) -> float:
        """Returns how long to wait before the next turn."""
        self.steps += 1
        now, pause = time.monotonic(), self._idle_seconds
        self._check_ready_tasks(now)
        if self._policy.should_record(len(self._pool.finished), len(self._pool.ready), now):
            self._collect(drain(self._pool.finished))
        self._record(now)
        self._do_periodic_work(now)
        busy = self._busy()
        if self._stopping:
            self.transport.pause(self._jobs)
        elif not self._policy.is_saturated(self._threads - busy.total(), now):
            full = [name for name, count in busy.items() if self._policy.is_saturated(self._share - count, now, name)]
            if full and not self._pool.ready:
                self.transport.pause(full)
                self._warn_if_busy_too_long(now, full[0])
            pause = min(pause, self._claim_round(full))
        elif not self._pool.ready:
            self.transport.pause(self._jobs)
            self._warn_if_busy_too_long(now)
        self._last_good_turn = time.monotonic()
        if self._held:
            self._busy_at = now
        if not self.transport.polls and now - self._busy_at > _REST_AFTER_SECONDS:
            return self._lease / 5
        if self._pool.ready or self._pool.finished:
            return min(pause, TICK_SECONDS)
        return min(pause, CHECK_SECONDS) if self._held else pause

    def _busy(self) -> Counter[str]:
        """By job: the calls that have a thread or wait for one."""
        return self._in_pool - Counter([task.origin.job.name for task in self._pool.finished.copy()])

    def _free_threads(self, name: str) -> int:
        """For that job. Negative by the number of items that wait for a thread."""
        return free_threads(name, self._busy(), self._threads, self._share)

    def _check_ready_tasks(self, now: float) -> None:
        try:
            first = self._pool.ready[0].origin
        except IndexError:
            return
        ready, free = len(self._pool.ready), self._free_threads(first.job.name)
        if self._stopping or self._policy.should_hand_back(first.claimed_at, free, ready, now):
            tasks = drain(self._pool.ready)
            for task in tasks:
                task.hand_back()
            self._collect(tasks)
        elif self._policy.needs_every_thread(ready, now):
            self._pool.wake(self._threads)

    def _collect(self, tasks: list[Task]) -> None:
        self._in_pool -= Counter([task.origin.job.name for task in tasks])
        self._completer.add(tasks)
        for task in tasks:
            if task.companions:
                self._completer.add(task.companions)

    def _record(self, now: float) -> None:
        for tasks in self._completer.flush(now):
            self.steps += 1
            job = tasks[0].origin.job
            self._held.difference_update(tasks)
            payload_chars = sum([len(task.item.payload) for task in tasks])
            if seconds := [task.seconds for task in tasks if task.starts_call]:
                self._policy.recorded(job.name, seconds, payload_chars, now)
            if job.definition.limits_concurrency:
                self._policy.concurrency_freed(job.name)
            self.transport.finished(job.name, [task.item.id for task in tasks], self._policy.prefetch(job.name))

    def _do_periodic_work(self, now: float) -> None:
        self._running.check(now)
        if now >= self._release_strays_at:
            # Also without an error, because a pooler or proxy can switch servers without breaking a connection.
            self.store.release_strays({task.claim for task in self._held}, self._jobs)
            self._release_strays_at = now + self._lease
        if now >= self._save_durations_at:
            self._save_durations_at = now + _SAVE_DURATIONS_SECONDS
            self.store.save_durations()

    def _claim_round(self, full: Collection[str]) -> float:
        """Give each waiting job a turn, but for those with no room. Returns how long to wait before the next round."""
        if waiting := self.transport.waiting(full):
            self._busy_at = time.monotonic()
        names, pause = self._policy.order(waiting, time.monotonic())
        for position, name in enumerate(names):
            overtaking = self._policy.overtakes(name, self._next_to_start())
            if not overtaking and self._claim_first_items(names[position:]):
                return 0
            size = overtaking or self._policy.claim_size(
                name, self._free_threads(name), self._policy.equals(names[position:])
            )
            if not size:
                if self._share < self._threads and self._busy().keys() == {name}:
                    # It has had its share, and the last thread is for the others.
                    continue
                break
            claim = self._claim(self._jobs[name], size, in_front=overtaking > 0)
            pause = 0
            if claim.used >= size and self._policy.equals(names[position:]) == 1 and position + 1 < len(names):
                # It may have more, which goes before the jobs of a lower priority.
                break
        return pause

    def _claim_first_items(self, names: Sequence[str]) -> bool:
        """Serve the first of these jobs and many others with one claim, if that suits them. Returns whether it did."""
        if not (self.transport.polls and self.store.claims_across_jobs):
            return False
        sharing, size = self._policy.sharing_a_claim(names, self._threads - self._busy().total())
        if not size:
            return False
        self.steps += 1
        tasks: list[Task] = []

        def claim() -> FirstItems:
            result, tasks[:] = self.store.claim_first_items([self._jobs[name] for name in sharing], size)
            return result

        try:
            result = self.transport.take_first_items(sharing, claim)
        except Exception:
            # It may be one job's trouble, which their own claims keep from the others.
            for name in sharing:
                self._policy.saw_stream(name, True)
            raise
        for name in result.have_more:
            self._policy.saw_stream(name, True)
        now, counts = time.monotonic(), Counter([task.origin.job.name for task in tasks])
        for name, count in counts.items():
            self._policy.claimed(name, count, count, None, now)
        self._held.update(tasks)
        self._in_pool += counts
        self._pool.ready.extend(tasks)
        if tasks:
            self._pool.wake(self._policy.threads_to_wake(tasks[0].origin.job.name, len(self._pool.ready), now))
        return True

    def _next_to_start(self) -> str | None:
        try:
            return self._pool.ready[0].origin.job.name
        except IndexError:
            return None

    def _claim(self, job: Job[Any], size: int, *, in_front: bool) -> Claim:
        self.steps += 1
        tasks: list[Task] = []

        def claim(ids: Sequence[int] | None) -> Claim:
            result, tasks[:] = self.store.claim(job, size, ids)
            return result

        began = time.monotonic()
        try:
            result = self.transport.take(job.name, self.store.batch_size(job) or size, claim)
        except Exception:
            # If it waited in vain for a lock on this job's limit, the other jobs now get their share of the time.
            now = time.monotonic()
            self._policy.claimed(job.name, size, 0, min(now - began, self._lease / 2), now)
            raise
        now = time.monotonic()
        may_end_sooner = result.held or job.definition.batch_wait
        wait = min(result.wait, _ASK_AGAIN_SECONDS) if result.wait and may_end_sooner else result.wait
        self._policy.claimed(job.name, size, result.calls, wait, now)
        self._policy.saw_stream(job.name, result.used >= min(size, 2) or wait is not None)
        if tasks:
            self._held.update(tasks)
            del tasks[result.calls :]
            self._in_pool[job.name] += len(tasks)
            if in_front:
                self._pool.ready.extendleft(reversed(tasks))
            else:
                self._pool.ready.extend(tasks)
            self._pool.wake(self._policy.threads_to_wake(job.name, len(self._pool.ready), now))
        return result

    def _warn_if_busy_too_long(self, now: float, name: str | None = None) -> None:
        if not (seconds := self._policy.busy_too_long(now, name)):
            return
        self._policy.warned(now)
        # The transport cannot tell: a broker sends nothing to a process that holds all the messages it asked for.
        if self.store.has_due_items([name] if name else self._jobs):
            jobs = name or ", ".join(sorted({task.origin.job.name for task in self._held}))
            log.warning(
                "Every thread%s has been busy with %s for %.0f s, and more work is waiting. If these handlers hang, "
                "give them a timeout; if not, add threads or workers",
                " that one job may have" if name else "",
                jobs,
                seconds,
            )
