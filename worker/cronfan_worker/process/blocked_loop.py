"""Finding the async handler that blocks the event loop, so that the others are not charged for the time."""

import asyncio
import contextlib
import logging
import threading
import time
from typing import Any
from weakref import WeakKeyDictionary

from cronfan.context import Context, current_context
from cronfan_worker.liveness import stack_of
from cronfan_worker.process.call import Call

log = logging.getLogger("cronfan.worker")

_CHECK_SECONDS = 0.25
# A shorter delay may only mean that the machine is busy.
_LOG_AFTER_SECONDS = 1.0
_LOG_EVERY_SECONDS = 30.0


class BlockedLoopMonitor:
    def __init__(self) -> None:
        self.calls: set[Call] = set()
        """The async handlers that are under way."""
        self._owners: WeakKeyDictionary[asyncio.Task[Any], Context | None] = WeakKeyDictionary()
        self._next_log_at: dict[str, float] = {}

    def start(self, loop: asyncio.AbstractEventLoop, loop_thread: threading.Thread) -> None:
        loop.set_task_factory(self._create_task)
        threading.Thread(target=self._run, args=[loop, loop_thread], name="cronfan-loop-monitor", daemon=True).start()

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """The code that blocks may be in a task that the handler started, as `gather` does."""
        task = asyncio.Task(coroutine, loop=loop, **options)
        self._owners[task] = current_context.get()
        return task

    def _run(self, loop: asyncio.AbstractEventLoop, loop_thread: threading.Thread) -> None:
        while not loop.is_closed():
            answered, asked_at = threading.Event(), time.monotonic()
            # The loop may have been closed since the test above.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(answered.set)
            while not answered.wait(_CHECK_SECONDS) and not loop.is_closed():
                if (task := asyncio.current_task(loop)) and (owner := self._owners.get(task)):
                    self._excuse_others(owner)
                    self._log(owner, time.monotonic() - asked_at, loop_thread)
            time.sleep(_CHECK_SECONDS)

    def _excuse_others(self, owner: Context) -> None:
        calls = self.calls.copy()
        # A task that an earlier attempt left behind excuses nobody, or its item could be retried for ever.
        if own := {call for call in calls if call.ctx is owner}:
            for call in calls - own:
                call.mark_delayed(f"the job {owner.job!r}")

    def _log(self, owner: Context, seconds: float, loop_thread: threading.Thread) -> None:
        if seconds >= _LOG_AFTER_SECONDS and time.monotonic() >= self._next_log_at.get(owner.job, 0):
            self._next_log_at[owner.job] = time.monotonic() + _LOG_EVERY_SECONDS
            log.warning(
                "The async handler of %s has blocked the event loop for %.1f s, which stops every other async "
                "handler. Move blocking calls into `await asyncio.to_thread(...)`, or make it a plain function",
                owner.job,
                seconds,
                extra={**(owner.log.extra or {}), "traceback": stack_of(loop_thread)},
            )
