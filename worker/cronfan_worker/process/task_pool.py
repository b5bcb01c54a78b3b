"""With `--tasks`: async handlers as tasks on the event loop, which take no thread while they wait."""

import asyncio
import contextvars
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from cronfan_worker.process.caller import Caller
from cronfan_worker.process.event_loop import call_with_session, timeout_error
from cronfan_worker.process.handler_context import HandlerContext, Request, Signal
from cronfan_worker.process.tasks import Task

T = TypeVar("T")

# While many handlers run, those that end within this time are reported together.
_GATHER_SECONDS, _MANY = 0.01, 16
_PAUSED_DEADLINE_SECONDS = 0.1


class TaskPool:
    """Has the interface of `Pool`. A call that uses its session keeps one of `threads` threads until it has ended."""

    def __init__(self, caller: Caller, slots: range, threads: int, on_idle: Callable[[], object]) -> None:
        self.ready: deque[Task] = deque()
        self.finished: deque[Task] = deque()
        self._caller, self._free_slots, self._on_idle = caller, list(slots), on_idle
        self._loop, self._context = caller.loop.started(), contextvars.copy_context()
        self._running: dict[int, asyncio.Task[None]] = {}
        """By slot. The loop holds its tasks only weakly."""
        self._will_report = False
        self._threads: asyncio.Queue[ThreadPoolExecutor] = asyncio.LifoQueue()
        for _ in range(threads):
            self._threads.put_nowait(ThreadPoolExecutor(1, "cronfan-session"))

    def wake(self, _: int) -> None:
        self._loop.call_soon_threadsafe(self._start_ready)

    def _start_ready(self) -> None:
        while self._free_slots:
            try:
                task = self.ready.popleft()
            except IndexError:
                return
            slot = self._free_slots.pop()
            self._running[slot] = self._loop.create_task(self._run(task, slot), context=self._context.copy())

    async def _run(self, task: Task, slot: int) -> None:
        caller = self._caller
        if task.not_before:
            await asyncio.sleep(task.not_before - time.monotonic())
        if caller.outages.alarms and caller.outages.was_claimed_before_an_alarm(task):
            task.hand_back()
        else:
            ctx = HandlerContext(caller.app, caller.database, task, caller.slots, slot)
            await _Call(caller, ctx, self._threads).run()
        del self._running[slot]
        self._free_slots.append(slot)
        self.finished.append(task)
        self._start_ready()
        if len(self._running) < _MANY:
            self._on_idle()
        elif not self._will_report:
            self._will_report = True
            self._loop.call_later(_GATHER_SECONDS, self._report)

    def _report(self) -> None:
        self._will_report = False
        self._on_idle()


class _Call:
    def __init__(self, caller: Caller, ctx: HandlerContext, threads: "asyncio.Queue[ThreadPoolExecutor]") -> None:
        self._caller, self._ctx, self._threads = caller, ctx, threads
        self._loop = asyncio.get_running_loop()
        self._handler: asyncio.Task[None] | None = None
        self._timed_out = False
        self._timer: asyncio.TimerHandle | None = None
        self._thread: asyncio.Task[ThreadPoolExecutor] | None = None

    async def run(self) -> None:
        caller, ctx, failure = self._caller, self._ctx, None
        ctx._requests = self
        caller.begin(ctx, gentle=True)
        caller.loop.monitor.calls.add(ctx)
        try:
            if caller.has_wrappers:
                with caller.wrapped(ctx):
                    await self._call_handler()
            else:
                await self._call_handler()
        except BaseException as error:
            ctx._exit_if_forked(error)
            failure = error
        caller.loop.monitor.calls.discard(ctx)
        if self._thread is None and failure is None:
            self._end(None)
            return
        # Ending the session, and telling whether a failure was the database's, both wait for the database.
        await self._on_thread(self._end, failure)
        if self._thread is not None:
            self._threads.put_nowait(self._thread.result())

    def put(self, request: Request, /) -> None:
        """An order to stop comes from the dispatcher's thread, and a call of `with_session` from the loop."""
        if isinstance(request, Signal):
            self._loop.call_soon_threadsafe(self._interrupt)
        else:
            self._thread = self._thread or self._loop.create_task(self._take_thread())
            self._thread.add_done_callback(lambda _: self._submit(*request))

    async def _call_handler(self) -> None:
        ctx = self._ctx
        # In a task of its own, so that no cancellation which was meant for the handler can reach what follows it.
        self._handler = self._loop.create_task(self._handle())
        if ctx.timeout is not None:
            self._check_deadline()
        failure = None
        try:
            await self._handler
        except BaseException as error:
            failure = error
        ctx._requests = None
        if self._timer:
            self._timer.cancel()
        if self._thread is not None and (failure or self._timed_out):
            await self._on_thread(ctx._session.discard)
        if self._timed_out:
            raise timeout_error(ctx) from failure
        if failure:
            raise failure

    async def _handle(self) -> None:
        try:
            result = await self._ctx._call_handler()
        except BaseException as error:
            self._ctx._exit_if_forked(error)
            raise
        self._ctx._exit_if_forked(None)
        self._ctx._keep_result(result)

    def _end(self, failure: BaseException | None) -> None:
        failure = self._caller.end_session(self._ctx, failure)
        self._caller.end(self._ctx)
        self._caller.conclude(self._ctx, failure)

    async def _on_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        self._ctx._move_deadline(math.inf)
        thread = await self._thread if self._thread else None
        self._ctx._move_deadline(math.inf)
        return await self._loop.run_in_executor(thread, contextvars.copy_context().run, function, *arguments)

    async def _take_thread(self) -> ThreadPoolExecutor:
        with self._ctx._pause_timeout():
            return await self._threads.get()

    def _submit(self, function: Callable[[Session], Any], future: "Future[Any]") -> None:
        assert self._thread is not None
        self._thread.result().submit(contextvars.copy_context().run, call_with_session, self._ctx, function, future)

    def _check_deadline(self) -> None:
        if (left := self._ctx._deadline - time.monotonic()) > 0:
            self._timer = self._loop.call_later(
                _PAUSED_DEADLINE_SECONDS if left == math.inf else left, self._check_deadline
            )
        else:
            self._timed_out = True
            self._interrupt()

    def _interrupt(self) -> None:
        if self._handler:
            self._handler.cancel()
