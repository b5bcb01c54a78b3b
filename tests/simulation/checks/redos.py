"""Nothing that is done runs again unasked, and a follower that a redo names is redone."""

from collections import defaultdict

from tests.simulation.checks.base import Check, entered
from tests.simulation.checks.orders import Orders
from tests.simulation.workload import EACH, FEEDS
from tests.simulation.world import require


class Redos(Check):
    """A redo gives each follower that it names one permit, to run again with a payload that comes from that redo."""

    def __init__(self, trial):
        super().__init__(trial)
        self._redone_by = defaultdict(set)
        """By item id: the orders that have redone it."""
        self._generation_by = {}
        """By item id: the order that began its present generation, unless that came from its parent."""
        self._permits = defaultdict(set)
        """Orders, by the address of an item."""
        self._comes_from = defaultdict(set)
        """By result: the orders that led to it."""
        self._changed_keys, self._folded = set(), set()

    def after_step(self, actor, changes):
        self._folded = {old.item_key for old, new in changes["changes"] if new is None}
        self._changed_keys |= self._folded
        order = self.trial.checks[Orders].acting
        order = order if order and order.action == "redo" else None
        for _, new_input in changes["new_inputs"]:
            if order and order["stale"] and new_input and new_input.state == "pending":
                item = self.mirror.items[new_input.item_id]
                self._grant(order, item)
                self._permits[item.address].add(order)
        for _, item in entered("done", changes):
            self._permits[item.address] -= self._comes_from[item.payload] if item.job in EACH else set()
            if item.job in FEEDS and item.result != "null":
                self._comes_from[item.result] = self._origins(item)
                self._check_named_follower(item)
        for old, new in changes["items"]:
            if old and new and new.generation != old.generation:
                self._check_redone(order, old, new)
            elif old and new:
                require(old.state != "done" or new.state == "done", "A done item stays done", old, new)

    def _origins(self, item):
        return self._redone_by[item.id] | (self._comes_from[item.payload] if item.job in EACH else set())

    def _grant(self, order, item):
        require(order.covers(item), "A redo keeps to its selection", order, item)
        require(order not in self._redone_by[item.id], "One order redoes an item once", order, item)
        self._redone_by[item.id].add(order)
        for job in order.followers:
            self._permits[job, item.period, item.period if job == "summary" else item.key].add(order)

    def _check_redone(self, order, old, new):
        require(new.generation == old.generation + 1 and old.state != "running", "Generations take turns", old, new)
        self._generation_by[new.id] = None
        if order and order.job == new.job:
            require(order["stale"] or old.state == "done", "A redo takes only done items", order, old)
            self._grant(order, new)
            self._generation_by[new.id] = order
            return
        if new.key in self._changed_keys:
            # `again` asks for the item and all that follows it.
            require(new.job == "ship" or new.key in self._folded, "Nothing that is done runs again unasked", old, new)
            return
        permits = self._permits[new.address]
        used = permits & self._origins(new) if new.job in EACH else set(sorted(permits, key=str)[:1])
        require(used, "Nothing that is done runs again unasked", old, new)
        permits -= used

    def _check_named_follower(self, parent):
        order, job = self._generation_by.get(parent.id), FEEDS[parent.job]
        follower = self.mirror.item(job, parent.period, parent.key)
        if order and job in order.followers and follower and follower.state in ("done", "dead"):
            run = self.mirror.run(job, parent.period)
            require(run and run.cancelling, "A follower that a redo names is redone", order, follower)
