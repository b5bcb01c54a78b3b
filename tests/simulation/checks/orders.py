"""Retry and cancel change only what was asked for, and every stored repair is finished, whoever is killed."""

import json
from dataclasses import dataclass, field
from datetime import datetime

from tests.simulation.checks.base import Check, entered
from tests.simulation.commands import Order
from tests.simulation.world import require

_REPAIRS = ("retry", "cancel", "redo", "rescan")


@dataclass(eq=False)
class Stored:
    """An order from the step in which its repair was stored. Times are numbers of steps."""

    order: Order
    at: int
    owed: set = field(default_factory=set)
    """The items that it has yet to change."""
    ended_at: int | None = None
    withdrawn: bool = False


class Orders(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._stored = {}
        """By the id of the repair."""
        self._claimed_at, self._cancelled_at, self._cancelled_by_order = {}, {}, set()
        self.acting = None
        """The order whose repair the last step took further."""
        self.finished = []
        """The orders that the last step finished."""

    def after_step(self, actor, changes):
        stores = self._follow_repairs(actor, changes)
        for old, new in changes["items"]:
            for key in self.mirror.repairs.keys() & self._stored.keys():
                if old and not (new and self._wants(self._stored[key].order, new)):
                    self._stored[key].owed.discard(old.id)
        for _, new in entered("running", changes):
            self._claimed_at[new.id] = self.world.steps
            self._check_start(new)
        marked = {(old.job, old.item_key) for old, new in changes["changes"] if new is None and old.cancelled}
        for old, new in entered("cancelled", changes):
            if (new.job, new.key) in marked:
                require(self._orders_for(new, "cancel"), "Only a cancel cancels a change", new)
            else:
                self._check_cancelled(old, new)
        for old, new in entered("queued", changes):
            if old and old.state in ("dead", "cancelled") and old.generation == new.generation:
                self._check_revived(old)
            self._cancelled_by_order.discard(new.id)
        self._end_repairs(changes, withdraws=stores or actor.role == "dismiss")

    def _follow_repairs(self, actor, changes):
        """Returns whether the actor has stored its order."""
        order, self.acting = actor.order, None
        for old, new in changes["repairs"]:
            if not old and order and order.action in _REPAIRS and order.job == new.job:
                self._store(new, order, changes)
                return True
        stepped = [self._stored[old.id].order for old, new in changes["repairs"] if old and old.id in self._stored]
        self.acting = next(iter(stepped), None)
        return False

    def _store(self, repair, order, changes):
        owed = {item.id for item in self.mirror.items.values() if order.covers(item) and self._wants(order, item)}
        if order.action == "redo" and not order["stale"]:
            # A redo spares what was done after it was asked for, also while its own transaction was still open.
            asked_at = datetime.fromisoformat(json.loads(repair.progress)["asked_at"])
            owed = {key for key in owed if self.mirror.items[key].finished_at <= asked_at}
        if order.cancels_runs:
            for earlier in self._stored.values():
                if earlier.order.action != "cancel":
                    earlier.owed -= {key for key in earlier.owed if self._covers(order, key)}
            before = {old.id: old for old, _ in changes["runs"]}
            for run in self.mirror.runs.values():
                if order.covers_run(run.job, run.period):
                    state = before.get(run.id, run).state
                    if state not in ("succeeded", "cancelled") or not before.get(run.id, run).closed:
                        self._cancelled_at[run.id] = self.world.steps
        self._stored[repair.id] = Stored(order, self.world.steps, owed)

    def _covers(self, order, item_id):
        return item_id not in self.mirror.items or order.covers(self.mirror.items[item_id])

    def _wants(self, order, item):
        """Whether the order has something to do to an item that it covers."""
        if order.action == "cancel":
            if item.state == "running":
                return not order["state"] and not (item.stopping if order["running"] else item.cancelling)
            return item.state in ([order["state"]] if order["state"] else ["queued", "dead"])
        if item.period and self.mirror.run(item.job, item.period).pruned:
            return False
        if order.action == "retry":
            return item.state == order["state"] and not item.no_input
        new_input = self.mirror.new_inputs.get(item.id)
        if order.action != "redo" or (new_input and new_input.payload is None):
            return False
        return bool(new_input and new_input.state == "stale") if order["stale"] else item.state == "done"

    def _end_repairs(self, changes, *, withdraws):
        self.finished = []
        for old, new in changes["repairs"]:
            if new is None and (stored := self._stored.get(old.id)):
                stored.ended_at, stored.withdrawn = self.world.steps, withdraws
                if not withdraws:
                    self.finished.append(stored.order)
                    left = [self.mirror.items[key] for key in sorted(stored.owed & self.mirror.items.keys())]
                    left = [item for item in left if self._wants(stored.order, item)]
                    require(not left, "A stored repair reaches all of its items", stored.order, *left)

    def _orders_for(self, item, *actions):
        return [each for each in self._stored.values() if each.order.action in actions and each.order.covers(item)]

    def _check_start(self, item):
        if cancelled_at := self._cancelled_at.get(item.run_id):
            revived = any(each.at > cancelled_at for each in self._orders_for(item, "retry", "redo"))
            require(revived, "No item of a cancelled run starts", item)

    def _check_revived(self, item):
        if item.no_input:
            taken_back = any(each.order["state"] == "cancelled" for each in self._orders_for(item, "retry"))
            require(item.id not in self._cancelled_by_order or taken_back, "A new payload takes back no cancel", item)
        else:
            asked = self.acting and self.acting.action == "retry" and self.acting["state"] == item.state
            require(asked and self.acting.covers(item), "Only a retry queues an item that has ended", item)

    def _check_cancelled(self, old, new):
        if new.no_input:
            return
        self._cancelled_by_order.add(new.id)
        if old is None:
            require(new.run_id in self._cancelled_at, "Only in a cancelled run do items arrive cancelled", new)
            return
        since = self._claimed_at[old.id] if old.state == "running" else self.world.steps
        cancels = [each.at for each in self._orders_for(new, "cancel") if (each.ended_at or since) >= since]
        require(cancels, "Only a cancel cancels an item", old)
        taken_back = [
            each.order
            for each in self._orders_for(new, "retry")
            if each.order["state"] == "cancelled" and each.at > max(cancels) and each.ended_at and not each.withdrawn
        ]
        require(not taken_back, "An item whose cancel was taken back is retried", old, *taken_back)
