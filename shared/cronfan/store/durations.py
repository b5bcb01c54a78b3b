"""A histogram of handler durations per job, to which every worker process adds now and then."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from sqlalchemy import bindparam, select

from cronfan.store.db.transaction import Tx
from cronfan.store.tables import durations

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

    def observe(self, seconds: float) -> None:
        bucket = bisect_left(BOUNDS_MS, seconds * 1000)
        self.calls[bucket] += 1
        self.seconds[bucket] += seconds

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
    c = durations.c
    # Sorted, so that two processes lock the rows in the same order.
    rows = [
        {"of_job": job, "bound": bound, "more_calls": calls, "more_seconds": seconds}
        for job, histogram in sorted(histograms.items())
        for bound, calls, seconds in zip(BOUNDS_MS, histogram.calls, histogram.seconds, strict=True)
        if calls
    ]
    if rows:
        tx.insert_missing(
            durations, [{"job": r["of_job"], "up_to_ms": r["bound"], "calls": 0, "seconds": 0} for r in rows]
        )
        update = durations.update().where(c.job == bindparam("of_job"), c.up_to_ms == bindparam("bound"))
        tx.execute(
            update.values(calls=c.calls + bindparam("more_calls"), seconds=c.seconds + bindparam("more_seconds")), rows
        )


def read(tx: Tx) -> dict[str, Histogram]:
    histograms: dict[str, Histogram] = defaultdict(Histogram)
    for job, bound, calls, seconds in tx.execute(select(durations)):
        bucket = bisect_left(BOUNDS_MS, bound)
        histograms[job].calls[bucket] += calls
        histograms[job].seconds[bucket] += seconds
    return dict(histograms)
