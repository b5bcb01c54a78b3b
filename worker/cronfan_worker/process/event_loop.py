"""The one event loop of a worker process, on which all of its async handlers run."""

import asyncio
import math
import os
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from sqlalchemy.orm import Session

from cronfan_worker.process.blocked_loop import BlockedLoopMonitor
from cronfan_worker.process.forks import exit_forked_child
from cronfan_worker.process.handler_context import HandlerContext, Request, Signal


class DelayedByNeighbour(TimeoutError):
    """The handler ran out of time, but another had blocked the event loop meanwhile."""


class EventLoop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self.monitor = BlockedLoopMonitor()
        self._starting = threading.Lock()

    def run(self, ctx: HandlerContext, awaitable: Awaitable[Any]) -> Any:
        """Return what the handler returns. It is cancelled at its deadline, or when its item is."""
        loop = self.started()
        requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        ctx._requests = requests
        if ctx.cancelled:
            requests.put(Signal.CANCELLED)
        task: Future[Any] = Future()
        result: Future[Any] = Future()

        async def handle() -> None:
            task.set_result(asyncio.current_task())
            try:
                result.set_result(await awaitable)
            except BaseException as error:
                result.set_exception(error)
            ctx._exit_if_forked(result.exception())
            requests.put(Signal.ENDED)

        self.monitor.calls.add(ctx)
        # The loop holds its tasks only weakly, so this future must be kept until the handler has ended.
        running = asyncio.run_coroutine_threadsafe(handle(), loop)
        timed_out = False
        while (request := _next_request(requests, math.inf if timed_out else ctx._deadline)) is not Signal.ENDED:
            if isinstance(request, Signal):
                timed_out = timed_out or request is Signal.TIMED_OUT
                loop.call_soon_threadsafe(task.result().cancel)
            else:
                call_with_session(ctx, *request)
        self.monitor.calls.discard(ctx)
        ctx._requests = None
        del running
        if not timed_out:
            return result.result()
        raise timeout_error(ctx) from result.exception()

    def close(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def started(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                thread = threading.Thread(target=_serve, args=[self._loop], name="cronfan-loop", daemon=True)
                thread.start()
                self.monitor.start(self._loop, thread)
            return self._loop


def timeout_error(ctx: HandlerContext) -> TimeoutError:
    if ctx._delayed_by is not None:
        return DelayedByNeighbour(f"the handler timed out, after {ctx._delayed_by} had blocked the event loop")
    return TimeoutError(f"the handler timed out after {ctx.timeout:g} s")


def _next_request(requests: "queue.SimpleQueue[Request]", deadline: float) -> Request:
    try:
        return requests.get(timeout=None if deadline == math.inf else max(0, deadline - time.monotonic()))
    except queue.Empty:
        return Signal.TIMED_OUT


def call_with_session(ctx: HandlerContext, function: Callable[[Session], Any], future: "Future[Any]") -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        value = function(ctx.session)
    except BaseException as error:
        ctx._exit_if_forked(error)
        future.set_exception(error)
    else:
        ctx._exit_if_forked(None)
        future.set_result(value)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    pid = os.getpid()
    while not loop.is_closed():
        try:
            loop.run_forever()
            loop.close()
        except (SystemExit, KeyboardInterrupt) as error:
            # asyncio lets these out of the loop when a task that a handler started raises them.
            if os.getpid() != pid:
                exit_forked_child(error)
