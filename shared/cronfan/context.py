"""What a handler knows about the item that it is running."""

import asyncio
import hashlib
import json
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, cast

from sqlalchemy.orm import Session

from cronfan.errors import UsageError
from cronfan.model.names import Names
from cronfan.model.results import KeepsResults
from cronfan.model.schedules import Period
from cronfan.model.step_methods import StepMethods
from cronfan.sources import Key

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession

T = TypeVar("T")


class _ItemLog(logging.LoggerAdapter[logging.Logger]):
    """Adds the item's fields to a call's `extra`. A plain LoggerAdapter would replace it."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


class BatchItem(ABC):
    """One of the items that a batch handler was called with."""

    __slots__ = ()

    @property
    @abstractmethod
    def key(self) -> str: ...

    @property
    @abstractmethod
    def attempt(self) -> int: ...

    @property
    @abstractmethod
    def generation(self) -> int: ...

    @property
    @abstractmethod
    def idempotency_key(self) -> str: ...

    @abstractmethod
    def fail(self, error: BaseException | str) -> None:
        """Fail just this item, as raising the error would.

        If the session has been used by now, its writes roll back, and the call is repeated without the failed items.
        """


class Context(StepMethods, ABC):
    job: str
    key: str
    attempt: int
    """Counts from 1, and starts again at a new checkpoint, and when a dead item is retried."""
    generation: int = 0
    """How often the item has been redone."""
    cancelled: bool = False
    """Set when an operator stops this item. Whatever the handler does then, the item ends cancelled."""
    period: Period | None
    group: str | None = None
    first_attempt_at: datetime

    timeout: float | None = None
    exit_code: int | None = None
    output: str | None = None
    """Set by a command job, and stored with the attempt, as is `exit_code`."""
    _progress: tuple[float, float | None] | None = None
    _key_prefix: str = ""
    _names = Names()
    _salt: int | None = None
    """With `again`, the item's id. A key that comes back after it was pruned starts from generation 0 once more."""
    _handling: str = ""
    """The stored name of the job whose item this is. In a hook, `job` is the one that the hook reports on."""

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this item, or at this step: hand it to the systems that the handler calls."""
        return self._idempotency_key(self.key, self.generation, self._salt)

    @property
    def items(self) -> Sequence[BatchItem]:
        """In a batch handler: the items, in the order of their payloads."""
        raise UsageError("ctx.items is for jobs with batch; this handler has one item, whose key is ctx.key")

    def _idempotency_key(self, key: str, generation: int, salt: int | None) -> str:
        job = self._names.stored(self.job)
        parts: list[object] = [self._key_prefix, job, self.period.key if self.period else None, key]
        if generation or salt:
            parts += [generation, salt] if salt else [generation]
        text = json.dumps(parts, separators=(",", ":"), ensure_ascii=False)
        return hashlib.sha256(text.encode()).hexdigest()

    def results(
        self, job: KeepsResults[T | None], *, key: Key | None = None, group: Key | None = None
    ) -> Iterator[tuple[str, T]]:
        """The keys and results of that job's done items in this period. Until its run succeeds, this item snoozes."""
        return cast("Iterator[tuple[str, T]]", job._results(self.period, self._handling, key, group))

    def progress(self, done: float, total: float | None = None) -> None:
        """Show how far the handler has come. The call is cheap: the worker stores the latest figures by itself."""
        for number in (done, 0 if total is None else total):
            if not isinstance(number, int | float) or not 0 <= number < math.inf:
                raise UsageError(f"ctx.progress takes numbers from 0 up, not {number!r:.60}")
        self._progress = done, total

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        return _ItemLog(logging.getLogger(f"cronfan.job.{self.job}"), self._log_fields)

    @property
    def _log_fields(self) -> dict[str, object]:
        period = self.period.key if self.period else None
        return {"job": self.job, "period": period, "key": self.key, "attempt": self.attempt}

    @property
    @abstractmethod
    def session(self) -> Session:
        """A session on cronfan's database, whose writes commit in the transaction that marks this item done."""

    @property
    @abstractmethod
    def async_session(self) -> "AsyncSession":
        """`session` for async handlers. It is the same transaction, and needs no async driver."""

    @abstractmethod
    async def with_session(self, function: Callable[[Session], T]) -> T:
        """Call `function(session)` off the event loop."""

    @property
    @abstractmethod
    def _open_session(self) -> Session | None:
        """The session, if the handler has used it."""


current_context: ContextVar[Context | None] = ContextVar("cronfan_context", default=None)


def on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
