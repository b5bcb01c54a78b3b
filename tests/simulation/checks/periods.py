"""A period is exactly one of run, skipped and owed."""

from collections import Counter
from datetime import datetime, timedelta

from tests.simulation.checks.base import Check
from tests.simulation.workload import EACH, PERIOD_SECONDS, SCHEDULED, SUMMARY_AFTER
from tests.simulation.world import require

_PERIOD = timedelta(seconds=PERIOD_SECONDS)


class Periods(Check):
    def __init__(self, trial):
        super().__init__(trial)
        self._first = self.mirror.jobs["bill"].next_at

    def after_step(self, actor, changes):
        if not (changes["skips"] or changes["jobs"] or any(not old for old, _ in changes["runs"])):
            return
        for job in (*SCHEDULED, *EACH, "summary"):
            ran, skipped = self._ran(job), self._skipped(job)
            twice = [str(at) for at, count in (ran + skipped).items() if count > 1]
            require(not twice, "No period has two runs, two skips, or one of each", job, *twice)
            if job in SCHEDULED:
                owed_from = self.mirror.jobs[job].next_at
                missing = [str(at) for at in _times(self._first, owed_from - _PERIOD) if not ran[at] + skipped[at]]
                require(not missing, "Every period is run, skipped or owed", job, *missing)
                require(all(at < owed_from for at in skipped), "No skipped period is owed", job)

    def at_end(self):
        for job, parents in (("pdf", ["bill"]), ("mail", ["pdf"]), ("summary", SUMMARY_AFTER)):
            ran, skipped = self._ran(job), self._skipped(job)
            for at in set().union(*(self._ran(parent) + self._skipped(parent) for parent in parents)):
                runs = [self.mirror.run(parent, f"{at:%Y-%m-%dT%H:%M:%SZ}") for parent in parents]
                if job in EACH:
                    waits = False
                    must_run = runs[0] and self.mirror.items_of(runs[0].job, runs[0].period)
                else:
                    waits = any(run is None or (run.state == "failed" and not run.dismissed_at) for run in runs)
                    must_run = all(run and run.usable for run in runs)
                answered = ran[at] or (skipped[at] == "overlap" if must_run else waits or skipped[at])
                reasons = [skip.reason for skip in self.mirror.skips.values() if skip.job == job and _holds(skip, at)]
                answered = answered or reasons == ["overlap"]
                require(answered, "A follower runs or skips each period of its parents", job, at, reasons, *runs)

    def _ran(self, job):
        keys = (run.period for run in self.mirror.runs.values() if run.job == job and "+" not in run.period)
        return Counter(map(datetime.fromisoformat, keys))

    def _skipped(self, job):
        skipped = Counter()
        for skip in self.mirror.skips.values():
            if skip.job == job and "+" not in skip.first_period:
                times = _times(skip.first_at, skip.last_at)
                require(len(times) == skip.periods, "A skip counts its periods", skip)
                skipped.update(times)
        return skipped


def _holds(skip, at):
    return skip.first_at <= at <= skip.last_at


def _times(first, last):
    return [first + _PERIOD * number for number in range((last - first) // _PERIOD + 1)]
