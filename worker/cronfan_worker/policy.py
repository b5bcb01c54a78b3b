"""A worker process's timing rules: how much to claim, from which job, and when to leave work to others.

Nothing here does I/O or reads a clock. The caller reports what happened, and passes the time in.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

MAX_BATCH = 500
# Items are claimed ahead for this much work: enough to cover a round trip, and too little to keep from idle workers.
_AHEAD_SECONDS = 0.1
_AHEAD_CHARS = 16_000_000
# For a job with `stop_at`, since what is claimed still runs after a stop.
_AHEAD_WITH_BUDGET = 24
# Handlers that take less than this run faster on one thread than on several that compete for the GIL.
_QUICK_SECONDS = 0.0005
# While claimed items wait for a thread, the dispatcher checks this often whether they are getting one.
TICK_SECONDS = 0.01
# For this long, outcomes and a stream of quick items may gather into a batch.
_GATHER_SECONDS = 0.025
# Fewer items in a claim are a trickle, which is claimed without delay.
_STREAM_ITEMS = 4
# An item that has waited this long for a thread is better off with another worker.
_PATIENCE_SECONDS = 0.25
# So many jobs that wait at the same time can share a claim.
_LEAST_SHARING, _MOST_SHARING = 4, 100
_REPEAT_WARNING_SECONDS = 300
_MOST_MESSAGES = 20_000


@dataclass
class _Job:
    may_claim_ahead: bool
    priority: int = 0
    ahead: int = 0
    """How many of its items may wait for a thread."""
    seconds: float | None = None
    """The estimated time of one call."""
    has_stream: bool = False
    """Its items come several at a time, so it needs claims of its own."""
    held: int = 0
    """Claimed and not yet recorded."""
    not_before: float = 0
    claimed_at: float = -math.inf
    active_at: float = -math.inf
    """When one of its items was last claimed or finished."""


class Policy:
    """`jobs` tells for each job whether its items may be claimed before a thread is free.

    `free` is the number of idle threads, less the number of items that wait for one. `ready` counts those items.
    """

    def __init__(
        self,
        threads: int,
        jobs: Mapping[str, bool],
        warn_after: float,
        now: float,
        priorities: Mapping[str, int] | None = None,
        with_budget: Collection[str] = (),
    ) -> None:
        self._threads, self._warn_after = threads, warn_after
        self._jobs = {
            name: _Job(may_claim_ahead, (priorities or {}).get(name, 0)) for name, may_claim_ahead in jobs.items()
        }
        self._with_budget = with_budget
        self._held = 0
        self._active_at = now
        """When an item was last claimed or finished."""
        self._recorded_at = self._warned_at = -math.inf
        self._ready_before, self._counted_at = 0, now

    def order(self, waiting: Iterable[str], now: float) -> tuple[list[str], float]:
        """The jobs to claim from now, by priority and then by the fewest items here, and the seconds until the next."""
        jobs = {name: self._jobs[name] for name in waiting}
        due = [name for name, job in jobs.items() if job.not_before <= now]
        due.sort(key=lambda name: (-jobs[name].priority, jobs[name].held, jobs[name].claimed_at))
        return due, min((job.not_before - now for job in jobs.values() if job.not_before > now), default=math.inf)

    def claim_size(self, name: str, free: int, jobs_left: int) -> int:
        """Zero ends the round for the later jobs too, or a quick job would keep the threads from a slow one."""
        ahead = self._jobs[name].ahead
        if free > 0:
            return min(ahead + math.ceil(free / jobs_left), MAX_BATCH)
        # A claim costs a round trip whatever its size, so it waits until half of the items ahead have started.
        return ahead + free if ahead + free >= ahead / 2 else 0

    def sharing_a_claim(self, names: Sequence[str], free: int) -> tuple[list[str], int]:
        """The first of these jobs, and others like it, of which to claim one item each, and how many at most."""
        first = self._jobs[names[0]]
        alike = [
            name
            for name in names[:_MOST_SHARING]
            if (job := self._jobs[name]).may_claim_ahead and not job.has_stream and job.priority == first.priority
        ]
        if len(alike) < _LEAST_SHARING or alike[0] != names[0]:
            return [], 0
        return alike, self.claim_size(min(alike, key=lambda name: self._jobs[name].ahead), free, 1)

    def saw_stream(self, name: str, has_stream: bool) -> None:
        self._jobs[name].has_stream = has_stream

    def equals(self, names: Sequence[str]) -> int:
        """How many of these jobs, which are in their order, have the first one's priority and so share threads."""
        return sum(self._jobs[name].priority == self._jobs[names[0]].priority for name in names)

    def overtakes(self, name: str, next_to_start: str | None) -> int:
        """How many of the job's items may go in front of the lesser ones that wait for a thread."""
        job = self._jobs[name]
        return max(job.ahead, 1) if next_to_start and self._jobs[next_to_start].priority < job.priority else 0

    def claimed(self, name: str, size: int, count: int, wait: float | None, now: float) -> None:
        """`wait` is for how long the job is to be left alone, because of its limit or an error."""
        job = self._jobs[name]
        if wait is None and job.ahead == MAX_BATCH and _STREAM_ITEMS <= count < size:
            wait = _GATHER_SECONDS
        job.claimed_at, job.not_before = now, now + (wait or 0)
        job.held += count
        self._held += count
        if count:
            self._active_at = job.active_at = now

    def should_record(self, finished: int, ready: int, now: float) -> bool:
        """While more items are about to run, the finished ones wait a moment, so that they commit together."""
        if any(self._jobs[name].held for name in self._with_budget):
            # A failure among them may stop their run, which the next claim must know.
            return True
        return not ready or finished >= MAX_BATCH or now - self._recorded_at >= _GATHER_SECONDS

    def recorded(self, name: str, seconds: Sequence[float | None], payload_chars: int, now: float) -> None:
        """`seconds` has the time of each call, or None for an item that was handed back."""
        job = self._jobs[name]
        job.held -= len(seconds)
        self._held -= len(seconds)
        self._recorded_at = now
        times = [each for each in seconds if each is not None]
        if times:
            self._active_at = job.active_at = now
        if len(times) < len(seconds):
            job.seconds, job.ahead = None, 0
            return
        # A slowdown is believed at once, and a speed-up by degrees.
        mean = max(sum(times) / len(times), 1e-6)
        job.seconds = mean if job.seconds is None else max(mean, (job.seconds + mean) / 2)
        job.ahead = 0
        if job.may_claim_ahead and job.seconds <= _AHEAD_SECONDS:
            by_time = self._threads * _AHEAD_SECONDS / job.seconds
            most = _AHEAD_WITH_BUDGET if name in self._with_budget else MAX_BATCH
            job.ahead = int(min(by_time, _AHEAD_CHARS * len(times) / max(payload_chars, 1), most))

    def concurrency_freed(self, name: str) -> None:
        self._jobs[name].not_before = 0

    def prefetch(self, name: str) -> int:
        """How many messages the job needs here: for its running items, those ahead, the next claim and unsent acks."""
        return self._threads + 3 * self._jobs[name].ahead

    def threads_to_wake(self, name: str, ready: int, now: float) -> int:
        """After a claim. One thread is enough if the process holds only the items of one quick job."""
        job = self._jobs[name]
        self._ready_before, self._counted_at = ready, now
        quick = job.seconds is not None and job.seconds < _QUICK_SECONDS
        return 1 if quick and job.held == self._held else self._threads

    def needs_every_thread(self, ready: int, now: float) -> bool:
        """Whether the waiting items start more slowly than quick ones would, so that one thread is not enough."""
        if (seconds := now - self._counted_at) < TICK_SECONDS:
            return False
        started = self._ready_before - ready
        self._ready_before, self._counted_at = ready, now
        return started < seconds / _QUICK_SECONDS

    def should_hand_back(self, oldest_claimed_at: float, free: int, ready: int, now: float) -> bool:
        """Whether the items that wait for a thread should go back to the queue, because every thread stays busy."""
        return free + ready <= 0 and now - oldest_claimed_at > _PATIENCE_SECONDS

    def is_saturated(self, free: int, now: float, name: str | None = None) -> bool:
        """Whether every thread is on a long item, or every thread that one job may have.

        Then the process claims nothing and keeps no messages, of any job or of that one.
        """
        return free <= 0 and now - (self._jobs[name].active_at if name else self._active_at) > _PATIENCE_SECONDS

    def busy_too_long(self, now: float, name: str | None = None) -> float | None:
        """While saturated: for how many seconds no item has finished, if that is worth a warning now."""
        active_at = self._jobs[name].active_at if name else self._active_at
        seconds = now - active_at
        warned = active_at < self._warned_at and now - self._warned_at < _REPEAT_WARNING_SECONDS
        return seconds if seconds >= self._warn_after and not warned else None

    def warned(self, now: float) -> None:
        self._warned_at = now


def free_threads(name: str, busy: Mapping[str, int], threads: int, share: int) -> int:
    """`free` for one job. `busy` counts each job's items that have a thread or wait for one."""
    free = threads - sum(busy.values())
    if share == threads or len(busy) > 1:
        return free
    return free - (threads - share) if not busy or name in busy else max(free, threads - share)


class Prefetch:
    """How many of one job's messages RabbitMQ may send ahead, and how many of them a claim is offered."""

    def __init__(self, size: int, batch: int = 1) -> None:
        self.size = self._needed = size
        self.extra = 0
        """How many more items a claim is offered than it may take, because many have been stale."""
        self._batch = batch
        self._per_message = batch

    @property
    def items(self) -> int:
        return self.size * self._per_message

    def offered(self, per_message: int) -> None:
        """Messages name many items while a quick job or a batch job has a backlog, but a trickle comes item by item."""
        self._per_message = per_message

    def after_claim(self, claimed: int, stale: int) -> bool:
        """Returns whether `size` has changed. Without the extra, each cancelled item would cost a round trip."""
        if stale > claimed:
            self.extra = min(max(self.extra, 3 * stale), MAX_BATCH)
        elif claimed:
            self.extra = 0
        return self.need(self._needed)

    def need(self, calls: int) -> bool:
        """Returns whether `size` has changed. A change takes a new consumer, so small differences are ignored."""
        self._needed = calls
        wanted = min(math.ceil((calls * self._batch + self.extra) / self._per_message), _MOST_MESSAGES)
        # A message that serves many calls is acked only after the last, by when the next must be here.
        wanted += self._per_message > self._batch
        if self.size / 3 <= wanted <= self.size * 1.5:
            return False
        self.size = wanted
        return True
