"""A virtual host as an operator handles it, through the management API."""

import base64
from contextlib import closing
from urllib.parse import urlsplit

from cronfan.broker.link import connect
from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError
from cronfan.settings import load_settings
from tests.support.waiting import wait_for

DEAD = "cronfan.dead"


class Vhost:
    def __init__(self, server, url):
        self.server, self.url = server, url
        self._name = urlsplit(url).path[1:]

    def depth(self, queue):
        """Ready messages, or None without such a queue. Over AMQP, since the API's figure lags."""
        with closing(connect(load_settings(broker_url=self.url), "test")) as link:
            try:
                return Queues(link, "cronfan").declare(queue, passive=True)
            except BrokerError:
                return None

    def held(self, queue):
        """Ready and unacknowledged messages, as the UI counts them."""
        return self._queue("GET", queue).get("messages")

    def wait_for_depth(self, queue, depth):
        wait_for(lambda: self.depth(queue) == depth, 90, every=0.3, explain=lambda: self.depth(queue))

    def peek(self, queue, count):
        """Press "Get messages" until it shows that many. A sweep may be hiding them for a moment."""

        def bodies():
            request = {"count": count + 10, "ackmode": "ack_requeue_true", "encoding": "base64"}
            found = self._queue("POST", f"{queue}/get", request)
            return [base64.b64decode(message["payload"]) for message in found] if len(found) == count else None

        return wait_for(bodies, every=0.3)

    def publish(self, queue, body):
        message = {"routing_key": queue, "payload": base64.b64encode(body).decode(), "payload_encoding": "base64"}
        path = f"exchanges/{self._name}/amq.default/publish"
        assert self.server.api("POST", path, message | {"properties": {}})["routed"]

    def redeliveries(self, queue, *, after_acks):
        def counters():
            found = self._queue("GET", queue).get("message_stats", {})
            return found if found.get("ack", 0) >= after_acks else None

        return wait_for(counters, every=0.3)["redeliver"]

    def declare(self, queue, arguments):
        self._queue("PUT", queue, {"durable": True, "arguments": arguments})

    def purge(self, queue):
        self._queue("DELETE", f"{queue}/contents")

    def delete(self, queue):
        self._queue("DELETE", queue)

    def _queue(self, method, path, body=None):
        return self.server.api(method, f"queues/{self._name}/{path}", body)
