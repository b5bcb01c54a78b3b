"""With `--tasks`: async handlers as tasks on the event loop, which take no thread while they wait."""

import asyncio
import contextvars
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from cronfan.model.coroutines import awaited
from cronfan_worker.process import enqueues
from cronfan_worker.process.call import Call, Notice, Request
from cronfan_worker.process.caller import Caller
from cronfan_worker.process.event_loop import answer_request, timeout_error
from cronfan_worker.process.tasks import Task

T = TypeVar("T")

# While many handlers run, those that end within this time are reported together.
_GATHER_SECONDS, _MANY = 0.01, 16
_PAUSED_DEADLINE_SECONDS = 0.1


class TaskPool:
    """Has the interface of `Pool`. A call keeps one of `threads` threads while its transaction is open."""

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
        if task.turn:
            await asyncio.sleep(task.turn.wait)
        if not caller.may_start(task):
            task.hand_back()
        else:
            call = Call(caller.app, caller.database, [task], caller.slots, slot)
            await _TaskCall(caller, call, self._threads).run()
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


class _TaskCall:
    def __init__(self, caller: Caller, call: Call, threads: "asyncio.Queue[ThreadPoolExecutor]") -> None:
        self._caller, self._call, self._threads = caller, call, threads
        self._loop = asyncio.get_running_loop()
        self._handler: asyncio.Task[None] | None = None
        self._timed_out = False
        self._timer: asyncio.TimerHandle | None = None
        self._thread: asyncio.Task[ThreadPoolExecutor] | None = None
        self._unanswered = 0

    async def run(self) -> None:
        caller, call, failure = self._caller, self._call, None
        call.requests = self
        call.deadline.allow_gentle_stop()
        caller.begin(call)
        caller.loop.monitor.calls.add(call)
        try:
            if caller.has_wrappers:
                with caller.wrapped(call):
                    await self._call_handler()
            else:
                await self._call_handler()
        except BaseException as error:
            call.exit_if_forked(error)
            failure = error
        caller.loop.monitor.calls.discard(call)
        call.kept.close(failed=not enqueues.survive(failure))
        if self._thread is None and failure is None and not call.kept:
            self._end(None)
            return
        # Ending the session, storing enqueues, and telling whether a failure was the database's all wait for it.
        await self._on_thread(self._end, failure)
        if self._thread is not None:
            self._threads.put_nowait(self._thread.result())

    def put(self, request: Request, /) -> None:
        """An order to stop comes from the dispatcher's thread, and a call of `with_session` from the loop."""
        if isinstance(request, Notice):
            self._loop.call_soon_threadsafe(self._interrupt)
        else:
            self._unanswered += 1
            self._thread = self._thread or self._loop.create_task(self._take_thread())
            self._thread.add_done_callback(lambda _: self._submit(*request))

    async def _call_handler(self) -> None:
        call = self._call
        # In a task of its own, so that no cancellation which was meant for the handler can reach what follows it.
        self._handler = self._loop.create_task(self._handle())
        if call.ctx.timeout is not None:
            self._check_deadline()
        failure = None
        try:
            await self._handler
        except BaseException as error:
            failure = error
        call.requests = None
        if self._thread is None and call.opened_session is not None:
            # `ctx.async_session.add` needs no thread, but its commit or rollback does.
            self._thread = self._loop.create_task(self._take_thread())
        if self._timer:
            self._timer.cancel()
        if self._thread is not None and (failure or self._timed_out):
            await self._on_thread(call.roll_back)
        if self._timed_out:
            raise timeout_error(call) from failure
        if failure:
            raise failure

    async def _handle(self) -> None:
        try:
            result = await awaited(self._call.call_handler())
        except BaseException as error:
            self._call.exit_if_forked(error)
            raise
        self._call.exit_if_forked(None)
        self._call.returned(result)

    def _end(self, failure: BaseException | None) -> None:
        failure = self._caller.end_session(self._call, failure)
        self._caller.end(self._call)
        self._caller.conclude(self._call, failure)

    async def _on_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        self._call.deadline.lift()
        thread = await self._thread if self._thread else None
        self._call.deadline.lift()
        return await self._loop.run_in_executor(thread, contextvars.copy_context().run, function, *arguments)

    async def _take_thread(self) -> ThreadPoolExecutor:
        with self._call.deadline.paused():
            return await self._threads.get()

    def _submit(self, function: Callable[[], Any], future: "Future[Any]") -> None:
        assert self._thread is not None
        context = contextvars.copy_context()
        work = self._thread.result().submit(lambda: context.run(answer_request, self._call, function, future))
        work.add_done_callback(lambda _: self._loop.call_soon_threadsafe(self._answered))

    def _answered(self) -> None:
        """After a checkpoint has committed, the thread is free for others while the handler awaits its next step."""
        self._unanswered -= 1
        if self._thread is None or self._unanswered or self._call.requests is None:
            return
        if (session := self._call.opened_session) is None or not session.in_transaction():
            self._threads.put_nowait(self._thread.result())
            self._thread = None

    def _check_deadline(self) -> None:
        if (left := self._call.deadline.at - time.monotonic()) > 0:
            self._timer = self._loop.call_later(
                _PAUSED_DEADLINE_SECONDS if left == math.inf else left, self._check_deadline
            )
        else:
            self._timed_out = True
            self._interrupt()

    def _interrupt(self) -> None:
        if self._handler:
            self._handler.cancel()
