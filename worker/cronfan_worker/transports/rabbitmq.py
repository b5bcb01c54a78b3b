"""The transport through RabbitMQ. A message is acked once its item's outcome is committed, or if it is stale."""

import time
from collections.abc import Callable, Collection, Iterable
from itertools import islice

from cronfan.broker.consumer import Consumer, Delivery
from cronfan.settings import Settings
from cronfan.store.claims import Claim
from cronfan_worker.transports.table import Claimer, Transport

# Well inside RabbitMQ's 30-minute consumer time-out. A claimed item needs no message: rescue covers it.
HOLD_SECONDS = 600
_REJOIN_SECONDS = 0.1


class RabbitMQTransport(Transport):
    transport = "rabbitmq"

    def __init__(self, settings: Settings, jobs: Collection[str], threads: int, wake: Callable[[], object]) -> None:
        self._prefetch = dict.fromkeys(jobs, threads)
        self._claimed: dict[int, Delivery] = {}
        self._paused: set[str] = set()
        self._rejoining: set[str] = set()
        self._rejoin_until = 0.0
        self._tidy_at = time.monotonic() + HOLD_SECONDS / 10
        self._consumer = Consumer(settings, self._prefetch, wake)
        self._inboxes = self._consumer.inboxes

    @property
    def connected(self) -> bool:  # type: ignore[override]
        return self._consumer.connected

    def waiting(self) -> Collection[str]:
        now = time.monotonic()
        self._let_go_of_old(now)
        if self._paused:
            self._rejoining, self._paused, self._rejoin_until = self._paused, set(), now + _REJOIN_SECONDS
            for job in self._rejoining:
                self._consumer.set_prefetch(job, self._prefetch[job])
        # Without this wait, the job that kept its consumer would win every thread that comes free.
        if now < self._rejoin_until and not all(self._inboxes[job] for job in self._rejoining):
            return ()
        self._rejoin_until = 0
        return [job for job, inbox in self._inboxes.items() if inbox]

    def take(self, job: str, limit: int, claim: Claimer) -> Claim:
        inbox = self._inboxes[job]
        offered = [inbox.popleft() for _ in range(min(limit, len(inbox)))]
        result = Claim()
        try:
            result = claim([delivery.item_id for delivery in offered])
        finally:
            # What a limit held back stays here, instead of bouncing through the broker.
            inbox.extendleft(reversed(offered[result.used :]))
        unmatched, stale = {item.id for item in result.items}, []
        for delivery in islice(offered, result.used):
            if delivery.item_id in unmatched and delivery.item_id not in self._claimed:
                self._claimed[delivery.item_id] = delivery
            else:
                stale.append(delivery)
        self._consumer.acknowledge(stale)
        return result

    def finished(self, job: str, item_ids: Iterable[int], appetite: int) -> None:
        # Changing the prefetch takes a new consumer, so it follows only large changes.
        if not self._prefetch[job] / 3 <= appetite <= self._prefetch[job] * 1.5:
            self._prefetch[job] = appetite
            if job not in self._paused:
                self._consumer.set_prefetch(job, appetite)
            self._requeue(job, keep=appetite)
        self._consumer.acknowledge(filter(None, (self._claimed.pop(item_id, None) for item_id in item_ids)))

    def stand_back(self) -> None:
        self._let_go_of_old(time.monotonic())
        for job in [job for job, inbox in self._inboxes.items() if inbox]:
            if job not in self._paused:
                self._paused.add(job)
                self._consumer.set_prefetch(job, 0)
            self._requeue(job, keep=0)

    def close(self) -> None:
        self._consumer.close()

    def _requeue(self, job: str, *, keep: int) -> None:
        inbox = self._inboxes[job]
        self._consumer.acknowledge([inbox.popleft() for _ in range(len(inbox) - keep)], requeue=True)

    def _let_go_of_old(self, now: float) -> None:
        if now < self._tidy_at:
            return
        self._tidy_at, oldest = now + HOLD_SECONDS / 10, now - HOLD_SECONDS
        old = [item_id for item_id, delivery in self._claimed.items() if delivery.received_at < oldest]
        self._consumer.acknowledge([self._claimed.pop(item_id) for item_id in old])
        for job, inbox in self._inboxes.items():
            if inbox and inbox[0].received_at < oldest:
                self._requeue(job, keep=0)
