"""Running an async handler on the process's event loop, while its thread waits and serves `with_session`."""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from cronfan.model.coroutines import awaited, refuse_unstarted
from cronfan.runtime import event_loop
from cronfan_worker.process.blocked_loop import BlockedLoopMonitor
from cronfan_worker.process.call import Call, Notice, Request


class DelayedByNeighbour(TimeoutError):
    """The handler ran out of time, but another had blocked the event loop meanwhile."""


class EventLoop:
    def __init__(self) -> None:
        self._watched: event_loop.Running | None = None
        self.monitor = BlockedLoopMonitor()
        self._starting = threading.Lock()

    def run(self, call: Call, awaitable: Awaitable[Any]) -> Any:
        """Return what the handler returns. It is cancelled at its deadline, or when its item is."""
        loop = self.started()
        requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
        call.requests = requests
        if call.ctx.cancelled:
            requests.put(Notice.CANCELLED)
        task: Future[Any] = Future()
        result: Future[Any] = Future()

        async def handle() -> None:
            task.set_result(asyncio.current_task())
            try:
                result.set_result(await awaited(awaitable))
            except BaseException as error:
                result.set_exception(error)
            call.exit_if_forked(result.exception())
            requests.put(Notice.ENDED)

        self.monitor.calls.add(call)
        # The loop holds its tasks only weakly, so this future must be kept until the handler has ended.
        running = asyncio.run_coroutine_threadsafe(handle(), loop)
        timed_out = False
        while (request := _next_request(requests, math.inf if timed_out else call.deadline.at)) is not Notice.ENDED:
            if isinstance(request, Notice):
                timed_out = timed_out or request is Notice.TIMED_OUT
                loop.call_soon_threadsafe(task.result().cancel)
            else:
                answer_request(call, *request)
        self.monitor.calls.discard(call)
        call.requests = None
        del running
        if not timed_out:
            return result.result()
        raise timeout_error(call) from result.exception()

    def started(self) -> asyncio.AbstractEventLoop:
        running = event_loop.started()
        with self._starting:
            if running is not self._watched:
                self._watched = running
                self.monitor.start(*running)
        return running.loop


EVENT_LOOP = EventLoop()


def timeout_error(call: Call) -> TimeoutError:
    if call.delayed_by is not None:
        return DelayedByNeighbour(f"the handler timed out, after {call.delayed_by} had blocked the event loop")
    return TimeoutError(f"the handler timed out after {call.ctx.timeout:g} s")


def _next_request(requests: "queue.SimpleQueue[Request]", deadline: float) -> Request:
    try:
        return requests.get(timeout=None if deadline == math.inf else max(0, deadline - time.monotonic()))
    except queue.Empty:
        return Notice.TIMED_OUT


def answer_request(call: Call, function: Callable[[], Any], future: "Future[Any]") -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        value = function()
        refuse_unstarted(value, "ctx.with_session takes a plain def, which uses the session without await")
    except BaseException as error:
        call.exit_if_forked(error)
        future.set_exception(error)
    else:
        call.exit_if_forked(None)
        future.set_result(value)
