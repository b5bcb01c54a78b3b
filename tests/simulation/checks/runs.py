"""A closed run's state and counts fit its items, and hooks fire once for each transition."""

import json
from collections import Counter

from tests.simulation.checks.base import Check, entered
from tests.simulation.checks.orders import Orders
from tests.simulation.workload import EACH, FEEDS, JOBS, SUMMARY_AFTER, WITH_FINISH_HOOK
from tests.simulation.world import require


class Runs(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._customers = {}
        """By period: how many keys the source of bill had when it was last asked for them."""

    def after_step(self, actor, changes):
        for old, run in changes["runs"]:
            require(not (old and old.pruned) or run.pruned, "A pruned run stays pruned", old, run)
            if run.job == "bill" and not old:
                self._customers[run.period] = self.trial.workload.customers
            if run.job == "summary" and not old and actor.role != "run":
                parents = [self.mirror.run(job, run.period) for job in SUMMARY_AFTER]
                usable = all(each and each.usable for each in parents)
                require(usable, "`after` waits until every parent has succeeded, or is tolerated", *parents)
        for order in self.trial.checks[Orders].finished:
            if order.action == "rescan" and order.job == "bill":
                self._customers[order["period"]] = max(order.customers, self._customers[order["period"]])
        touched = {
            (row.job, row.period) for table in ("runs", "items") for pair in changes[table] for row in pair if row
        }
        touched |= {(FEEDS[job], period) for job, period in touched if job in FEEDS}
        for job, period in sorted(touched, key=str):
            if (run := self.mirror.run(job, period)) and run.closed and not run.pruned:
                self._check_closed(run)
        self._check_hooks(changes)

    def _check_closed(self, run):
        items = self.mirror.items_of(run.job, run.period)
        counts = Counter(item.state for item in items.values())
        require(not counts["queued"] and not counts["running"], "A closed run has no unfinished item", run, counts)
        require(Counter(json.loads(run.counts)) == counts, "A closed run's counts are those of its items", run, counts)
        parent = self.mirror.run(EACH.get(run.job), run.period)
        require(not parent or parent.closed, "A follower's run ends after its parent's", run, parent)
        inherited = parent.state if parent else "succeeded"
        all_cancelled = counts["cancelled"] and not counts["done"]
        fits = {
            "succeeded": not counts["dead"] and inherited == "succeeded" and not all_cancelled and not run.cancelling,
            "failed": counts["dead"] or inherited == "failed" or (run.job == "bill" and not run.fanned_out),
            "cancelled": not counts["dead"] and (run.cancelling or all_cancelled or inherited == "cancelled"),
        }
        require(fits.get(run.state), "A closed run's state fits its items and its parent", run, counts, parent)
        if run.job == "bill" and run.state == "succeeded":
            missing = {str(key + 1) for key in range(self._customers[run.period])} - items.keys()
            require(not missing, "A run that succeeded has every key of its source", run, sorted(missing))

    def _check_hooks(self, changes):
        expected = Counter(("app:on_dead", *item.address) for _, item in entered("dead", changes) if item.job in JOBS)
        for old, run in changes["runs"]:
            if run.job in WITH_FINISH_HOOK and run.state in ("succeeded", "failed") and run.state != old.state:
                expected[f"{run.job}:on_finish", run.job, run.period, run.state] += 1
        fired = Counter()
        for old, item in changes["items"]:
            if not old and item.job not in JOBS:
                subject = json.loads(item.payload)["subject"]
                # The item of a run-time schedule has a period of its own, but no run.
                period = None if subject["job"] == "report" else subject["period"]
                fired[item.job, subject["job"], period, subject.get("key", subject["state"])] += 1
        require(fired == expected, "A hook fires once for each transition", fired, expected)
