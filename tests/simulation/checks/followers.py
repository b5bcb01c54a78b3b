"""A repair reaches the end of the pipeline: what follows a changed item is up to date, or shows as stale."""

import json

from cronfan.store.items import stale_inputs
from tests.simulation.checks.base import Check, entered
from tests.simulation.workload import EACH, FEEDS
from tests.simulation.world import require


class Followers(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._latest = {}
        """By item id: what the call that last completed it returned."""
        self._accepted = set()
        """The periods whose stale summary was dismissed, and has had no new reason to be stale."""

    def after_step(self, actor, changes):
        for old, new in entered("done", changes):
            self._latest[new.id] = self.call_of(old).result
        items = [new or old for old, new in changes["items"]]
        for old, new in changes["new_inputs"]:
            items += filter(None, [self.mirror.items.get((new or old).item_id)])
            require(not new or new.state != "dismissed" or actor.role == "dismiss", "Only dismiss dismisses", new)
        for item in items:
            if item.job in FEEDS:
                self._check_follower(*item.address)
            if item.job in EACH:
                self._check_follower(EACH[item.job], item.period, item.key)
        self._note_dismissals(actor, changes)
        periods = {row.period for row in (*items, *(run for _, run in changes["runs"])) if row.period}
        if changes["repairs"]:
            periods = {run.period for run in self.mirror.runs.values()}
        for period in sorted(periods):
            self._check_summary(period)

    def at_end(self):
        with self.trial.database.read() as tx:
            shown = {(each.job, each.period) for each in stale_inputs.stale(tx)}
        stale = [self.mirror.items[row.item_id] for row in self.mirror.new_inputs.values() if row.state == "stale"]
        stale += [run for run in self.mirror.runs.values() if run.stale_since]
        require(shown == {(row.job, row.period) for row in stale}, "What is stale is shown", sorted(map(str, shown)))

    def _check_follower(self, job, period, key):
        parent, follower = self.mirror.item(job, period, key), self.mirror.item(FEEDS[job], period, key)
        run = self.mirror.run(FEEDS[job], period)
        if run and run.pruned:
            return
        if parent is None or parent.id not in self._latest:
            require(follower is None, "A follower's item comes from a done item of its parent", follower)
            return
        latest = self._latest[parent.id]
        if follower is None:
            require(latest is None, "Every result is passed on", parent)
            return
        new_input = self.mirror.new_inputs.get(follower.id)
        if new_input:
            payload = new_input.payload
        else:
            payload = None if follower.no_input and follower.state == "cancelled" else follower.payload
        promise = "A follower has its parent's latest result, or shows as stale"
        require(json.loads(payload or "null") == latest, promise, parent, follower, new_input)

    def _note_dismissals(self, actor, changes):
        if actor.role == "dismiss" and actor.order.job == "summary":
            self._accepted.add(actor.order["period"])
        for old, new in entered("queued", changes):
            if new.job == "bill" and (not old or old.state != "running"):
                self._accepted.discard(new.period)

    def _check_summary(self, period):
        run, bill = self.mirror.run("summary", period), self.mirror.run("bill", period)
        item = self.mirror.item("summary", period, period)
        if not item or item.state != "done" or bill.pruned or run.stale_since or period in self._accepted:
            return
        done = [each for each in self.mirror.items_of("bill", period).values() if each.state == "done"]
        total = sum(self._latest[each.id] or 0 for each in done)
        promise = "A summary has the right total, or shows as stale"
        require(self._latest[item.id] == total, promise, f"the total is {total}", item, run)
