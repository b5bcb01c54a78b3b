"""The methods behind those of `ctx`. An async twin takes the same way, and leaves the loop for what may block."""

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from itertools import islice
from typing import Any, TypeVar, cast

from cronfan import Period
from cronfan.context import on_event_loop
from cronfan.model.checkpoints import CheckpointError, Signal
from cronfan.model.coroutines import awaited
from cronfan_worker.process.checkpoints import waits
from cronfan_worker.process.checkpoints.children import PAGE_ITEMS, Children, Results
from cronfan_worker.process.checkpoints.journal import Journal
from cronfan_worker.process.checkpoints.steps import Step
from cronfan_worker.process.checkpoints.writer import Host
from cronfan_worker.process.tasks import Task

T = TypeVar("T")

_has_turn: ContextVar["Checkpoints | None"] = ContextVar("cronfan_has_turn", default=None)


class Checkpoints:
    """`key_of` gives the idempotency key of a checkpoint's name."""

    def __init__(self, host: Host, task: Task, period: Period | None, key_of: Callable[[str], str]) -> None:
        self.journal, self._host = Journal(host, task), host
        self._children = partial(Children, self.journal, period=period, key_prefix=key_of)
        self._turn = asyncio.Lock()

    def step(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._refuse_loop("step")
        if (step := Step(self.journal, name, function)).is_stored:
            return step.stored_result()
        try:
            with step.running():
                result = function(*args, **kwargs)
        except BaseException:
            step.roll_back()
            raise
        return step.store(result)

    async def step_async(
        self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        async with self._taking_turns():
            if (step := await self._off_loop(partial(Step, self.journal, name, function))).is_stored:
                return step.stored_result()
            try:
                with step.running():
                    result = function(*args, **kwargs)
                    result = await awaited(result) if inspect.isawaitable(result) else result
            except BaseException:
                await self._off_loop(step.roll_back)
                raise
            return await self._off_loop(partial(step.store, result))

    def sleep(self, name: str, duration: object) -> None:
        self._refuse_loop("sleep")
        with self.journal.binding():
            waits.sleep(self.journal, name, duration)

    def wait_for(self, name: str, signal: object, payload_type: Any, timeout: object) -> Signal | None:
        self._refuse_loop("wait_for")
        with self.journal.binding():
            return waits.wait_for(self.journal, name, signal, payload_type, timeout)

    async def in_turn(self, function: Callable[[], T]) -> T:
        async with self._taking_turns():
            return await self._off_loop(function)

    def gather(self, name: str, job: object, items: object, skip_cancelled: bool) -> Results:
        self._refuse_loop("gather")
        with self.journal.binding():
            children = self._children(name, job)
            if not children.are_stored:
                listed = iter(_iterable(name, items))
                while page := list(islice(listed, PAGE_ITEMS)):
                    children.store_page(page)
        return self._results(children, skip_cancelled)

    async def gather_async(self, name: str, job: object, items: object, skip_cancelled: bool) -> Results:
        if not isinstance(items, AsyncIterable):
            return await self.in_turn(partial(self.gather, name, job, items, skip_cancelled))
        async with self._taking_turns():
            with self.journal.binding():
                children, page = await self._off_loop(partial(self._children, name, job)), []
                if not children.are_stored:
                    async for item in items:
                        page.append(item)
                        if len(page) == PAGE_ITEMS:
                            await self._off_loop(partial(children.store_page, page))
                            page = []
                if page:
                    await self._off_loop(partial(children.store_page, page))
            return await self._off_loop(partial(self._results, children, skip_cancelled))

    def _results(self, children: Children, skip_cancelled: bool) -> Results:
        with self.journal.binding():
            children.wait()
            if not (cancelled := children.cancelled()) or skip_cancelled:
                return children.results(cancelled)
        self.journal.raised = children.refusal(cancelled)
        raise self.journal.raised

    def _refuse_loop(self, method: str) -> None:
        if on_event_loop():
            with self.journal.binding():
                raise CheckpointError(f"ctx.{method} would block the event loop: use `await ctx.{method}_async(...)`")

    @asynccontextmanager
    async def _taking_turns(self) -> AsyncIterator[None]:
        """A checkpoint inside a step goes past the lock, to be refused."""
        async with nullcontext() if _has_turn.get() is self else self._turn:
            outer = _has_turn.set(self)
            try:
                yield
            finally:
                _has_turn.reset(outer)

    async def _off_loop(self, function: Callable[[], T]) -> T:
        """A thread cannot be cancelled, so a handler that is must still wait for it to let go of the call."""
        work, cancelled = asyncio.ensure_future(self._host.on_thread(function)), None
        while not work.done():
            try:
                await asyncio.wait([work])
            except asyncio.CancelledError as error:
                cancelled = error
        if cancelled and not work.exception():
            raise cancelled
        return cast(T, work.result())


def _iterable(name: str, items: object) -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise CheckpointError(
            f"ctx.gather({name!r}) takes a list or generator of Item(key, payload), not a {type(items).__name__}"
        )
    return items
