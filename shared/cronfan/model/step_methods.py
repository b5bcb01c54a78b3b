"""The part of a handler's `ctx` that stores checkpoints: steps, sleeps, waits and children."""

from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from typing import Any, ParamSpec, Protocol, Self, TypeVar, overload

from cronfan.durations import Duration
from cronfan.errors import UsageError
from cronfan.model.checkpoints import Signal
from cronfan.model.results import KeepsResults

P = ParamSpec("P")
T = TypeVar("T")
Result = TypeVar("Result", covariant=True)


class Gathered(Protocol[Result]):
    """The children's keys and results, for `for` and for `async for`. They are read in pages."""

    def __iter__(self) -> Self: ...

    def __next__(self) -> tuple[str, Result]: ...

    def __aiter__(self) -> Self: ...

    async def __anext__(self) -> tuple[str, Result]: ...


class StepMethods:
    """A handler starts from its top at each call. A checkpoint whose name is stored gives its value at once."""

    def step(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call the function until it has returned once. Its result, session writes and enqueues commit together."""
        result: T = self._checkpoints("step").step(name, function, args, kwargs)
        return result

    @overload
    async def step_async(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def step_async(self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    async def step_async(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The function is called on the event loop. One item's steps take turns, since they share its session."""
        return await self._checkpoints("step_async").step_async(name, function, args, kwargs)

    def sleep(self, name: str, duration: Duration) -> None:
        """End this call. The handler is called again once that time has passed since it first came here."""
        self._checkpoints("sleep").sleep(name, duration)

    async def sleep_async(self, name: str, duration: Duration) -> None:
        checkpoints = self._checkpoints("sleep_async")
        await checkpoints.in_turn(lambda: checkpoints.sleep(name, duration))

    @overload
    def wait_for(self, name: str, signal: str, type: type[T], *, timeout: Duration) -> Signal[T] | None: ...
    @overload
    def wait_for(self, name: str, signal: str, type: Any = Any, *, timeout: Duration) -> Signal[Any] | None: ...

    def wait_for(self, name: str, signal: str, type: Any = Any, *, timeout: Duration) -> Any:
        """The signal, also if it was sent earlier, or None if it is not sent in time. Meanwhile, this call ends."""
        return self._checkpoints("wait_for").wait_for(name, signal, type, timeout)

    @overload
    async def wait_for_async(self, name: str, signal: str, type: type[T], *, timeout: Duration) -> Signal[T] | None: ...
    @overload
    async def wait_for_async(
        self, name: str, signal: str, type: Any = Any, *, timeout: Duration
    ) -> Signal[Any] | None: ...

    async def wait_for_async(self, name: str, signal: str, type: Any = Any, *, timeout: Duration) -> Any:
        checkpoints = self._checkpoints("wait_for_async")
        return await checkpoints.in_turn(lambda: checkpoints.wait_for(name, signal, type, timeout))

    def gather(
        self, name: str, job: KeepsResults[T | None], items: Iterable[Any], *, skip_cancelled: bool = False
    ) -> Iterator[tuple[str, T]]:
        """Give the job these items as children, and end this call. Once all are done, give their keys and results."""
        results: Iterator[tuple[str, T]] = self._checkpoints("gather").gather(name, job, items, skip_cancelled)
        return results

    async def gather_async(
        self,
        name: str,
        job: KeepsResults[T | None],
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        skip_cancelled: bool = False,
    ) -> Gathered[T]:
        results: Gathered[T] = await self._checkpoints("gather_async").gather_async(name, job, items, skip_cancelled)
        return results

    def _checkpoints(self, method: str) -> Any:
        """The worker's object that does the work."""
        raise UsageError(f"ctx.{method} needs a stored item. To test a handler that uses it, run it in a Harness")
