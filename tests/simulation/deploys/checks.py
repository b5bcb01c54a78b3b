"""What must hold through every deploy. It goes by the releases and the rows, and asks cronfan nothing."""

import json
from collections import Counter
from itertools import combinations, pairwise

from tests.simulation.deploys.releases import CUSTOMERS
from tests.simulation.world import require

_SCHEDULED = ("bill", "tick")


class Checks:
    def __init__(self, trial):
        self._trial, self._mirror = trial, trial.mirror
        self.redone = set()
        """The periods in which the operator has had something redone."""
        self.misreadings = []
        """Kept here, since cronfan would take a handler's violation for its failure."""
        self._approved, self._as_they_are, self._completions = set(), set(), Counter()

    def approve(self, job, period):
        stuck = (self._mirror.items[row.item_id] for row in self._mirror.misfits.values() if row.job == job)
        self._as_they_are |= {item.id for item in stuck if period in (None, item.period)}
        self._approved |= {run.id for run in self._mirror.runs.values() if period in (None, run.period)}

    def in_handler(self, release, job, items, parcels):
        for item, parcel in zip(items, parcels, strict=False):
            if parcel.origin != release.expects(job):
                self.misreadings.append(f"{job} expects a payload {release.expects(job)}, and got {item}")
            loses = "discount" in json.loads(item.payload) and not release.discounts
            if (
                loses
                and not self._has_dropped_discounts()
                and not self._drops_discounts(release)
                and not self._was_approved(item)
            ):
                self.misreadings.append(f"{job} has lost the discount of {item}")

    def after_step(self, changes):
        require(not self.misreadings, "No handler gets a payload that it would misread", *self.misreadings)
        for old, new in changes["items"]:
            if new and new.state == "done" and (not old or old.state != "done"):
                self._completions[new.address] += 1
                once = self._completions[new.address] == 1 or new.period in self.redone
                require(once, "Nothing is done twice unless an operator says so", new)
                require(new.job in ("bill", "pdf", "sign", "mail", "summary", "tick"), "A job keeps its history", new)
        if changes["runs"] or changes["skips"]:
            for job in _SCHEDULED:
                self._check_tiling(job)

    def unfinished(self):
        """What the app is there for and has not been done, and what still waits."""
        mirror = self._mirror
        left = [item for item in mirror.items.values() if item.state in ("queued", "running", "dead")]
        left += [run for run in mirror.runs.values() if not run.closed]
        billed = [run for run in mirror.runs.values() if run.job == "bill"]
        wanted = [(run.period, str(key)) for run in billed for key in CUSTOMERS]
        for period, key in [*wanted, *((None, key) for key in mirror.items_of("bill", None))]:
            left += [
                f"{job} has not done {key} of {period}"
                for job in ("bill", "mail")
                if not self._is_done(job, period, key)
            ]
        left += [
            f"summary has not run for {run.period}"
            for run in billed
            if not self._is_done("summary", run.period, run.period)
        ]
        now = self._trial.world.now()
        return left + [f"{job} is due" for job in _SCHEDULED if (at := mirror.jobs[job].next_at) and at <= now]

    def _was_approved(self, item):
        """What the operator has let run as it is passes its payload on as it is."""
        stored = self._mirror.items[item.id]
        approved = (self._mirror.items[item_id] for item_id in self._as_they_are)
        return any((each.period, each.key) == (stored.period, stored.key) for each in approved)

    def _is_done(self, job, period, key):
        return (item := self._mirror.item(job, period, key)) and item.state == "done"

    def _has_dropped_discounts(self):
        """Whether a scheduler has made code without the field current after code with it, which removes the field."""
        starts = [release.discounts for release in self._trial.scheduler_starts]
        return True in starts and False in starts[max(0, starts.index(True) - 1) + 1 :]

    def _drops_discounts(self, release):
        """Whether this code was first deployed after code with the field, and so removes it on purpose."""
        history = self._trial.rollout.history
        return any(each.discounts for each in history[: history.index(release)])

    def _check_tiling(self, job):
        rows = [row for table in (self._mirror.runs, self._mirror.skips) for row in table.values() if row.job == job]
        tiles = sorted(rows, key=lambda row: (row.period_start, row.period_end))
        for earlier, later in pairwise(tiles):
            require(earlier.period_end == later.period_start, "Runs and skips tile a job's time", earlier, later)
        started = [run for run in self._mirror.runs.values() if run.job == job and run.state != "pending"]
        for one, other in combinations(started, 2):
            overlap = max(one.period_start, other.period_start) < min(one.period_end, other.period_end)
            require(not overlap or {one.id, other.id} & self._approved, "No time runs twice unasked", one, other)
