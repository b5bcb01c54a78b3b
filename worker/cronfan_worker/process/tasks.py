"""A claimed item on its way through a worker process."""

from dataclasses import dataclass
from typing import Any

from cronfan import Job, Period
from cronfan.model.item_states import Ending
from cronfan.store import outcomes
from cronfan.store.claims import Claimed
from cronfan.store.db.transaction import Tx
from cronfan.store.outcomes import Completion, Outcome
from cronfan.store.running import Held


@dataclass(frozen=True, slots=True)
class Origin:
    """What the items of one claim and one run have in common."""

    job: Job[Any]
    token: int
    claimed_at: float
    period: Period | None
    trace: str | None
    feeds: bool
    """Whether the job has followers that get an item for each of these."""
    probe: bool = False
    """An outage holds the job, and this call is to find out whether it is over."""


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
    result: str | None = None
    """What the handler returned, as JSON, if the job keeps results."""
    not_before: float = 0
    """The monotonic time of its turn at a shared rate."""
    progress: tuple[float, float | None] | None = None
    """What the handler had last told `ctx.progress` when it ended."""

    @property
    def claim(self) -> Held:
        return self.item.id, self.origin.token

    @property
    def completion(self) -> Completion:
        return Completion(self.item.id, self.origin.token, self.result)

    def hand_back(self) -> None:
        """Instead of running it."""
        self.outcome = Outcome(self.item.id, self.origin.token, Ending.RETURNED, unstarted=True)

    def complete(self, tx: Tx) -> bool:
        """In the handler's own transaction. False if the claim was lost, or the item was told to stop."""
        origin, grouped = self.origin, self.item.group is not None
        return bool(outcomes.complete(tx, origin.job.name, [self.completion], feeds=origin.feeds, grouped=grouped))
