"""Receiving the messages of a worker's jobs, over a connection that is reopened whenever it breaks."""

import contextlib
import logging
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

from cronfan.broker import messages
from cronfan.broker.link import Link, connect
from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.settings import Settings

log = logging.getLogger("cronfan.broker")


class Delivery(NamedTuple):
    """One item's part of a message."""

    item_id: int
    of: int
    """How many items the message names."""
    tag: int
    received_at: float
    subscription: "Subscription"


class Subscription:
    """One job's channel, so that its deliveries can be acked in bulk. Its methods run on the connection's thread."""

    def __init__(self, link: Link, queue: str, inbox: deque[Delivery], wake: Callable[[], object]) -> None:
        self.link = link
        self.channel = link.channel()
        self._queue, self._inbox, self._wake = queue, inbox, wake
        self._consumer_tag: str | None = None
        self.consuming_since = math.inf
        """When the broker confirmed the consumer."""
        self._unacknowledged: dict[int, int] = {}
        """By tag: how many of the message's items are still held."""
        # RabbitMQ only cancels the consumers of a deleted queue. Closing the channel makes `Consumer` declare it again.
        link.post(lambda: self.channel.add_on_cancel_callback(lambda _: link.close_channel(self.channel)))

    def resize(self, prefetch: int) -> None:
        """Replaces the consumer, since a quorum queue applies a new prefetch only to a new one."""
        if not self.channel.is_open:
            return
        if self._consumer_tag is not None:
            self.channel.basic_cancel(self._consumer_tag)
            self._consumer_tag, self.consuming_since = None, math.inf
        if prefetch:
            self.channel.basic_qos(prefetch_count=prefetch)
            self._consumer_tag = self.channel.basic_consume(self._queue, self._on_message, callback=self._on_consuming)

    def acknowledge(self, tags: list[int], *, requeue: bool) -> None:
        if not self.channel.is_open:
            return
        send = partial(self.channel.basic_nack, requeue=True) if requeue else self.channel.basic_ack
        tags = self._release(tags, at_first=requeue)
        oldest_kept = next(iter(self._unacknowledged), float("inf"))
        if bulk := max((tag for tag in tags if tag < oldest_kept), default=0):
            send(bulk, multiple=True)
        for tag in tags:
            if tag > bulk:
                send(tag)

    def _release(self, tags: list[int], *, at_first: bool) -> list[int]:
        """The messages that are finished with their last item, or with the first one that is to go back.

        A claimed item needs no message, so it does no harm that its own goes back too.
        """
        held, finished = self._unacknowledged, []
        for tag in tags:
            if (count := held.get(tag, 0)) > 1 and not at_first:
                held[tag] = count - 1
            elif count:
                del held[tag]
                finished.append(tag)
        return finished

    def _on_consuming(self, _frame: object) -> None:
        self.consuming_since = time.monotonic()

    def _on_message(self, channel: Any, method: Any, _properties: object, body: bytes) -> None:
        if not (item_ids := messages.item_ids_of(body)):
            log.warning("Dead-lettering a message in %s that is not one of cronfan's", self._queue)
            channel.basic_reject(method.delivery_tag, requeue=False)
            return
        tag, now = method.delivery_tag, time.monotonic()
        self._unacknowledged[tag] = count = len(item_ids)
        self._inbox.extend([Delivery(item_id, count, tag, now, self) for item_id in item_ids])
        if len(self._inbox) <= count:
            self._wake()


class Consumer:
    """Fills an inbox for each job. No method waits for the broker."""

    def __init__(self, settings: Settings, prefetch: Mapping[str, int], wake: Callable[[], object]) -> None:
        self.inboxes: dict[str, deque[Delivery]] = {job: deque() for job in prefetch}
        self._settings, self._prefetch, self._wake = settings, dict(prefetch), wake
        self._subscriptions: dict[str, Subscription] = {}
        self._link: Link | None = None
        self._stop = threading.Event()
        self._error_log = ThrottledLog(log)
        self._steps = 0
        threading.Thread(target=self._run, name="cronfan-consumer", daemon=True).start()

    @property
    def connected(self) -> bool:
        return self._link is not None and not self._link.closed.is_set()

    def steps(self) -> int:
        """A count that rises between calls, unless the connection's thread is stuck. Waiting to reconnect is a step."""
        if self._link is not None and self.connected:
            self._link.post(self._count_step)
        else:
            self._count_step()
        return self._steps

    def set_prefetch(self, job: str, prefetch: int) -> None:
        """Zero stops the job's deliveries."""
        self._prefetch[job] = prefetch
        self._apply_prefetch(job)

    def consuming_since(self, job: str) -> float:
        return subscription.consuming_since if (subscription := self._subscriptions.get(job)) else math.inf

    def acknowledge(self, deliveries: Iterable[Delivery], *, requeue: bool = False) -> None:
        tags = defaultdict(list)
        for delivery in deliveries:
            tags[delivery.subscription].append(delivery.tag)
        for subscription, own_tags in tags.items():
            subscription.link.post(partial(subscription.acknowledge, own_tags, requeue=requeue))

    def close(self) -> None:
        self._stop.set()
        if self._link is not None:
            self._link.close()

    def _count_step(self) -> None:
        self._steps += 1

    def _apply_prefetch(self, job: str) -> None:
        if subscription := self._subscriptions.get(job):
            subscription.link.post(lambda: subscription.resize(self._prefetch[job]))

    def _run(self) -> None:
        with contextlib.suppress(Exception):
            keep_trying(self._serve, "consume from the broker", self._error_log, self._stop)

    def _serve(self) -> None:
        self._link = link = connect(self._settings, "worker")
        queues = Queues(link, self._settings.namespace)
        try:
            while not self._stop.is_set():
                if link.closed.wait(1 if self._subscribe_missing(queues) else 2):
                    raise BrokerError(link.reason)
        finally:
            link.close()

    def _subscribe_missing(self, queues: Queues) -> bool:
        """Returns whether every job has a subscription. A queue that the broker refuses holds up no other job."""
        missing = [
            job
            for job in self.inboxes
            if (known := self._subscriptions.get(job)) is None
            or known.link is not queues.link
            or not known.channel.is_open
        ]
        complete = True
        for job in [None, *missing] if missing else []:
            queue = queues.dead if job is None else queues.of_job(job)
            try:
                queues.declare(queue)
                if job is not None:
                    self._subscriptions[job] = Subscription(queues.link, queue, self.inboxes[job], self._wake)
                    self._apply_prefetch(job)
            except BrokerError as error:
                if queues.link.closed.is_set():
                    raise
                self._error_log.report(f"use {queue}", error)
                complete = False
        return complete
