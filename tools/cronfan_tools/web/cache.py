"""Keeps the answers that were slow to compute, and renews them in the background.

Reports are exact, so counting a million unfinished items takes time. Quick answers are never kept.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

SLOW_SECONDS = 0.025
_MOST_ANSWERS = 256


@dataclass
class _Kept:
    value: Any
    at: float
    cost: float
    renewing: bool = False

    @property
    def fresh_for(self) -> float:
        """A page that is left open keeps the database busy with one answer for a fifth of the time at most."""
        return max(2, 5 * self.cost)

    @property
    def usable_for(self) -> float:
        """Someone who comes back after a while would rather wait than see the past."""
        return max(60, 20 * self.cost)


class SlowAnswers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Hashable, _Kept] = {}
        self._generation = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Callable[[], T]) -> tuple[T, float]:
        """The answer and its age in seconds, which is 0 if it was computed for this call."""
        with self._lock:
            kept, generation = self._kept.get(key), self._generation
            if kept and (age := self._clock() - kept.at) < kept.usable_for:
                if age > kept.fresh_for and not kept.renewing:
                    kept.renewing = True
                    threading.Thread(target=self._renew, args=(key, compute, generation), daemon=True).start()
                return kept.value, age
        return self._compute(key, compute, generation), 0

    def drop(self) -> None:
        with self._lock:
            self._kept.clear()
            self._generation += 1

    def _renew(self, key: Hashable, compute: Callable[[], object], generation: int) -> None:
        # A failure drops the answer, so the next page computes it, meets the error and shows it.
        with contextlib.suppress(Exception):
            self._compute(key, compute, generation)

    def _compute(self, key: Hashable, compute: Callable[[], T], generation: int) -> T:
        began, keep = self._clock(), None
        try:
            value = compute()
            if (cost := self._clock() - began) >= SLOW_SECONDS:
                keep = _Kept(value, began, cost)
            return value
        finally:
            with self._lock:
                # An answer that was begun before an action must not come back after it.
                if generation == self._generation:
                    self._kept.pop(key, None)
                    if keep:
                        self._kept[key] = keep
                    if len(self._kept) > _MOST_ANSWERS:
                        del self._kept[next(iter(self._kept))]
