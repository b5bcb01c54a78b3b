"""Only the canary runs before approval, a run stops at its budget and no sooner, and only few deaths are tolerated."""

from collections import defaultdict

from tests.simulation.checks.base import Check, entered
from tests.simulation.workload import EACH
from tests.simulation.world import require


class Safeguards(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._one_writer = not trial.database.dialect.concurrent_writers
        """Otherwise a transaction can act on what it read before another one committed."""
        self._approved, self._passed = set(), set()
        """The ids of the runs that an operator has let go on, and of those that are past their canary."""
        self._failed = defaultdict(set)
        """By the id of a run: the items that have failed since it opened or was last approved."""

    def after_step(self, actor, changes):
        for old, new in changes["items"]:
            if old and new and new.attempts > old.attempts and new.state in ("queued", "dead"):
                self._failed[new.run_id].add(new.id)
        for old, _ in changes["approvals"]:
            if old and old.subject != "stop" and actor.role == "approve":
                self._approved.add(old.run_id)
        for old, run in changes["runs"]:
            if old and old.gate in ("canary", "full") and run.gate is None:
                self._check_passed(actor, run)
            if old and old.stopped != run.stopped:
                self._check_stop(actor, run)
            if old and run.closed and not old.closed:
                self._check_ending(run)
        for old, item in changes["items"]:
            if not old and item.run_id and actor.role != "enqueue":
                self._check_new(item)
        for _, item in entered("running", changes) if self._one_writer else ():
            require(not item.run_id or not self.mirror.runs[item.run_id].stopped, "A stopped run starts no item", item)
        for run_id in {new.run_id for _, new in changes["failures"] if new and new.judged} if self._one_writer else ():
            self._check_not_overspent(self.mirror.runs[run_id])

    def _options(self, job):
        return self.trial.app.jobs[job].definition

    def _items(self, run):
        return list(self.mirror.items_of(run.job, run.period).values())

    def _failing(self, run):
        unfinished = (item for item in self._items(run) if item.state not in ("done", "cancelled"))
        return [item for item in unfinished if item.attempts and item.id in self._failed[run.id]]

    def _check_new(self, item):
        options, run = self._options(item.job), self.mirror.runs[item.run_id]
        if options.canary and run.id not in self._passed:
            require(len(self._items(run)) <= options.canary, "Only the canary's items exist before it passes", item)
        elif options.approve:
            require(run.id in self._approved, "Nothing else runs before approval", item)

    def _check_passed(self, actor, run):
        self._passed.add(run.id)
        if actor.role == "approve":
            return
        require(not self._options(run.job).approve, "With `approve`, only an operator passes a canary", run)
        items = [item for job in ("bill", "pdf", "mail") for item in self.mirror.items_of(job, run.period).values()]
        doubtful = [
            item for item in items if item.state in ("running", "dead") or (item.state == "queued" and item.attempts)
        ]
        require(not doubtful or not self._one_writer, "Only a healthy canary passes by itself", *doubtful)

    def _check_stop(self, actor, run):
        if run.stopped:
            spent = len(self._failing(run)) >= self._options(run.job).stop_at.count
            require(spent or not self._one_writer, "A run stops only at its budget", run)
        else:
            require(actor.role == "approve" or run.closed, "Only approval lifts a stop", run)
            self._failed.pop(run.id, None)

    def _check_not_overspent(self, run):
        has_more = run.state == "fanning_out" or any(item.state in ("queued", "running") for item in self._items(run))
        if has_more and run.state != "cancelled" and len(self._failing(run)) >= self._options(run.job).stop_at.count:
            require(run.stopped, "A run stops at its budget", run, *self._failing(run))

    def _check_ending(self, run):
        self._failed.pop(run.id, None)
        options, parent = self._options(run.job), self.mirror.run(EACH.get(run.job), run.period)
        if options.approve and run.usable:
            require(run.id in self._approved, "No follower goes on before approval", run)
        dead = sum(item.state == "dead" for item in self._items(run))
        whole = run.fanned_out and not run.cancelling and (parent is None or parent.usable)
        few = dead <= (options.tolerate.count if options.tolerate else 0)
        require(run.state != "failed" or run.usable == bool(whole and few), "`tolerate` holds", run, dead, parent)
