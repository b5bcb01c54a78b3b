"""cronfan's queues: their names and arguments."""

from typing import Any

from cronfan.broker.link import Link
from cronfan.errors import BrokerError

# RabbitMQ 4 drops a message after 20 deliveries, peeks in the UI included, and 3.10 takes -1 for "at once".
DELIVERY_LIMIT = 2**31 - 1


class Queues:
    """Declares queues. A refusal closes the channel, so this has one to itself."""

    def __init__(self, link: Link, namespace: str) -> None:
        self.link = link
        self.dead = f"{namespace}.dead"
        self._namespace = namespace
        self._channel: Any = None

    def of_job(self, job: str) -> str:
        return f"{self._namespace}.job.{job}"

    def arguments(self, queue: str) -> dict[str, Any]:
        arguments = {"x-queue-type": "quorum", "x-delivery-limit": DELIVERY_LIMIT}
        if queue == self.dead:
            return arguments
        return arguments | {
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": self.dead,
            "x-dead-letter-strategy": "at-least-once",
            # Without this, RabbitMQ ignores the strategy above.
            "x-overflow": "reject-publish",
        }

    def declare(self, queue: str, *, passive: bool = False) -> int:
        """Make sure that the queue exists, and return how many messages are ready in it."""
        if self._channel is None or not self._channel.is_open:
            self._channel = self.link.channel()
        channel, arguments = self._channel, self.arguments(queue)
        try:
            reply = self.link.call(
                lambda done: channel.queue_declare(queue, passive, durable=True, arguments=arguments, callback=done),
                channel,
            )
        except BrokerError as error:
            self.link.close_channel(channel)
            self._channel = None
            if "inequivalent arg" not in str(error):
                raise BrokerError(f"queue {queue}: {error}") from None
            raise BrokerError(
                f"the queue {queue} exists with other arguments ({error}). cronfan deletes nothing: "
                "delete the queue yourself, which loses no item, or set another CRONFAN_NAMESPACE"
            ) from None
        return int(reply.method.message_count)
