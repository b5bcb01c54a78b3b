"""`@app.lifespan`: the app's own start and end, around each process that runs its handlers or sources."""

import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature
from typing import Any

from cronfan.errors import ConfigError
from cronfan.runtime import event_loop

log = logging.getLogger("cronfan.lifespan")

Lifespan = Callable[[], Any]
_EXPECTED = "lifespan takes a function with no arguments that yields once"


def checked(function: Lifespan) -> Lifespan:
    """The function as one that returns a context manager, plain or async."""
    try:
        signature(function).bind()
    except TypeError:
        raise ConfigError(f"{_EXPECTED}, not {function!r:.80}") from None
    if iscoroutinefunction(function):
        raise ConfigError(f"{_EXPECTED}: {function!r:.80} has no yield")
    if isasyncgenfunction(function):
        return asynccontextmanager(function)
    return contextmanager(function) if isgeneratorfunction(function) else function


def enter(lifespans: Iterable[Lifespan]) -> ExitStack:
    """Start them in order. Closing the stack ends them, the last first."""
    with ExitStack() as stack:
        for lifespan in lifespans:
            manager = lifespan()
            if isinstance(manager, AbstractAsyncContextManager):
                manager = _on_loop(manager)
            elif not isinstance(manager, AbstractContextManager):
                raise ConfigError(f"{_EXPECTED}: {lifespan!r:.80} has no yield")
            manager.__enter__()
            # With no error, so that what follows a bare `yield` also runs when a later lifespan fails to start.
            stack.callback(manager.__exit__, None, None, None)
        return stack.pop_all()


def leave(entered: ExitStack) -> None:
    """In a process that is about to exit, and has nobody to raise an error to."""
    try:
        entered.close()
    except Exception:
        log.exception("The app's lifespan failed as it ended")


@contextmanager
def _on_loop(manager: AbstractAsyncContextManager[Any]) -> Iterator[None]:
    """Its start and end are in one task, as task groups and cancel scopes require."""

    async def span() -> AsyncIterator[None]:
        async with manager:
            yield

    yield from event_loop.iterate(span())
