"""Going through the dead-letter queue. RabbitMQ cannot delete by id, so all is read and only the unwanted is acked."""

import queue
from collections.abc import Callable, Sequence
from typing import Any

from cronfan.broker.queues import Queues

_BATCH = 1000
_QUIET_SECONDS = 2


def sift(queues: Queues, unwanted: Callable[[Sequence[bytes]], Sequence[bool]]) -> bool:
    """Drop the messages that `unwanted` marks, a batch at a time. Returns whether every message was seen."""
    left = queues.declare(queues.dead)
    channel = queues.link.channel()
    try:
        while left:
            batch = _receive(queues, channel, min(left, _BATCH))
            if not batch:
                return False
            left -= len(batch)
            verdicts = unwanted([body for _, body in batch])
            _ack(queues, channel, [tag for (tag, _), drop in zip(batch, verdicts, strict=True) if drop])
        return True
    finally:
        # Closing puts back what was not acked.
        queues.link.close_channel(channel)


def _receive(queues: Queues, channel: Any, count: int) -> list[tuple[int, bytes]]:
    """Each batch has its own consumer, because the messages that are kept use up its prefetch."""
    arrivals: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()

    def subscribe(done: Callable[[Any], None]) -> None:
        channel.basic_qos(prefetch_count=count)
        channel.basic_consume(
            queues.dead, lambda _, method, __, body: arrivals.put((method.delivery_tag, body)), callback=done
        )

    consumer_tag = queues.link.call(subscribe, channel).method.consumer_tag
    batch: list[tuple[int, bytes]] = []
    try:
        while len(batch) < count:
            batch.append(arrivals.get(timeout=_QUIET_SECONDS))
    except queue.Empty:
        pass
    queues.link.call(lambda done: channel.basic_cancel(consumer_tag, done), channel)
    return batch


def _ack(queues: Queues, channel: Any, tags: list[int]) -> None:
    queues.link.call(lambda done: done([channel.basic_ack(tag) for tag in tags]), channel)
