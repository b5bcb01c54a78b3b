"""How many of a job's items a process should hold, judged by how fast they have been."""

from collections.abc import Sequence
from typing import Any

from cronfan import Job
from cronfan_worker.process.tasks import Task

MAX_BATCH = 500
# Items are claimed ahead for this much work: enough to cover a round trip, and too little to keep from idle workers.
_AHEAD_SECONDS = 0.1
_AHEAD_CHARS = 16_000_000
_SLOW_SECONDS = 0.1
_QUICK_SECONDS = 0.0005


class Prefetch:
    def __init__(self, job: Job[Any], threads: int, *, batching: bool) -> None:
        self.job = job
        self.held = 0
        """Claimed and not yet recorded."""
        self.not_before = 0.0
        self.served_at = 0.0
        self.ahead = 0
        """How many items may wait for a thread. A limit counts claims, so a limited job claims none ahead."""
        self._threads = threads
        self._batching = batching and not job.definition.limited
        self._seconds: float | None = None

    @property
    def quick(self) -> bool:
        return self._seconds is not None and self._seconds < _QUICK_SECONDS

    def observe(self, tasks: Sequence[Task]) -> None:
        """A slowdown is believed at once, and a speed-up by degrees. A task that never started resets the estimate."""
        times = [task.seconds for task in tasks if task.seconds is not None]
        if len(times) < len(tasks):
            self._seconds, self.ahead = None, 0
            return
        mean = sum(times) / len(times)
        self._seconds = mean if self._seconds is None else max(mean, (self._seconds + mean) / 2)
        if not self._batching or self._seconds > _SLOW_SECONDS:
            self.ahead = 0
            return
        by_time = self._threads * _AHEAD_SECONDS / max(self._seconds, 1e-6)
        by_size = _AHEAD_CHARS * len(tasks) / sum(len(task.item.payload) for task in tasks)
        self.ahead = int(min(by_time, by_size, MAX_BATCH))
