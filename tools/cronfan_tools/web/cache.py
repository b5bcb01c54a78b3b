"""Answers about many unfinished or dead items, which no page waits for.

An answer is first computed with a cap on its counts. If none reaches it, the answer is exact, and is not kept.
Otherwise it stands in while the exact one is computed in the background, which is then kept and renewed.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from cronfan.model.caps import Cap

T = TypeVar("T")
Compute = Callable[[Cap | None], T]

# Counting this many takes a few milliseconds, which is less than the rest of a page does.
CAP = 20_000
_MOST_ANSWERS = 256


class Answer(NamedTuple, Generic[T]):
    value: T
    age: float = 0
    exact: bool = True


@dataclass
class _Kept:
    value: Any
    at: float
    exact: bool
    cost: float = 0
    renewing: bool = False

    @property
    def fresh_for(self) -> float:
        """A page that is left open keeps the database busy with one answer for a fifth of the time at most."""
        return max(2, 5 * self.cost)

    @property
    def usable_for(self) -> float:
        """Someone who comes back after a while would rather see a capped count than the past."""
        return max(60, 20 * self.cost)


class LargeAnswers:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Hashable, _Kept] = {}
        self._generation = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, compute: Compute[T], served: threading.Event) -> Answer[T]:
        """An exact count waits for `served`, so that it does not slow the page that asks for it."""
        with self._lock:
            kept, generation, now = self._kept.get(key), self._generation, self._clock()
            if kept and (age := now - kept.at) < kept.usable_for:
                if age > kept.fresh_for:
                    self._start_renewal(key, kept, compute, served)
                return Answer(kept.value, age, kept.exact)
        value = compute(cap := Cap(CAP))
        with self._lock:
            # An answer that was begun before an action must not come back after it.
            if cap.reached and generation == self._generation and self._kept.get(key) is kept:
                self._keep(key, first := _Kept(value, now, exact=False, renewing=bool(kept and kept.renewing)))
                self._start_renewal(key, first, compute, served)
        return Answer(value, exact=not cap.reached)

    def drop(self) -> None:
        with self._lock:
            self._kept.clear()
            self._generation += 1

    def _start_renewal(self, key: Hashable, kept: _Kept, compute: Compute[object], served: threading.Event) -> None:
        if not kept.renewing:
            kept.renewing = True
            threading.Thread(target=self._renew, args=(key, compute, served, self._generation), daemon=True).start()

    def _renew(self, key: Hashable, compute: Compute[object], served: threading.Event, generation: int) -> None:
        """Forgets an answer that has become small, or that fails: the next page then meets the error and shows it."""
        served.wait()
        began, fresh = self._clock(), None
        with contextlib.suppress(Exception):
            compute(cap := Cap(CAP))
            if cap.reached:
                fresh = _Kept(compute(None), began, exact=True, cost=self._clock() - began)
        with self._lock:
            if generation == self._generation:
                self._keep(key, fresh)

    def _keep(self, key: Hashable, kept: _Kept | None) -> None:
        self._kept.pop(key, None)
        if kept:
            self._kept[key] = kept
        if len(self._kept) > _MOST_ANSWERS:
            del self._kept[next(iter(self._kept))]
