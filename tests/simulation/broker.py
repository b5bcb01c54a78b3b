"""A broker that loses, repeats and reorders messages, with as much of RabbitMQ's interface as the relay uses."""

import threading
from collections import defaultdict

from cronfan.broker import messages
from cronfan_scheduler.delivery.relay import Relay


class Broker:
    dead = "dead"
    usable = True

    def __init__(self, world, chance):
        self._world, self._chance = world, chance
        self._ready = defaultdict(list)

    @property
    def queues(self):
        return self

    def relay_for(self, term):
        relay = Relay(term, threading.Event())
        relay._broker = relay._publisher = self
        return relay

    def of_job(self, job):
        return job

    def declare(self, queue):
        return len(self._ready[queue])

    def publish(self, batch, _stop):
        """Returns the indexes of the messages that it confirms."""
        world, confirmed = self._world, []
        world.sleep()
        for index, (queue, body) in enumerate(batch):
            if not world.strikes("lose a confirm", self._chance / 4):
                confirmed.append(index)
            if queue != self.dead and not world.strikes("lose a message", self._chance / 2):
                self.requeue(
                    queue, [*messages.item_ids_of(body)] * (1 + world.strikes("repeat a message", self._chance))
                )
        return confirmed

    def take(self, job, most):
        """The item ids in the first messages."""
        taken, self._ready[job] = self._ready[job][:most], self._ready[job][most:]
        return taken

    def requeue(self, job, ids):
        ready = self._ready[job]
        for item_id in ids:
            overtakes = ready and self._world.strikes("reorder a message", self._chance)
            ready.insert(self._world.random.randrange(len(ready)) if overtakes else len(ready), item_id)

    def wipe(self):
        self._ready.clear()
