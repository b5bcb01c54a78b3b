"""How fast runs go, from the counts that the dashboard has seen."""

import threading
from dataclasses import dataclass
from datetime import datetime

from cronfan.admin.reports import RunReport
from cronfan.model.run_states import RunState

_WINDOW_SECONDS = 60
_SHORTEST_SECONDS = 2


@dataclass(frozen=True)
class Throughput:
    per_second: float | None = None
    seconds_left: float | None = None


class ThroughputMeter:
    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], list[tuple[float, int]]] = {}
        self._lock = threading.Lock()

    def read(self, run: RunReport, now: datetime) -> Throughput:
        """Over the last minute if someone has been watching, or else over the time that the run has worked."""
        left = run.counts.queued + run.counts.running
        ended = run.counts.done + run.counts.dead
        if run.started_at is None:
            return Throughput()
        since, before, until = run.started_at.timestamp(), 0, (run.finished_at or now).timestamp()
        if run.working_seconds is not None:
            since = until - run.working_seconds
        else:
            first = self._note((run.job, run.period), until, ended)
            if until - first[0] >= _SHORTEST_SECONDS and ended > first[1]:
                since, before = first
        if until <= since or ended == before:
            return Throughput()
        rate = (ended - before) / (until - since)
        # While the source is being read, nobody knows how many items are to come.
        return Throughput(rate, left / rate if left and run.state is RunState.RUNNING else None)

    def _note(self, run: tuple[str, str], at: float, ended: int) -> tuple[float, int]:
        with self._lock:
            self._seen = {key: seen for key, seen in self._seen.items() if at - seen[-1][0] < _WINDOW_SECONDS}
            # A retry lowers the count, which makes the earlier ones useless.
            recent = [each for each in self._seen.get(run, []) if at - each[0] < _WINDOW_SECONDS and each[1] <= ended]
            self._seen[run] = [*recent, (at, ended)]
            return self._seen[run][0]
