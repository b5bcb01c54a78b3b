"""Telling a loop that is stuck from one that waits for the database like everyone else."""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import NamedTuple

# Longer than the deadline of a database call, so that a loop first gets the chance to recover by itself.
STUCK_LEASES = 2


class Loop(NamedTuple):
    name: str
    steps: Callable[[], int]
    """A count that changes whenever the loop has made progress."""
    thread: threading.Thread | None = None


class ProgressWatch:
    """Watches one loop's count of steps.

    The caller counts only time in which heartbeats succeeded. So an outage, a wait for SQLite's write lock, or a
    freeze of the whole process never makes a loop look stuck.
    """

    def __init__(self, lease_seconds: float) -> None:
        self.limit = STUCK_LEASES * lease_seconds
        self._steps = -1
        self._idle_seconds = 0.0

    def is_stuck(self, steps: int, seconds_passed: float) -> bool:
        self._idle_seconds = self._idle_seconds + seconds_passed if steps == self._steps else 0
        self._steps = steps
        return self._idle_seconds >= self.limit


def stack_of(thread: threading.Thread) -> str:
    """Where a thread is now, for the log."""
    frame = sys._current_frames().get(thread.ident or 0)
    return "".join(traceback.format_stack(frame)) if frame else ""
