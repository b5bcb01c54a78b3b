"""What a handler knows about the item that it is running."""

import asyncio
import hashlib
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, MutableMapping
from contextvars import ContextVar
from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy.orm import Session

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
    period: Period | None
    first_attempt_at: datetime
    namespace: str

    timeout: float | None = None
    exit_code: int | None = None
    output: str | None = None
    """Set by a command job, and stored with the attempt, as is `exit_code`."""

    @property
    def idempotency_key(self) -> str:
        """The same for every attempt at this item: hand it to the systems that the handler calls."""
        parts = [self.namespace, self.job, self.period.key if self.period else None, self.key]
        return hashlib.sha256(json.dumps(parts, separators=(",", ":"), ensure_ascii=False).encode()).hexdigest()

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
