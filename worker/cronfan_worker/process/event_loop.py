"""The one event loop of a worker process, on which all of its async handlers run."""

import asyncio
import math
import queue
import threading
import time
from collections.abc import Awaitable
from concurrent.futures import Future
from typing import Any

from cronfan_worker.process.handler_context import HandlerContext


class EventLoop:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()

    def run(self, ctx: HandlerContext, awaitable: Awaitable[Any]) -> None:
        """Wait for the handler, serving its `with_session` calls on this thread, and cancel it at its deadline."""
        loop = self._started()
        calls = ctx.calls = queue.SimpleQueue()
        task: Future[asyncio.Task[Any] | None] = Future()
        errors: list[BaseException] = []

        async def handle() -> None:
            task.set_result(asyncio.current_task())
            try:
                await awaitable
            except BaseException as error:
                errors.append(error)
            finally:
                calls.put(None)

        # The loop holds its tasks only weakly; this future holds this one.
        running = asyncio.run_coroutine_threadsafe(handle(), loop)
        timed_out = False
        while True:
            left = math.inf if timed_out else ctx.deadline - time.monotonic()
            try:
                call = calls.get(timeout=None if left == math.inf else max(0, left))
            except queue.Empty:
                timed_out = True
                if current := task.result():
                    loop.call_soon_threadsafe(current.cancel)
                continue
            if call is None:
                break
            function, future = call
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(ctx.session))
                except BaseException as error:
                    future.set_exception(error)
        ctx.calls = None
        del running
        if timed_out:
            raise TimeoutError(f"the handler timed out after {ctx.timeout:g} s") from next(iter(errors), None)
        if errors:
            raise errors[0]

    def close(self) -> None:
        if self._loop is not None:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _started(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_serve, args=[self._loop], name="cronfan-loop", daemon=True).start()
            return self._loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while not loop.is_closed():
        try:
            loop.run_forever()
            loop.close()
        except (SystemExit, KeyboardInterrupt):
            # asyncio lets these out of the loop when a task that a handler started raises them.
            continue
