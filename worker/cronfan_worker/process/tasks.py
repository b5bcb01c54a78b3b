"""A claimed item on its way through a worker process."""

from dataclasses import dataclass
from typing import Any

from cronfan import Job, Period
from cronfan.store.claims import Claimed
from cronfan.store.outcomes import Outcome


@dataclass(frozen=True, slots=True)
class Origin:
    """What the items of one claim and one run have in common."""

    job: Job[Any]
    token: int
    claimed_at: float
    period: Period | None
    trace: str | None


@dataclass(slots=True, eq=False)
class Task:
    item: Claimed
    origin: Origin
    seconds: float | None = None
    """How long the handler took, if it ran."""
    outcome: Outcome | None = None
    """None if the item is simply done."""
    recorded: bool = False
    """Set if the handler's own transaction has already completed the item."""
