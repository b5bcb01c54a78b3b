"""Looking at queues and permissions without changing them, and deleting the queues of a throwaway namespace."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from cronfan.broker.link import Link
from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError

_Reply = Callable[[Any], None]


def exists(queues: Queues, queue: str) -> bool:
    try:
        queues.declare(queue, passive=True)
    except BrokerError as error:
        if "NOT_FOUND" in str(error):
            return False
        raise
    return True


def wrong_argument(queues: Queues, queue: str) -> str | None:
    """The first argument in which an existing queue differs from cronfan's. Declaring it again changes nothing."""
    try:
        queues.declare(queue)
    except BrokerError as error:
        if found := re.search(r"inequivalent arg '([^']+)'", str(error)):
            return found[1]
        raise
    return None


def missing_permissions(link: Link, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each permission that the user lacks, with the first queue or exchange on which it does.

    AMQP cannot list permissions. RabbitMQ checks them before anything else, so each is tried with a request that can
    have no effect: it has an invalid argument, or it is a message for a queue that does not exist.
    """
    for permission, request, resources in (
        ("configure", _declare_invalid, names),
        ("read", _consume_invalid, names),
        ("write", _publish_nowhere, ["amq.default"]),
    ):
        if refused := next((name for name in resources if _is_refused(link, request, name)), None):
            yield permission, refused


def _is_refused(link: Link, request: Callable[[Any, str, _Reply], None], name: str) -> bool:
    channel = link.channel()
    try:
        link.call(lambda done: request(channel, name, done), channel)
    except BrokerError as error:
        if not re.search("ACCESS_REFUSED|PRECONDITION_FAILED|NOT_FOUND", str(error)):
            raise
        return "ACCESS_REFUSED" in str(error)
    finally:
        link.close_channel(channel)
    return False


def _declare_invalid(channel: Any, queue: str, done: _Reply) -> None:
    channel.queue_declare(queue, durable=True, arguments={"x-max-length": -1}, callback=done)


def _consume_invalid(channel: Any, queue: str, done: _Reply) -> None:
    channel.basic_consume(queue, lambda *_: None, arguments={"x-priority": "invalid"}, callback=done)


def _publish_nowhere(channel: Any, _exchange: str, done: _Reply) -> None:
    channel.add_on_return_callback(lambda *_: done(None))
    channel.basic_publish("", secrets.token_hex(16), b"", mandatory=True)


def delete(queues: Queues, queue: str) -> None:
    channel = queues.link.channel()
    try:
        queues.link.call(lambda done: channel.queue_delete(queue, callback=done), channel)
    finally:
        queues.link.close_channel(channel)
