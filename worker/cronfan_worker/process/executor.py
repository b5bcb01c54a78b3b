"""Calling a handler, and turning whatever happens into an outcome."""

import inspect
import logging
import math
import time
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial

from cronfan import App, Reject, Snooze
from cronfan.context import current_context
from cronfan.durations import to_seconds
from cronfan.errors import ResultsNotReady
from cronfan.model.item_states import Ending
from cronfan.model.text import error_text, traceback_text
from cronfan.runtime import tracing
from cronfan.runtime.command import Command
from cronfan.store.db import endings
from cronfan.store.db.database import Database
from cronfan.store.outcomes import Outcome
from cronfan_worker.process.event_loop import DelayedByNeighbour, EventLoop
from cronfan_worker.process.handler_context import HandlerContext
from cronfan_worker.process.outage_watch import OutageWatch
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots

log = logging.getLogger("cronfan.worker")

# Commands and async handlers are stopped without ending the process, unless that takes longer than this.
_GENTLE_STOP_SECONDS = 2.0


class Executor:
    def __init__(self, app: App, database: Database, slots: SharedSlots) -> None:
        self._app, self._database, self._slots = app, database, slots
        self._loop, self._outages = EventLoop(), OutageWatch()
        self.calls: dict[int, HandlerContext] = {}
        """By thread: the call that it is in."""

    def execute(self, task: Task, thread: int) -> None:
        """Run the task and fill in its result. This never raises."""
        if task.not_before:
            time.sleep(max(0, task.not_before - time.monotonic()))
        if self._outages.alarms and self._outages.was_claimed_before_an_alarm(task):
            task.hand_back()
            return
        # In a copy, so that the next item on this thread sees none of the context variables that this one sets.
        copy_context().run(self._execute, task, thread)

    def close(self) -> None:
        self._loop.close()

    def _execute(self, task: Task, thread: int) -> None:
        ctx = self.calls[thread] = HandlerContext(self._app, self._database, task, self._slots, thread)
        job, began = task.origin.job, ctx._began
        if ctx.timeout is not None:
            ctx._deadline = began + ctx.timeout
            ctx._margin = _GENTLE_STOP_SECONDS if isinstance(job._handler.function, Command) else 0
        limited = job.definition.limits_concurrency
        self._slots.occupy(thread, task.item.id, task.origin.token, began, ctx._deadline + ctx._margin, limited)
        current_context.set(ctx)
        failure = None
        try:
            if self._app._wrappers or tracing.enabled():
                self._call_wrapped(ctx, task)
            else:
                self._call(ctx, task)
            if ctx._open_session is not None:
                self._commit(ctx, task)
        except BaseException as error:
            ctx._exit_if_forked(error)
            failure = error
        try:
            ctx._close()
        except BaseException as error:
            failure = None if task.recorded else failure or error
        ctx._move_deadline(math.inf)
        del self.calls[thread]
        task.seconds, task.progress = time.monotonic() - began, ctx._progress
        if failure is not None or ctx.exit_code is not None:
            task.outcome = self._outcome(ctx, task, failure, began)
        if failure is None and self._outages.suspects:
            self._outages.succeeded(task)
        self._slots.vacate(thread)

    def _call_wrapped(self, ctx: HandlerContext, task: Task) -> None:
        with ExitStack() as stack:
            trace = task.item.trace or task.origin.trace
            stack.enter_context(tracing.span(f"process {ctx.job}", trace, ctx._log_fields, consumer=True))
            for wrapper in self._app._wrappers:
                stack.enter_context(wrapper(ctx))
            try:
                self._call(ctx, task)
            except BaseException as error:
                ctx._exit_if_forked(error)
                # Rolled back here, or a wrapper that swallows the error would get half of the writes committed.
                ctx._session.discard()
                raise
        ctx._exit_if_forked(None)

    def _call(self, ctx: HandlerContext, task: Task) -> None:
        job = task.origin.job
        result = job._handler.call(ctx, task.item.payload)
        ctx._exit_if_forked(None)
        if result is not None and inspect.isawaitable(result):
            ctx._margin = _GENTLE_STOP_SECONDS
            ctx._move_deadline(ctx._deadline)
            result = self._loop.run(ctx, result)
        if job.definition.result:
            task.result = job._handler.result_codec.encode(result)

    def _commit(self, ctx: HandlerContext, task: Task) -> None:
        committed = ctx._session.commit(task.complete)
        task.recorded = committed is not None
        if committed is False:
            log.warning("The item was stopped or given to another worker, so its writes were rolled back")
            task.outcome = Outcome(task.item.id, task.origin.token, Ending.RETURNED)

    def _outcome(self, ctx: HandlerContext, task: Task, error: BaseException | None, began: float) -> Outcome:
        outcome = partial(
            Outcome, task.item.id, task.origin.token, seconds=task.seconds, exit_code=ctx.exit_code, output=ctx.output
        )
        if error is None:
            return outcome(Ending.DONE)
        try:
            error = ctx._session.real_cause(error)
            if isinstance(error, Snooze):
                # Checked again, since a subclass can set the attribute to anything.
                delay = to_seconds(getattr(error, "seconds", 0), "the delay of Snooze", allow_zero=True)
                return outcome(Ending.SNOOZED, snooze=delay, awaits_results=isinstance(error, ResultsNotReady))
            ending = self._ending(task, error, began)
            if ending is Ending.FAILED:
                outcome = partial(outcome, symptom=self._outages.symptom(task, error))
        except BaseException as other:
            ending, error = Ending.FAILED, other
        return outcome(ending, error_text(error), traceback_text(error), snooze=endings.PAUSE_SECONDS)

    def _ending(self, task: Task, error: BaseException, began: float) -> Ending:
        if isinstance(error, Reject):
            return Ending.REJECTED
        if isinstance(error, DelayedByNeighbour):
            return Ending.DISPLACED
        return endings.ending_of(self._database, error, began, task.item.first_attempt_at)
