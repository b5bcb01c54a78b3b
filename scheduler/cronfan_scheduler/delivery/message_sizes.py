"""How many items one message may name, for a job whose handler takes one item at a time."""

import time

from cronfan.store.db.transaction import Tx
from cronfan.store.reports import call_durations
from cronfan.store.reports.call_durations import Histogram

MOST_ITEMS = 100
# A message goes to one process, so it holds no more work than one thread does in this time.
_WORK_SECONDS = 0.5
_FEWEST_ITEMS = 5
_REFRESH_SECONDS = 1


class MessageSizes:
    """It goes by the calls that have ended since it last looked, so that it notices when a job turns slow."""

    def __init__(self) -> None:
        self._seen: dict[str, Histogram] = {}
        self._sizes: dict[str, int] = {}
        self._read_at: dict[str, float] = {}

    def last(self, job: str) -> int:
        return self._sizes.get(job, 1)

    def look_up(self, tx: Tx, job: str) -> int:
        if job not in self._sizes or time.monotonic() >= self._read_at[job] + _REFRESH_SECONDS:
            histogram = call_durations.read(tx, job).get(job, Histogram())
            recent = histogram.since(self._seen.get(job, Histogram()))
            self._seen[job], self._read_at[job] = histogram, time.monotonic()
            if any(recent.calls):
                size = min(int(_WORK_SECONDS / max(recent.slower_seconds, 1e-6)), MOST_ITEMS)
                self._sizes[job] = size if size >= _FEWEST_ITEMS else 1
        return self.last(job)
