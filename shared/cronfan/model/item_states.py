"""The state machine of an item.

queued ─claim─▶ running ─▶ done ─redo──────┐
  ▲  │             │ ├───▶ dead ──────┐    │
  │  └──cancel──▶  │ └───▶ cancelled ─┤    │
  ├────again───────┘                  │    │
  └────────────────retry──────────────┴────┘
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import StrEnum
from itertools import chain, repeat

from cronfan.retry import Retry

ERASED = ""
"""What `erase` leaves of a payload or a result. No JSON is empty."""
PARKED = datetime(9999, 1, 1, tzinfo=UTC)
"""The `due_at` of a queued item that waits for its group. It is never due, so nothing claims or sends it."""


class ItemState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    DEAD = "dead"
    CANCELLED = "cancelled"


class Lane(StrEnum):
    """Who takes an outbox row."""

    WORK = "work"
    ISOLATED = "isolated"
    """A worker process that runs one item at a time. These rows never pass through the broker."""
    DEAD = "dead"
    """The relay, which puts a copy of the dead item into the dead-letter queue."""


class InputState(StrEnum):
    """What becomes of a new payload that a redone parent gave to an item which had already been attempted."""

    PENDING = "pending"
    """The item is redone with it as soon as its running attempt ends."""
    STALE = "stale"
    """It waits for an operator to redo the item."""
    DISMISSED = "dismissed"


class Ending(StrEnum):
    """How a claim ended."""

    DONE = "done"
    FAILED = "failed"
    REJECTED = "rejected"
    SNOOZED = "snoozed"
    TIMED_OUT = "timed_out"
    LOST = "lost"
    """Its process died, or fell silent for a lease."""
    INTERRUPTED = "interrupted"
    """The handler failed because cronfan's database went away."""
    DISPLACED = "displaced"
    """Its process ended, and another item was the likely cause."""
    STRANDED = "stranded"
    """Its process died while the item waited for a thread, or for its outcome to be stored."""
    RETURNED = "returned"
    """Handed back: it never started, or its worker shut down."""


# A handler can break its own connection every time, and must still come to an end.
FREE_INTERRUPTIONS = 10
# A handler can leave something behind that kills its process just after it has returned.
_STRANDINGS_BEFORE_ISOLATION = 5


@dataclass(frozen=True)
class ItemStatus:
    """What the state machine knows about an item."""

    state: ItemState
    attempts: int = 0
    interruptions: int = 0
    alone: bool = False
    wait: float = 0


def endings_after_loss(threads: int) -> Iterator[Ending]:
    """For the claims of a lost process, oldest first, when nobody knows which of them were running.

    Items start in that order, so the later ones were probably waiting for a thread. If one of those was the cause
    after all, it is isolated when it is displaced a second time.
    """
    return chain(repeat(Ending.LOST, threads), repeat(Ending.DISPLACED))


def after_claim(
    item: ItemStatus, ending: Ending, retry: Retry, *, cancelling: bool, snooze: float, jitter: float
) -> ItemStatus:
    """Where a running item goes when its claim ends."""
    if ending is Ending.DONE:
        return ItemStatus(ItemState.DONE, item.attempts + 1)
    following = _unless_cancelled(replace(item, state=ItemState.QUEUED), ending, retry, snooze, jitter)
    return replace(following, state=ItemState.CANCELLED) if cancelling else following


def _unless_cancelled(item: ItemStatus, ending: Ending, retry: Retry, snooze: float, jitter: float) -> ItemStatus:
    if ending is Ending.RETURNED:
        return item
    if ending is Ending.SNOOZED:
        return replace(item, wait=snooze)
    if ending is Ending.DISPLACED:
        # Without a process of its own, a long item might never outlast its neighbours' time-outs.
        return replace(item, interruptions=item.interruptions + 1, alone=item.alone or item.interruptions > 0)
    if ending is Ending.STRANDED:
        count = item.interruptions + 1
        return replace(item, interruptions=count, alone=item.alone or count >= _STRANDINGS_BEFORE_ISOLATION)
    if ending is Ending.INTERRUPTED and item.interruptions < FREE_INTERRUPTIONS:
        return replace(item, interruptions=item.interruptions + 1)
    if ending is Ending.LOST and not item.alone:
        return replace(item, alone=True)
    attempts = item.attempts + 1
    alone = ending in (Ending.LOST, Ending.TIMED_OUT)
    if ending is Ending.REJECTED or attempts >= retry.attempts:
        return ItemStatus(ItemState.DEAD, attempts)
    return ItemStatus(ItemState.QUEUED, attempts, item.interruptions, alone, retry.wait(attempts, jitter))
