"""A claimed item on its way through a worker process."""

from collections.abc import Sequence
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
    companions: Sequence["Task"] = ()
    """The other items of its batch. The first task stands for them all until the call has ended."""
    starts_call: bool = True
    """False for a companion."""

    @property
    def claim(self) -> Held:
        return self.item.id, self.origin.token

    @property
    def completion(self) -> Completion:
        return Completion(self.item.id, self.origin.token, self.result)

    def hand_back(self) -> None:
        """Instead of running it."""
        for task in (self, *self.companions):
            task.outcome = Outcome(task.item.id, task.origin.token, Ending.RETURNED, unstarted=True)


def join_into_batch(tasks: Sequence[Task]) -> None:
    tasks[0].companions = tasks[1:]
    for task in tasks[1:]:
        task.starts_call = False


def complete(tasks: Sequence[Task], tx: Tx) -> bool:
    """In the handler's own transaction. False if any claim was lost, or any item was told to stop."""
    origin, completions = tasks[0].origin, [task.completion for task in tasks]
    grouped = any(task.item.group is not None for task in tasks)
    return len(outcomes.complete(tx, origin.job.name, completions, feeds=origin.feeds, grouped=grouped)) == len(tasks)
