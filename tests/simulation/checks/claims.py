"""Who may write, and how an item gets from queued to its end: fences, exactly-once writes, attempts and limits."""

import json
from collections import Counter
from datetime import timedelta

from tests.simulation.checks.base import Check, entered
from tests.simulation.workload import ATTEMPTS, CONCURRENCY, KEEP_SECONDS, RATE, SHARING
from tests.simulation.world import require

_USES_AN_ATTEMPT = ("failed", "rejected", "unavailable")


class Claims(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._stored, self._limited_starts = set(), []

    def after_step(self, actor, changes):
        require(not actor.term or actor.term.number == self.mirror.lease[1].term, "A deposed leader writes nothing")
        for old, new in changes["items"]:
            if old is None:
                self._check_new(new)
            elif new is None:
                self._check_deletion(actor, old)
            elif old.state == "running" and new.token != old.token:
                self._check_attempts(old, new)
        for old, new in entered("running", changes):
            self._check_start(old, new)
        self._check_completions(actor, changes)

    def _check_new(self, item):
        require(item.address not in self._stored, "A run gets each key once, also after pruning", item)
        if item.period or item.job == "report":
            self._stored.add(item.address)

    def _check_deletion(self, actor, item):
        pruned = actor.role == "prunes" and item.state in ("done", "cancelled")
        require(pruned, "No stored item is lost", item)
        require(item.finished_at + timedelta(seconds=KEEP_SECONDS) <= self.world.now(), "Items stay for `keep`", item)

    def _check_start(self, old, new):
        require(old.state == "queued" and old.due_at <= self.world.now(), "Only queued, due items start", old)
        # The claim of a limited job takes several statements, so it may have begun just before the pause.
        overlaps = new.job in SHARING and self.trial.database.dialect.concurrent_writers
        require(overlaps or not self.mirror.jobs[new.job].paused, "No item of a paused job starts", old)
        if new.job == "sync":
            running = [item for item in self.mirror.items_of("sync", None).values() if item.state == "running"]
            require(len(running) <= CONCURRENCY, "`concurrency` holds", *running)
            self._limited_starts = starts = [new.started_at.timestamp(), *self._limited_starts[:20]]
            for count, since in enumerate(starts, 1):
                require(count <= (starts[0] - since + 0.25) * RATE + 1.001, "`rate` holds", starts)

    def _check_attempts(self, old, new):
        require(new.state != "running", "An item has one claim at a time", old, new)
        if new.state == "done":
            return
        ending = getattr(self.call_of(old), "ending", None)
        used = new.attempts - old.attempts
        require(used <= (ending in _USES_AN_ATTEMPT or old.alone), "Only an item's own failure uses an attempt", old)
        if new.state == "dead":
            require(ending == "rejected" or new.attempts == ATTEMPTS, "An item gets all of its attempts", new)
        require(new.state != "queued" or new.attempts < ATTEMPTS, "Retries are bounded", new)

    def _check_completions(self, actor, changes):
        expected = Counter()
        for old, new in entered("done", changes):
            call = old and self.call_of(old)
            holds_claim = call and call.process is actor.process and call.ending == "returned"
            require(holds_claim, "Only the call that holds the claim completes an item", old, call)
            require(not old.stopping, "An item that was told to stop does not complete", old)
            if self.trial.app.jobs[new.job].definition.result:
                require(new.result == json.dumps(call.result), "The result is that of the completing call", new, call)
            require(call.payload in (None, json.loads(new.payload)), "The call had the item's payload", new, call)
            expected[*new.address, new.generation, call.number] += call.wrote
        written = Counter((*row.address, row.generation, row.call) for _, row in changes["writes"])
        require(written == expected, "Session writes commit with their item, exactly once", written, expected)
