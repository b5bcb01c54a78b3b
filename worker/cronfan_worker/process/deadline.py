"""The time-out of one call, which the supervisor reads from the call's slot."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cronfan_worker.shared_slots import SharedSlots

GENTLE_STOP_SECONDS = 2.0
"""Commands and async handlers are stopped without ending the process, unless that takes longer than this."""


class Deadline:
    def __init__(self, slots: SharedSlots, slot: int, at: float, *, gentle: bool) -> None:
        self._slots, self._slot, self.at = slots, slot, at
        self._margin = GENTLE_STOP_SECONDS if gentle else 0.0

    @property
    def kill_at(self) -> float:
        return self.at + self._margin

    def allow_gentle_stop(self) -> None:
        self._margin = GENTLE_STOP_SECONDS
        self._move(self.at)

    def expire(self) -> None:
        """Have the supervisor kill the process now."""
        self._slots.set_deadline(self._slot, time.monotonic())

    def lift(self) -> None:
        self._move(math.inf)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a wait that other handlers cause, which must not count towards this one's time-out."""
        left = self.at - time.monotonic()
        self.lift()
        try:
            yield
        finally:
            self._move(time.monotonic() + left)

    def _move(self, at: float) -> None:
        self.at = at
        self._slots.set_deadline(self._slot, self.kill_at)
