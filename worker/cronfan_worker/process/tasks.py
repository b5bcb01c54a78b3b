"""A claimed item on its way through a worker process."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cronfan import Job, Period
from cronfan.engine import outcomes
from cronfan.engine.outcomes import Completion, Outcome
from cronfan.model.handler import Handler
from cronfan.model.item_states import Ending, ItemStatus
from cronfan.store.db.transaction import Tx
from cronfan.store.items.claims import Claimed
from cronfan.store.items.gathers import Gather
from cronfan.store.items.running import Held
from cronfan.store.jobs.links import Link
from cronfan_worker.process.turns import Turn


@dataclass(frozen=True, slots=True)
class Origin:
    """What the items of one claim and one run have in common."""

    job: Job[Any]
    key_prefix: str
    token: int
    claimed_at: float
    period: Period | None
    trace: str | None
    feeds: tuple[Link, ...]
    """The links to the followers that get an item for each of these."""
    probe: bool = False
    """An outage holds the job, and this call is to find out whether it is over."""
    gather: Gather | None = None
    """For children, and their followers."""
    replays: bool = False
    """For the test kit: each new checkpoint ends the call, as a crash would."""

    @property
    def handler(self) -> Handler:
        return self.job._handler


@dataclass(slots=True, eq=False)
class Task:
    item: Claimed
    origin: Origin
    seconds: float | None = None
    """How long the handler took, if it ran."""
    outcome: Outcome | None = None
    """None if the item is simply done."""
    recorded: bool = False
    """Set if the call has already stored the outcome, with the handler's writes or enqueues."""
    moved_to: ItemStatus | None = None
    """Where such an outcome took the item, unless it is simply done."""
    result: str | None = None
    """What the handler returned, as JSON, if the job keeps results."""
    turn: Turn | None = None
    """At a shared rate."""
    progress: tuple[float, float | None] | None = None
    """What the handler had last told `ctx.progress` when it ended."""
    companions: Sequence["Task"] = ()
    """The other items of its batch. The first task stands for them all until the call has ended."""
    starts_call: bool = True
    """False for a companion."""
    replay: bool = False
    """Its call has ended because of `Origin.replays`."""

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
    usual = bool(origin.feeds) and not (grouped or origin.gather) and all(map(_is_usual, tasks))
    done = outcomes.complete(tx, origin.job.name, completions, feeds=origin.feeds, grouped=grouped, usual=usual)
    return len(done) == len(tasks)


def _is_usual(task: Task) -> bool:
    return not task.item.generation and task.item.own_period is None and task.item.again_from is None
