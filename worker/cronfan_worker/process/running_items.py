"""Looking after handlers that take a while: storing their progress, and passing on an order to stop."""

import logging
from collections.abc import Mapping

from cronfan_worker.process.call import Call
from cronfan_worker.process.worker_store import WorkerStore

log = logging.getLogger("cronfan.worker")

CHECK_SECONDS = 0.5
# A call that is younger waits for the next check, so quick items cost no statement.
_YOUNG_SECONDS = 0.25


class RunningItems:
    """`calls` has the call that each slot is in, and `slots` says which of them to look after."""

    def __init__(self, store: WorkerStore, calls: Mapping[int, Call], slots: range) -> None:
        self._store, self._calls, self._slots = store, calls, slots
        self._check_at = 0.0

    def check(self, now: float) -> None:
        if now < self._check_at:
            return
        self._check_at = now + CHECK_SECONDS
        own = [call for call in list(self._calls.values()) if call.slot in self._slots]
        calls = {task.claim: call for call in own if now - call.began > _YOUNG_SECONDS for task in call.tasks}
        if not calls:
            return
        reports, obstinate = {}, []
        for claim, stopping in self._store.stop_orders(calls).items():
            call = calls[claim]
            if stopping and call.ctx.cancelled:
                obstinate.append(claim)
            elif stopping:
                log.info("The item was cancelled, so its handler is told to stop", extra=call.ctx.log_fields)
                call.cancel()
            if (progress := call.ctx.last_progress) and progress != call.saved_progress and claim == call.task.claim:
                reports[claim] = progress
        for claim in self._store.kill_orders(obstinate) if obstinate else ():
            # A call that has just ended has given its slot to another.
            if self._calls.get((call := calls[claim]).slot) is call:
                log.warning("The handler has not stopped, so its process is killed as asked", extra=call.ctx.log_fields)
                call.deadline.expire()
        self._store.save_progress(reports)
        for claim, progress in reports.items():
            calls[claim].saved_progress = progress
