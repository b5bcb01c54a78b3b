"""Several RabbitMQ nodes in one cluster."""

from .rabbitmq import RabbitMQ
from .server import Service


class RabbitCluster(Service):
    """`options` go to each `RabbitMQ`."""

    def __init__(self, size=3, **options):
        first = RabbitMQ(**options)
        self.nodes = [first, *(RabbitMQ(**options, joins=first) for _ in range(size - 1))]
        self.urls = [node.url for node in self.nodes]
        self._formed = False

    def start(self):
        if not self._formed:
            self.nodes[0].start()
        # Together, since a node that comes back waits for its peers.
        for node in self.nodes:
            node.launch()
        for node in self.nodes:
            node.start()
        self._formed = True
        return self

    def stop(self):
        for node in reversed(self.nodes):
            node.stop()

    def kill(self):
        for node in reversed(self.nodes):
            node.kill()

    def close(self):
        for node in reversed(self.nodes):
            node.close()
