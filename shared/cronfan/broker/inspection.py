"""Looking at queues without creating them, and deleting those of a throwaway namespace."""

import re

from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError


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


def delete(queues: Queues, queue: str) -> None:
    channel = queues.link.channel()
    try:
        queues.link.call(lambda done: channel.queue_delete(queue, callback=done), channel)
    finally:
        queues.link.close_channel(channel)
