"""The status for metrics, which takes no longer when a backlog is huge.

Everything in it is fresh but the figures of the jobs that have more items than the cap. Those are counted in the
background, for the next scrape.
"""

import contextlib
import threading
from dataclasses import replace

from cronfan import App
from cronfan.admin.status import JobStatus, Status, status
from cronfan.model.caps import AtLeast, Cap

CAP = 20_000
_RECOUNT_SECONDS = 10
_USABLE_SECONDS = 150
_COUNTS = ("queued", "running", "dead")


class QuickStatus:
    def __init__(self, app: App, cap: int = CAP) -> None:
        self._app, self._cap = app, cap
        self._counted: Status | None = None
        self._counting = threading.Lock()

    def read(self) -> Status:
        fresh, counted = status(self._app, cap := Cap(self._cap)), self._counted
        if not cap.reached:
            self._counted = None
            return fresh
        if counted and 0 <= (age := (fresh.now - counted.now).total_seconds()) < _USABLE_SECONDS:
            earlier = {job.name: job for job in counted.jobs}
            jobs = [_filled_in(job, earlier.get(job.name), age) for job in fresh.jobs]
            if all(jobs):
                if age > _RECOUNT_SECONDS and self._counting.acquire(blocking=False):
                    threading.Thread(target=self._recount, name="cronfan-recount", daemon=True).start()
                return replace(fresh, jobs=list(filter(None, jobs)))
        self._counted = counted = status(self._app)
        return counted

    def _recount(self) -> None:
        # If the database is away, the next scrape finds out for itself.
        with contextlib.suppress(Exception):
            self._counted = status(self._app)
        self._counting.release()


def _filled_in(job: JobStatus, earlier: JobStatus | None, age: float) -> JobStatus | None:
    """The job with earlier counts in place of its capped ones, or None if those were below the cap then."""
    for name in _COUNTS:
        if isinstance(capped := getattr(job, name), AtLeast):
            if earlier is None or getattr(earlier, name) <= capped:
                return None
            job = replace(job, **{name: getattr(earlier, name)})
            if name == "queued" and earlier.oldest_queued_seconds is not None:
                job = replace(job, oldest_queued_seconds=earlier.oldest_queued_seconds + age)
    return job
