"""The steps of one handler call, and what its end means for an item. They are the same on threads and in tasks."""

import inspect
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from cronfan import App, Reject, Snooze
from cronfan.context import current_context, on_event_loop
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

GENTLE_STOP_SECONDS = 2.0
"""Commands and async handlers are stopped without ending the process, unless that takes longer than this."""


class Caller:
    def __init__(self, app: App, database: Database, slots: SharedSlots) -> None:
        self.app, self.database, self.slots = app, database, slots
        self.loop, self.outages = EventLoop(), OutageWatch()
        self.calls: dict[int, HandlerContext] = {}
        """By slot: the call that is under way."""

    def call(self, ctx: HandlerContext) -> BaseException | None:
        """On this thread. Returns what the call raised. Its slot stays occupied."""
        self.begin(ctx, gentle=isinstance(ctx._task.origin.job._handler.function, Command))
        failure = None
        try:
            if self.has_wrappers:
                with self.wrapped(ctx):
                    self._call_handler(ctx)
            else:
                self._call_handler(ctx)
        except BaseException as error:
            ctx._exit_if_forked(error)
            failure = error
        failure = self.end_session(ctx, failure)
        self.end(ctx)
        return failure

    def begin(self, ctx: HandlerContext, *, gentle: bool) -> None:
        task, self.calls[ctx._thread] = ctx._task, ctx
        if ctx.timeout is not None:
            ctx._deadline, ctx._margin = ctx._began + ctx.timeout, GENTLE_STOP_SECONDS if gentle else 0
        limited, deadline = task.origin.job.definition.limits_concurrency, ctx._deadline + ctx._margin
        self.slots.occupy(ctx._thread, task.item.id, task.origin.token, ctx._began, deadline, limited, ctx._batch_size)
        current_context.set(ctx)

    @property
    def has_wrappers(self) -> bool:
        return bool(self.app._wrappers) or tracing.enabled()

    @contextmanager
    def wrapped(self, ctx: HandlerContext) -> Iterator[None]:
        with ExitStack() as stack:
            trace = ctx._task.item.trace or ctx._task.origin.trace
            stack.enter_context(tracing.span(f"process {ctx.job}", trace, ctx._log_fields, consumer=True))
            for wrapper in self.app._wrappers:
                stack.enter_context(wrapper(ctx))
            try:
                yield
            except BaseException as error:
                ctx._exit_if_forked(error)
                # Or a wrapper that swallows the error would get half of the writes committed.
                if not on_event_loop():
                    ctx._session.discard()
                raise
        ctx._exit_if_forked(None)

    def end_session(self, ctx: HandlerContext, failure: BaseException | None) -> BaseException | None:
        """Commit, unless the call has failed, and close. Returns what counts as the call's failure after that."""
        try:
            if failure is None and ctx._open_session is not None:
                ctx._commit()
        except BaseException as error:
            ctx._exit_if_forked(error)
            failure = error
        try:
            ctx._close()
        except BaseException as error:
            failure = None if any(task.recorded for task in ctx._tasks) else failure or error
        return failure

    def end(self, ctx: HandlerContext) -> None:
        ctx._move_deadline(math.inf)
        del self.calls[ctx._thread]
        ctx._task.seconds, ctx._task.progress = time.monotonic() - ctx._began, ctx._progress

    def conclude(self, ctx: HandlerContext, failure: BaseException | None) -> None:
        """For the call of a single item."""
        task = ctx._task
        if failure is not None or ctx.exit_code is not None:
            task.outcome = self.outcome(ctx, task, failure)
        if failure is None and self.outages.suspects:
            self.outages.succeeded(task)
        self.slots.vacate(ctx._thread)

    def outcome(self, ctx: HandlerContext, task: Task, error: BaseException | None, *, own: bool = True) -> Outcome:
        """`own` is false if the error may be another item's, and so says nothing about an outage."""
        outcome = partial(Outcome, *task.claim, seconds=ctx._task.seconds, exit_code=ctx.exit_code, output=ctx.output)
        if error is None:
            return outcome(Ending.DONE)
        try:
            error = ctx._session.real_cause(error)
            if isinstance(error, Snooze):
                # Checked again, since a subclass can set the attribute to anything.
                delay = to_seconds(getattr(error, "seconds", 0), "the delay of Snooze", allow_zero=True)
                return outcome(Ending.SNOOZED, snooze=delay, awaits_results=isinstance(error, ResultsNotReady))
            ending = self._ending(task, error, ctx._began)
            if ending is Ending.FAILED and own:
                outcome = partial(outcome, symptom=self.outages.symptom(task, error))
        except BaseException as other:
            ending, error = Ending.FAILED, other
        return outcome(ending, error_text(error), traceback_text(error), snooze=endings.PAUSE_SECONDS)

    def _call_handler(self, ctx: HandlerContext) -> None:
        if ctx._task.origin.job._handler.transaction:
            ctx._call_atomically(partial(self._call_and_keep_result, ctx))
        else:
            self._call_and_keep_result(ctx)

    def _call_and_keep_result(self, ctx: HandlerContext) -> None:
        result = ctx._call_handler()
        ctx._exit_if_forked(None)
        if result is not None and inspect.isawaitable(result):
            ctx._margin = GENTLE_STOP_SECONDS
            ctx._move_deadline(ctx._deadline)
            result = self.loop.run(ctx, result)
        ctx._keep_result(result)

    def _ending(self, task: Task, error: BaseException, began: float) -> Ending:
        if isinstance(error, Reject):
            return Ending.REJECTED
        if isinstance(error, DelayedByNeighbour):
            return Ending.DISPLACED
        return endings.ending_of(self.database, error, began, task.item.first_attempt_at)
