"""Sharing a limited number of source processes among runs. The caller supplies the time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass
class _Turn:
    seconds: float
    since: float
    """When the run's scan began, or when the run began to wait."""


class Turns:
    """Runs are served in the order in which they began to wait, and a scan whose turn is over makes way for them.

    Each turn of a run is twice as long as its last, so even a source that starts from the top each time gets to its
    end. One process is kept for first turns, so a quick source never waits for one of those long turns.
    """

    def __init__(self, processes: int, first_turn_seconds: float) -> None:
        self._most_later_turns = max(1, processes - 1)
        self._first_seconds = first_turn_seconds
        self._turns: dict[int, _Turn] = {}

    def track(self, run_ids: Collection[int], now: float) -> None:
        """These are all the runs that have a scan or want one."""
        self._turns = {run_id: self._turns.get(run_id) or _Turn(self._first_seconds, now) for run_id in run_ids}

    def in_order(self, waiting: Sequence[int]) -> list[int]:
        return sorted(waiting, key=lambda run_id: self._turns[run_id].since)

    def may_begin(self, run_id: int, scanning: Collection[int]) -> bool:
        return not self._is_later(run_id) or sum(map(self._is_later, scanning)) < self._most_later_turns

    def begin(self, run_id: int, now: float) -> None:
        self._turns[run_id].since = now

    def make_way_for(self, run_id: int, scanning: Collection[int], now: float) -> int | None:
        """End the turn of one of the scanning runs, if one is over, and return that run."""
        over = [
            other
            for other in scanning
            if now - self._turns[other].since >= self._turns[other].seconds
            and self.may_begin(run_id, set(scanning) - {other})
        ]
        if not over:
            return None
        # The newest scan has the least work to lose.
        chosen = max(over, key=lambda other: self._turns[other].since)
        self._turns[chosen] = _Turn(2 * self._turns[chosen].seconds, now)
        return chosen

    def _is_later(self, run_id: int) -> bool:
        return self._turns[run_id].seconds > self._first_seconds
