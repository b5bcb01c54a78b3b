"""Looking after handlers that take a while: storing their progress, and passing on an order to stop."""

import logging
from collections.abc import Mapping

from cronfan_worker.process.handler_context import HandlerContext
from cronfan_worker.process.worker_store import WorkerStore

log = logging.getLogger("cronfan.worker")

CHECK_SECONDS = 0.5
# A call that is younger waits for the next check, so quick items cost no statement.
_YOUNG_SECONDS = 0.25


class RunningItems:
    """`calls` has the call that each slot is in, and `slots` says which of them to look after."""

    def __init__(self, store: WorkerStore, calls: Mapping[int, HandlerContext], slots: range) -> None:
        self._store, self._calls, self._slots = store, calls, slots
        self._check_at = 0.0

    def check(self, now: float) -> None:
        if now < self._check_at:
            return
        self._check_at = now + CHECK_SECONDS
        own = [ctx for ctx in list(self._calls.values()) if ctx._thread in self._slots]
        calls = {task.claim: ctx for ctx in own if now - ctx._began > _YOUNG_SECONDS for task in ctx._tasks}
        if not calls:
            return
        reports = {}
        for claim, stopping in self._store.stop_orders(calls).items():
            ctx = calls[claim]
            if stopping and not ctx.cancelled:
                log.info("The item was cancelled, so its handler is told to stop", extra=ctx._log_fields)
                ctx._cancel()
            if (progress := ctx._progress) and progress != ctx._saved_progress and claim == ctx._task.claim:
                reports[claim] = progress
        self._store.save_progress(reports)
        for claim, progress in reports.items():
            calls[claim]._saved_progress = progress
