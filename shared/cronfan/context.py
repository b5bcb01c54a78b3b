"""What a handler knows about the item that it is running."""

import asyncio
import hashlib
import json
import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, MutableMapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, TypeVar, cast

from sqlalchemy.orm import Session

from cronfan.errors import UsageError
from cronfan.model.results import KeepsResults
from cronfan.model.schedules import Period

T = TypeVar("T")


class _ItemLog(logging.LoggerAdapter[logging.Logger]):
    """Adds the item's fields to a call's `extra`. A plain LoggerAdapter would replace it."""

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


class Context(ABC):
    job: str
    key: str
    attempt: int
    """Counts from 1, and starts again when a dead item is retried."""
    generation: int = 0
    """How often the item has been redone."""
    cancelled: bool = False
    """Set when an operator stops this item. Whatever the handler does then, the item ends cancelled."""
    period: Period | None
    group: str | None = None
    first_attempt_at: datetime
    namespace: str

    timeout: float | None = None
    exit_code: int | None = None
    output: str | None = None
    """Set by a command job, and stored with the attempt, as is `exit_code`."""
    _progress: tuple[float, float | None] | None = None
    _salt: int | None = None
    """With `again`, the item's id. A key that comes back after it was pruned starts from generation 0 once more."""
    _handling: str = ""
    """The job whose item this is. In a hook, `job` is the one that the hook reports on."""

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this item: hand it to the systems that the handler calls."""
        parts: list[object] = [self.namespace, self.job, self.period.key if self.period else None, self.key]
        if self.generation or self._salt:
            parts += [self.generation, self._salt] if self._salt else [self.generation]
        text = json.dumps(parts, separators=(",", ":"), ensure_ascii=False)
        return hashlib.sha256(text.encode()).hexdigest()

    def results(self, job: KeepsResults[T | None]) -> Iterator[tuple[str, T]]:
        """The keys and results of that job's done items in this period. While its run is open, this item is snoozed."""
        return cast("Iterator[tuple[str, T]]", job._results(self.period, self._handling))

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
