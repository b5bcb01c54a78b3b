"""The one event loop of a process. It lasts for the process's life, so the app's modules can keep async clients."""

import asyncio
import os
import queue
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from cronfan.model.coroutines import awaited
from cronfan.runtime.forks import exit_forked_child

T = TypeVar("T")


class Running(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread: threading.Thread


_by_process: dict[int, Running] = {}
"""A forked child inherits the loop, but not its thread."""
_starting = threading.Lock()


def started() -> Running:
    with _starting:
        if (pid := os.getpid()) not in _by_process:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_serve, args=[loop], name="cronfan-loop", daemon=True)
            thread.start()
            _by_process[pid] = Running(loop, thread)
        return _by_process[pid]


def run(awaitable: Awaitable[Any]) -> Any:
    """From another thread: wait for its result."""

    async def once() -> AsyncIterator[Any]:
        yield await awaited(awaitable)

    (result,) = iterate(once())
    return result


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """From another thread. One task reads them all, and stands still while the caller has an item."""
    loop = started().loop
    given: queue.SimpleQueue[tuple[T, asyncio.Future[bool]] | None] = queue.SimpleQueue()
    ended: Future[None] = Future()

    async def read() -> None:
        try:
            async for item in items:
                given.put((item, wants_more := loop.create_future()))
                if not await _passing_on_cancel(wants_more, items):
                    if isinstance(items, AsyncGenerator):
                        await items.aclose()
                    break
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)
        given.put(None)

    # The loop holds its tasks only weakly, so this future must be kept until the task has ended.
    reading = asyncio.run_coroutine_threadsafe(read(), loop)
    while (entry := given.get()) is not None:
        item, wants_more = entry
        try:
            yield item
        except GeneratorExit:
            loop.call_soon_threadsafe(_answer, wants_more, False)
            given.get()
            raise
        loop.call_soon_threadsafe(_answer, wants_more, True)
    del reading
    ended.result()


async def _passing_on_cancel(answer: "asyncio.Future[bool]", items: AsyncIterator[Any]) -> bool:
    """A TaskGroup or time-out in a generator cancels this task, and must then be let to raise its own error."""
    try:
        return await answer
    except asyncio.CancelledError as cancel:
        if isinstance(items, AsyncGenerator):
            await items.athrow(cancel)
        raise


def _answer(question: "asyncio.Future[bool]", answer: bool) -> None:
    with suppress(asyncio.InvalidStateError):
        question.set_result(answer)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    pid = os.getpid()
    while not loop.is_closed():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:
            # asyncio lets these out of the loop when a task that the app started raises them.
            if os.getpid() != pid:
                exit_forked_child(error)
