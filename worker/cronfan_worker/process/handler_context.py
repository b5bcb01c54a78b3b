"""The `ctx` that a handler gets: the part of its call that the app's code sees."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypeVar

from sqlalchemy.orm import Session

from cronfan import BatchItem, Context
from cronfan.context import on_event_loop
from cronfan.errors import UsageError
from cronfan.model.checkpoints import CheckpointError
from cronfan.model.schedules.periods import load_period
from cronfan_worker.process.checkpoints import Checkpoints
from cronfan_worker.process.checkpoints.writer import Host
from cronfan_worker.process.tasks import Task

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncSession

T = TypeVar("T")


class OpenCall(Host, Protocol):
    """What a context asks of its call."""

    @property
    def opened_session(self) -> Session | None: ...

    def open_session(self, *, wait: bool = True) -> Session: ...

    def run_with_session(self, function: Callable[[Session], T]) -> Future[T]: ...


class HandlerContext(Context):
    _made_checkpoints: Checkpoints | None = None

    def __init__(self, task: Task, call: OpenCall) -> None:
        item, origin = task.item, task.origin
        self._names = origin.job._app._names
        self.job, self.attempt = self._names.shown(origin.job.name), item.attempts + 1
        if not origin.job.definition.batch:
            self.key = item.key
        self.generation, self._handling = item.generation, origin.job.name
        self.period = load_period(item.own_period) if item.own_period else origin.period
        self.first_attempt_at, self.group = item.first_attempt_at, item.group
        self._salt = item.salt
        self._key_prefix, self.timeout = origin.key_prefix, origin.job.definition.timeout
        self._task = task
        self._call: OpenCall | None = call

    @property
    def idempotency_key(self) -> str:
        step = self._made_checkpoints.journal.step if self._made_checkpoints else None
        return super().idempotency_key if step is None else self._key_of_checkpoint(step)

    def verdict(self, failure: BaseException | None) -> BaseException | None:
        """Once the handler has ended: what counts as its failure, since it may have caught what ends its call."""
        return self._made_checkpoints.journal.verdict(failure) if self._made_checkpoints else failure

    @property
    def session(self) -> Session:
        if on_event_loop():
            raise UsageError("ctx.session would block the event loop: use ctx.async_session or ctx.with_session")
        return self._open_call("ctx.session").open_session()

    @property
    def async_session(self) -> "AsyncSession":
        if not on_event_loop():
            raise UsageError("ctx.async_session is for async handlers; this one can use ctx.session")
        return self._async_session

    @cached_property
    def _async_session(self) -> "AsyncSession":
        from cronfan_worker.process.async_session import HandlerAsyncSession

        return HandlerAsyncSession(
            lambda: self._open_call("ctx.async_session").open_session(wait=False), self.with_session
        )

    async def with_session(self, function: Callable[[Session], T]) -> T:
        return await asyncio.wrap_future(self._open_call("ctx.with_session").run_with_session(function))

    @property
    def log_fields(self) -> dict[str, object]:
        return self._log_fields

    @property
    def last_progress(self) -> tuple[float, float | None] | None:
        return self._progress

    def expire(self) -> None:
        """The call is over. This also ends their reference cycle, which only the garbage collector could free."""
        self._call = self._made_checkpoints = None

    @property
    def _open_session(self) -> Session | None:
        return call.opened_session if (call := self._call) else None

    def _checkpoints(self, method: str) -> Checkpoints:
        call = self._open_call(f"ctx.{method}")
        if self._made_checkpoints is None:
            self._made_checkpoints = Checkpoints(call, self._task, self.period, self._key_of_checkpoint)
        return self._made_checkpoints

    def _key_of_checkpoint(self, name: str) -> str:
        return hashlib.sha256(f"{super().idempotency_key}:{name}".encode()).hexdigest()

    def _open_call(self, feature: str) -> OpenCall:
        if (call := self._call) is None:
            raise UsageError(f"{feature} cannot be used after its handler has returned")
        return call


class BatchContext(HandlerContext):
    def __init__(self, tasks: Sequence[Task], call: OpenCall, fail: Callable[[Task, BaseException], None]) -> None:
        super().__init__(tasks[0], call)
        self._tasks, self._fail = tasks, fail

    @property
    def key(self) -> str:  # type: ignore[override]
        raise UsageError("A batch has no single key or idempotency key: each of ctx.items has its own")

    @cached_property
    def items(self) -> Sequence[BatchItem]:
        return [_Item(self, task) for task in self._tasks]

    def _checkpoints(self, method: str) -> Checkpoints:
        raise CheckpointError(f"ctx.{method} belongs to one item, so a job with batch cannot use it")

    def idempotency_key_of(self, task: Task) -> str:
        return self._idempotency_key(task.item.key, task.item.generation, task.item.salt)

    def fail(self, task: Task, error: BaseException) -> None:
        self._open_call("item.fail")
        self._fail(task, error)

    @property
    def _log_fields(self) -> dict[str, object]:
        return {"job": self.job, "period": self.period.key if self.period else None}


class _Item(BatchItem):
    __slots__ = ("_ctx", "_task")

    def __init__(self, ctx: BatchContext, task: Task) -> None:
        self._ctx, self._task = ctx, task

    def __repr__(self) -> str:
        return f"<BatchItem {self.key!r}>"

    @property
    def key(self) -> str:
        return self._task.item.key

    @property
    def attempt(self) -> int:
        return self._task.item.attempts + 1

    @property
    def generation(self) -> int:
        return self._task.item.generation

    @property
    def idempotency_key(self) -> str:
        return self._ctx.idempotency_key_of(self._task)

    def fail(self, error: BaseException | str) -> None:
        self._ctx.fail(self._task, error if isinstance(error, BaseException) else Exception(error))
