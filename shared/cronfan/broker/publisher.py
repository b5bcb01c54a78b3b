"""Publishing a batch of messages, and learning which of them the broker has safely stored."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import pika

from cronfan.broker.link import Link
from cronfan.errors import BrokerError

log = logging.getLogger("cronfan.broker")

_PERSISTENT_JSON = pika.BasicProperties(content_type="application/json", delivery_mode=2)
_CONFIRM_SECONDS = 10


class Publisher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._channel = channel = link.channel()
        self._sent = 0
        self._unconfirmed: dict[int, int] = {}
        self._confirmed: list[int] = []
        self._returned: set[str] = set()
        self._finished: Callable[[Any], None] = lambda _: None
        link.post(lambda: channel.add_on_return_callback(self._on_return))
        link.call(lambda done: channel.confirm_delivery(self._on_confirm, done), channel)

    @property
    def usable(self) -> bool:
        return bool(self._channel.is_open) and not self._link.closed.is_set()

    def publish(self, messages: Sequence[tuple[str, bytes]], stop: threading.Event) -> list[int]:
        """Send (queue, body) pairs without waiting in between, and return the indexes of those that are stored."""
        confirmed: list[int] = []
        returned: set[str] = set()

        def send(finished: Callable[[Any], None]) -> None:
            self._confirmed, self._returned, self._finished = confirmed, returned, finished
            self._unconfirmed = dict(enumerate(range(len(messages)), self._sent + 1))
            self._sent += len(messages)
            for queue, body in messages:
                self._channel.basic_publish("", queue, body, _PERSISTENT_JSON, mandatory=True)

        future = self._link.start(send, self._channel)
        self._wait_for_confirms(future, stop)
        try:
            self._link.wait(future, 0)
        except BrokerError:
            self._link.close_channel(self._channel)
        # An unroutable message is returned and then confirmed all the same.
        return [index for index in list(confirmed) if messages[index][0] not in returned]

    def _wait_for_confirms(self, future: futures.Future[Any], stop: threading.Event) -> None:
        deadline, alarmed = time.monotonic() + _CONFIRM_SECONDS, False
        while not futures.wait([future], 0.1).done and not stop.is_set() and time.monotonic() < deadline:
            if self._link.blocked:
                if not alarmed:
                    log.error(
                        "RabbitMQ has raised a memory or disk alarm, and takes no messages. Items wait until it ends"
                    )
                # The broker reads on when its alarm ends. Sending again now would only pile up duplicates.
                deadline, alarmed = time.monotonic() + _CONFIRM_SECONDS, True
        if alarmed and not self._link.blocked:
            log.info("RabbitMQ's alarm has ended")

    def _on_return(self, _channel: object, method: Any, _properties: object, _body: bytes) -> None:
        self._returned.add(method.routing_key)

    def _on_confirm(self, frame: Any) -> None:
        method, unconfirmed = frame.method, self._unconfirmed
        tags = [tag for tag in unconfirmed if tag <= method.delivery_tag] if method.multiple else [method.delivery_tag]
        indexes = [unconfirmed.pop(tag) for tag in tags if tag in unconfirmed]
        if isinstance(method, pika.spec.Basic.Ack):
            self._confirmed.extend(indexes)
        if not unconfirmed:
            self._finished(None)
