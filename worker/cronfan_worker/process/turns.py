"""Starting a call at the time that was booked for it at a shared rate, or not at all."""

import time
from dataclasses import dataclass

from cronfan.engine.limiting import LONGEST_LEAD_SECONDS
from cronfan.model.definition import Definition

# A call may be late by the time between two turns, or by this much, which is as punctual as a thread can be.
_PUNCTUAL_SECONDS = 0.01
# After a miss the lead doubles. It shrinks so slowly that a slow database costs about one turn in a hundred.
_FIRST_LEAD_SECONDS, _SHRINK = 0.01, 0.993


class Lead:
    """How far ahead a job's turns are booked, so that its claims commit in time even on a slow database."""

    seconds = 0.0


@dataclass(frozen=True, slots=True)
class Turn:
    at: float
    """In monotonic time."""
    definition: Definition
    lead: Lead
    booked_ahead: float

    @property
    def wait(self) -> float:
        return max(0, self.at - time.monotonic())

    def take(self) -> bool:
        """False if it was missed. The call would start among later ones, so it needs a new turn."""
        assert self.definition.limit and self.definition.limit.rate
        if time.monotonic() <= self.at + max(1 / self.definition.limit.rate, _PUNCTUAL_SECONDS):
            self.lead.seconds *= _SHRINK
            return True
        longer = max(2 * self.booked_ahead, _FIRST_LEAD_SECONDS, self.lead.seconds)
        self.lead.seconds = min(longer, LONGEST_LEAD_SECONDS)
        return False
