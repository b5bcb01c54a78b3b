"""The transport through RabbitMQ. A message is acked once its item's outcome is committed, or if it is stale."""

import time
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Any

from cronfan import Job
from cronfan.broker.consumer import Consumer, Delivery
from cronfan.settings import Settings
from cronfan.store.items.claims import Claim
from cronfan_worker.liveness import Loop
from cronfan_worker.policy import Prefetch
from cronfan_worker.transports.interface import Claimer, Transport

# Well inside RabbitMQ's 30-minute consumer time-out. A claimed item needs no message, since the rescuer covers it.
HOLD_SECONDS = 600
# After a pause, a job's messages are awaited for this long once the broker has confirmed its consumer, and in all.
_RESUME_SECONDS, _LONGEST_RESUME_SECONDS = 0.1, 2.0


class RabbitMQTransport(Transport):
    def __init__(
        self, settings: Settings, jobs: Collection[Job[Any]], threads: int, wake: Callable[[], object]
    ) -> None:
        self._prefetches = {job.name: Prefetch(threads, job.definition.batch or 1) for job in jobs}
        self._claimed: dict[str, dict[int, Delivery]] = {job.name: {} for job in jobs}
        """By job and item id. If a restore gives two claims one id, a message is merely acked early."""
        self._paused: set[str] = set()
        self._paused_all = False
        self._resuming: set[str] = set()
        self._resumed_by = 0.0
        self._release_old_at = time.monotonic() + HOLD_SECONDS / 10
        self._consumer = Consumer(settings, dict.fromkeys(self._claimed, threads), wake)
        self._inboxes = self._consumer.inboxes
        self.loops = [Loop("broker consumer", self._consumer.steps)]

    @property
    def connected(self) -> bool:
        return self._consumer.connected

    def waiting(self, besides: Collection[str]) -> Collection[str]:
        now = time.monotonic()
        self._release_old_messages(now)
        if resuming := self._paused.difference(besides):
            self._paused -= resuming
            if self._paused_all:
                self._resuming, self._resumed_by, self._paused_all = resuming, now + _LONGEST_RESUME_SECONDS, False
            for job in resuming:
                self._consumer.set_prefetch(job, self._prefetches[job].size)
        # Without this wait, the job whose messages come back first would win every thread that comes free.
        if now < self._resumed_by and any(self._is_on_its_way(job, now) for job in self._resuming):
            return ()
        self._resumed_by = 0
        return [job for job, inbox in self._inboxes.items() if inbox and job not in besides]

    def take(self, job: str, limit: int, claim: Claimer) -> Claim:
        inbox, prefetch, claimed = self._inboxes[job], self._prefetches[job], self._claimed[job]
        offered = [inbox.popleft() for _ in range(min(limit + prefetch.extra, len(inbox)))]
        if offered:
            prefetch.offered(offered[-1].of)
        result = Claim()
        try:
            result = claim([delivery.item_id for delivery in offered])
        finally:
            # The messages that a limit held back stay here, instead of bouncing through the broker.
            inbox.extendleft(reversed(offered[result.used :]))
        item_ids, stale = {item.id for item in result.items}, []
        for delivery in islice(offered, result.used):
            if delivery.item_id in item_ids and delivery.item_id not in claimed:
                claimed[delivery.item_id] = delivery
            else:
                stale.append(delivery)
        if prefetch.after_claim(len(item_ids), len(stale)):
            self._apply_prefetch(job)
        self._consumer.acknowledge(stale)
        return result

    def finished(self, job: str, item_ids: Iterable[int], prefetch: int) -> None:
        if self._prefetches[job].need(prefetch):
            self._apply_prefetch(job)
        claimed = self._claimed[job]
        self._consumer.acknowledge(filter(None, (claimed.pop(item_id, None) for item_id in item_ids)))

    def pause(self, jobs: Collection[str]) -> None:
        self._release_old_messages(time.monotonic())
        for job in [job for job in jobs if self._inboxes[job]]:
            self._paused_all |= len(jobs) == len(self._inboxes)
            if job not in self._paused:
                self._paused.add(job)
                self._consumer.set_prefetch(job, 0)
            self._requeue(job, keep=0)

    def close(self) -> None:
        self._consumer.close()

    def _is_on_its_way(self, job: str, now: float) -> bool:
        return not self._inboxes[job] and now < self._consumer.consuming_since(job) + _RESUME_SECONDS

    def _apply_prefetch(self, job: str) -> None:
        size = self._prefetches[job].size
        if job not in self._paused:
            self._consumer.set_prefetch(job, size)
        self._requeue(job, keep=self._prefetches[job].items)

    def _requeue(self, job: str, *, keep: int) -> None:
        inbox = self._inboxes[job]
        self._consumer.acknowledge([inbox.popleft() for _ in range(len(inbox) - keep)], requeue=True)

    def _release_old_messages(self, now: float) -> None:
        if now < self._release_old_at:
            return
        self._release_old_at, cutoff = now + HOLD_SECONDS / 10, now - HOLD_SECONDS
        for job, claimed in self._claimed.items():
            old = [item_id for item_id, delivery in claimed.items() if delivery.received_at < cutoff]
            self._consumer.acknowledge([claimed.pop(item_id) for item_id in old])
            if (inbox := self._inboxes[job]) and inbox[0].received_at < cutoff:
                self._requeue(job, keep=0)
