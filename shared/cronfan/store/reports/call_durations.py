"""A histogram of handler durations per job, to which every worker process adds now and then."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from sqlalchemy import case, select

from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import call_durations

UNBOUNDED_MS = 2**62
BOUNDS_MS = (
    1,
    5,
    10,
    50,
    100,
    250,
    500,
    1000,
    2500,
    5000,
    10_000,
    30_000,
    60_000,
    300_000,
    900_000,
    3_600_000,
    UNBOUNDED_MS,
)


@dataclass
class Histogram:
    """Calls and their seconds in each bucket of `BOUNDS_MS`; not cumulative."""

    calls: list[int] = field(default_factory=lambda: [0] * len(BOUNDS_MS))
    seconds: list[float] = field(default_factory=lambda: [0.0] * len(BOUNDS_MS))
    longest: float = 0

    def observe(self, seconds: float) -> None:
        bucket = bisect_left(BOUNDS_MS, seconds * 1000)
        self.calls[bucket] += 1
        self.seconds[bucket] += seconds
        if seconds > self.longest:
            self.longest = seconds

    def since(self, earlier: "Histogram") -> "Histogram":
        """The calls that have been added to it. After a restore, which takes calls away, all of them."""
        calls = [now - then for now, then in zip(self.calls, earlier.calls, strict=True)]
        seconds = [now - then for now, then in zip(self.seconds, earlier.seconds, strict=True)]
        return self if min(calls) < 0 else Histogram(calls, seconds, self.longest)

    @property
    def mean(self) -> float | None:
        return sum(self.seconds) / sum(self.calls) if any(self.calls) else None

    @property
    def slower_seconds(self) -> float:
        """The mean of the bucket that holds the 95th percentile. One call that once hung has no say in it."""
        reached = list(accumulate(self.calls))
        bucket = bisect_left(reached, 0.95 * reached[-1])
        return self.seconds[bucket] / self.calls[bucket] if reached[-1] else 0


def add(tx: Tx, histograms: Mapping[str, Histogram]) -> None:
    c = call_durations.c
    # Sorted, so that two processes lock the rows in the same order.
    rows = [
        {"job": job, "up_to_ms": bound, "calls": calls, "seconds": seconds, "longest": histogram.longest}
        for job, histogram in sorted(histograms.items())
        for bound, calls, seconds in zip(BOUNDS_MS, histogram.calls, histogram.seconds, strict=True)
        if calls
    ]

    def merge(new: Any) -> dict[str, Any]:
        longest = case((c.longest < new.longest, new.longest), else_=c.longest)
        return {"calls": c.calls + new.calls, "seconds": c.seconds + new.seconds, "longest": longest}

    tx.upsert(call_durations, rows, merge)


def read(tx: Tx, of_job: str | None = None) -> dict[str, Histogram]:
    query = select(call_durations).where(call_durations.c.job == of_job) if of_job else select(call_durations)
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    for job, bound, calls, seconds, longest in tx.execute(query):
        bucket = bisect_left(BOUNDS_MS, bound)
        histograms[job].calls[bucket] += calls
        histograms[job].seconds[bucket] += seconds
        histograms[job].longest = max(histograms[job].longest, longest)
    return dict(histograms)
