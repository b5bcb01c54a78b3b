"""No tenant starves another and an outage uses no attempts: groups, the shared limit, holds, changes and schedules."""

import json
from collections import Counter
from datetime import datetime, timedelta

from tests.simulation.checks.base import Check, entered
from tests.simulation.workload import PERIOD_SECONDS, SHARED_CONCURRENCY, SHARING, STEADY
from tests.simulation.world import require

_SCOPE = "limit:psp"


class Tenants(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._one_writer = not trial.database.dialect.concurrent_writers
        """Otherwise a transaction can act on what it read before another one committed."""
        self._met_an_outage, self._latest_change = set(), {}
        self._next_steady = self.mirror.schedules[STEADY].next_at

    def after_step(self, actor, changes):
        if changes["items"] or changes["group_items"] or changes["group_checks"]:
            self._check_groups()
        for old, new in changes["group_items"]:
            if new and new.admitted and new.job == "ledger" and self._one_writer:
                self._check_order(self.mirror.items[new.item_id], old)
        self._check_provider(changes)
        self._check_folded([old for old, new in changes["changes"] if new is None])
        for _, skip in changes["skips"]:
            if skip and skip.schedule == STEADY:
                on_request = skip.reason == "paused" and skip.first_at <= self._next_steady <= skip.last_at
                require(on_request, "A schedule skips only what `resume` was told to", skip)
                self._next_steady = skip.last_at + timedelta(seconds=PERIOD_SECONDS)
        for old, new in changes["items"]:
            if not old and new.job == "report":
                self._check_scheduled(new)

    def at_end(self):
        require(self._next_steady > self.world.now(), "Each due time of a schedule becomes an item", self._next_steady)

    def _check_groups(self):
        places, jobs = self.mirror.group_items, self.trial.app.jobs
        admitted = Counter((place.job, place.item_group) for place in places.values() if place.admitted)
        for (job, group), count in admitted.items():
            require(count <= jobs[job].definition.per_group, "`per_group` holds", job, group)
        for item in self.mirror.items.values():
            if item.state in ("queued", "running") and item.item_group and jobs[item.job].definition.per_group:
                parked = item.due_at.year == 9999
                fits = item.id in places and bool(places[item.id].admitted) != parked
                require(fits, "An item of a group is parked, or takes one of its places", item, places.get(item.id))
        checked = {(check.job, check.item_group) for check in self.mirror.group_checks.values()}
        for place in places.values():
            group = place.job, place.item_group
            waits_in_vain = not place.admitted and admitted[group] < jobs[place.job].definition.per_group
            require(not waits_in_vain or group in checked, "A group with room is looked at again", place)

    def _check_order(self, item, place):
        earlier = [
            other
            for other in self.mirror.items_of("ledger", None).values()
            if other.item_group == item.item_group and other.id < item.id and other.state not in ("done", "cancelled")
        ]
        require(not earlier, "An ordered group goes by id", item, place, *earlier)

    def _check_provider(self, changes):
        started = [new for _, new in entered("running", changes) if new.job in SHARING]
        after = self.mirror.holds.get(_SCOPE)
        before = next((old for old, _ in changes["holds"]), after)
        held = before and before.held and after.held and _held_since(before) == _held_since(after)
        if started:
            running = [item for item in self.mirror.items.values() if item.job in SHARING and item.state == "running"]
            require(len(running) <= SHARED_CONCURRENCY, "A shared `concurrency` holds", *running)
            is_probe = len(started) == 1 and before != after
            require(not (held and self._one_writer) or is_probe, "Only a probe starts during a hold", *started)
        for old, new in changes["items"]:
            call = old and new and old.state == "running" and new.token != old.token and self.call_of(old)
            if call and call.ending == "unavailable":
                free = not old.alone and (old.id not in self._met_an_outage or (held and _same_outage(before, after)))
                require(not free or new.attempts == old.attempts, "An outage uses no attempt", old, new)
                self._met_an_outage.add(old.id)

    def _check_folded(self, used):
        for change in used:
            known = self._latest_change.get(change.item_key, change)
            self._latest_change[change.item_key] = max(known, change, key=lambda each: each.inbox_id)
        for change in {change.item_key: change for change in used}.values():
            item = self.mirror.item(change.job, None, change.item_key)
            cancelled = all(each.cancelled for each in used if each.item_key == change.item_key)
            latest = self._latest_change[change.item_key].payload
            fits = item.state == ("cancelled" if cancelled else "queued") and item.payload == latest
            require(fits, "A change has its item start with the latest payload, unless it was cancelled", change, item)

    def _check_scheduled(self, item):
        name, _, time = item.key.partition("@")
        require(datetime.fromisoformat(time) <= self.world.now(), "A schedule's item is not early", item)
        if name == STEADY:
            require(datetime.fromisoformat(time) == self._next_steady, "A schedule leaves no time out", item)
            self._next_steady += timedelta(seconds=PERIOD_SECONDS)


def _held_since(hold):
    return json.loads(hold.provider)["held_since"]


def _same_outage(before, after):
    return json.loads(before.provider)["recoveries"] == json.loads(after.provider)["recoveries"]
