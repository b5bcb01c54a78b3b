"""Checkpoints: what a handler has stored on its way, so that its next call passes them at once."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Generic

from typing_extensions import TypeVar

from cronfan.errors import Reject, UsageError
from cronfan.model.privacy.fields import PrivateNames

Payload = TypeVar("Payload", default=Any, covariant=True)

MOST_CHECKPOINTS = 1000
MOST_LEVELS = 10


class Kind(StrEnum):
    STEP = "step"
    SLEEP = "sleep"
    WAIT_FOR = "wait_for"
    GATHER = "gather"


@dataclass(frozen=True)
class Signal(Generic[Payload]):
    """What `ctx.wait_for` gives."""

    name: str
    payload: Payload
    sent_at: datetime


@dataclass(frozen=True)
class Checkpoint:
    """Its fields are described with its table."""

    name: str
    kind: Kind
    number: int
    value: str | None = None
    began_at: datetime | None = None
    """None until it is stored."""
    deadline: datetime | None = None
    ended_at: datetime | None = None
    signal_name: str | None = None
    sent_at: datetime | None = None
    enqueued: tuple[str, ...] = ()
    private: PrivateNames = frozenset()


@dataclass(frozen=True)
class Wait:
    """A snooze that ends early once what it waits for exists."""

    kind: Kind
    subject: str
    """The name of the signal, or else of the checkpoint."""
    until: datetime
    gather_id: int | None = None


class CallEnded(BaseException):
    """Unwinds a handler whose call is over, past its `except Exception`. With no `wait`, the item is handed back."""

    def __init__(self, wait: Wait | None = None) -> None:
        super().__init__("cronfan ends this call, and calls the handler again later. Do not catch this")
        self.wait = wait


class CheckpointError(UsageError, Reject):
    """A mistake that every attempt would make again, perhaps repeating an effect. So the item is dead at once."""


class ChildCancelled(Reject):
    """Raised by `ctx.gather`. Unless the handler catches it, the parent is dead."""
