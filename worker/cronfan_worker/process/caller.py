"""The steps of one handler call, and what its end means for an item. They are the same on threads and in tasks."""

import inspect
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial

from cronfan import App, Reject, Snooze
from cronfan.context import current_context, on_event_loop
from cronfan.durations import to_seconds
from cronfan.engine.outcomes import Outcome
from cronfan.errors import InvalidItem, ResultsNotReady, UsageError
from cronfan.job.kept import kept_items
from cronfan.model.checkpoints import CallEnded
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending
from cronfan.model.text import error_text, traceback_text
from cronfan.runtime import tracing
from cronfan.store.db import endings
from cronfan.store.db.database import Database
from cronfan_worker.process import enqueues
from cronfan_worker.process.call import Call
from cronfan_worker.process.event_loop import EVENT_LOOP, DelayedByNeighbour
from cronfan_worker.process.outage_watch import OutageWatch
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots


class Caller:
    def __init__(self, app: App, database: Database, slots: SharedSlots) -> None:
        self.app, self.database, self.slots = app, database, slots
        self.loop, self.outages = EVENT_LOOP, OutageWatch()
        self.calls: dict[int, Call] = {}
        """By slot: the call that is under way."""

    def may_start(self, task: Task) -> bool:
        """False if an outage has begun since its claim, or if its turn at a shared rate has passed."""
        if self.outages.alarms and self.outages.was_claimed_before_an_alarm(task):
            return False
        return task.turn is None or task.turn.take()

    def run(self, call: Call) -> BaseException | None:
        """On this thread. Returns what the call raised. Its slot stays occupied."""
        self.begin(call)
        failure = None
        try:
            if self.has_wrappers:
                with self.wrapped(call):
                    self._call_handler(call)
            else:
                self._call_handler(call)
        except BaseException as error:
            call.exit_if_forked(error)
            failure = error
        failure = self.end_session(call, failure)
        self.end(call)
        return failure

    def begin(self, call: Call) -> None:
        self.calls[call.slot] = call
        call.occupy_slot()
        current_context.set(call.ctx)
        kept_items.set(call.kept)
        call.private.collect()

    @property
    def has_wrappers(self) -> bool:
        return bool(self.app._wrappers) or tracing.enabled()

    @contextmanager
    def wrapped(self, call: Call) -> Iterator[None]:
        kept_before_error = 0
        with ExitStack() as stack:
            trace = call.task.item.trace or call.task.origin.trace
            stack.enter_context(tracing.span(f"process {call.ctx.job}", trace, call.ctx.log_fields, consumer=True))
            for wrapper in self.app._wrappers:
                stack.enter_context(wrapper(call.ctx))
            try:
                yield
            except BaseException as error:
                call.exit_if_forked(error)
                # Or a wrapper that swallows the error would get half of the writes committed.
                if not on_event_loop():
                    call.roll_back()
                kept_before_error = 0 if enqueues.survive(error) else len(call.kept)
                raise
        call.exit_if_forked(None)
        call.kept.drop(kept_before_error)

    def end_session(self, call: Call, failure: BaseException | None) -> BaseException | None:
        """Commit, unless the call has failed, and close. Returns what counts as the call's failure after that."""
        failure = call.ctx.verdict(failure)
        call.kept.close(failed=not enqueues.survive(failure))
        try:
            if failure is None:
                call.commit()
        except BaseException as error:
            call.exit_if_forked(error)
            failure = error
        try:
            call.close()
        except BaseException as error:
            failure = None if any(task.recorded for task in call.tasks) else failure or error
        return failure

    def end(self, call: Call) -> None:
        call.deadline.lift()
        del self.calls[call.slot]
        call.task.seconds, call.task.progress = time.monotonic() - call.began, call.ctx.last_progress

    def conclude(self, call: Call, failure: BaseException | None) -> None:
        """For the call of a single item."""
        task = call.task
        if failure is not None or call.ctx.exit_code is not None:
            task.outcome = self.outcome(call, task, failure)
        if call.kept and call.keeps_enqueues(failure) and (refusal := self.store_enqueues(call, [task])) is not None:
            task.outcome = self.outcome(call, task, refusal)
        if failure is None and self.outages.suspects:
            self.outages.succeeded(task)
        if call.handler.on_done and not task.outcome:
            self._complete_at_once(call)
            if task.recorded and not task.outcome:
                call.handler.on_done(call.ctx)
        self.slots.vacate(call.slot)

    def store_enqueues(self, call: Call, tasks: Sequence[Task]) -> BaseException | None:
        """With the outcomes that these tasks have. Returns what counts as the call's failure if that is refused."""
        try:
            enqueues.store(self.database, self._definitions[call.task.origin.job.name], call.kept, tasks)
        except Exception as error:
            rejections = [task.outcome for task in tasks if task.outcome and task.outcome.ending is Ending.REJECTED]
            if len(rejections) == len(tasks) and isinstance(error, InvalidItem | UsageError):
                return Reject(f"{error_text(error)}. The handler had ended with {rejections[0].error}")
            return error
        return None

    def outcome(self, call: Call, task: Task, error: BaseException | None, *, own: bool = True) -> Outcome:
        """`own` is false if the error may be another item's, and so says nothing about an outage."""
        outcome = partial(
            Outcome, *task.claim, seconds=call.task.seconds, exit_code=call.ctx.exit_code, output=call.ctx.output
        )
        if error is None:
            return outcome(Ending.DONE)
        try:
            raised, error = error, call.real_cause(error)
            if isinstance(error, CallEnded):
                return outcome(Ending.SNOOZED if error.wait else Ending.RETURNED, wait=error.wait, to_the_back=True)
            if isinstance(error, Snooze):
                # Checked again, since a subclass can set the attribute to anything.
                delay = to_seconds(getattr(error, "seconds", 0), "the delay of Snooze", allow_zero=True)
                if isinstance(error, ResultsNotReady):
                    outcome = partial(outcome, awaited_run_id=error.run_id, question=error.question)
                return outcome(Ending.SNOOZED, snooze=delay)
            ending = self._ending(task, error, call.began)
            if ending is Ending.FAILED and own:
                outcome = partial(outcome, symptom=self.outages.symptom(task, error))
        except BaseException as other:
            ending, raised, error = Ending.FAILED, other, other
        # The traceback of a group shows every error in it.
        several = isinstance(raised, BaseExceptionGroup) and len(raised.exceptions) > 1
        traceback = traceback_text(raised if several else error)
        return outcome(ending, error_text(error), traceback, snooze=endings.PAUSE_SECONDS)

    @cached_property
    def _definitions(self) -> dict[str, Definition]:
        return self.app.definitions()

    def _complete_at_once(self, call: Call) -> None:
        """It waits through an outage. What the database refuses is left to the dispatcher, which fails the item."""
        while not call.task.recorded and not call.task.outcome:
            began = time.monotonic()
            if (error := self.store_enqueues(call, [call.task])) is not None:
                if not self.database.is_outage(error, since=began):
                    return
                time.sleep(endings.PAUSE_SECONDS)

    def _call_handler(self, call: Call) -> None:
        if call.handler.transaction:
            call.run_atomically(partial(self._call_and_keep_result, call))
        else:
            self._call_and_keep_result(call)

    def _call_and_keep_result(self, call: Call) -> None:
        result = call.call_handler()
        call.exit_if_forked(None)
        if result is not None and inspect.isawaitable(result):
            call.deadline.allow_gentle_stop()
            result = self.loop.run(call, result)
        call.returned(result)

    def _ending(self, task: Task, error: BaseException, began: float) -> Ending:
        if isinstance(error, Reject):
            return Ending.REJECTED
        if isinstance(error, DelayedByNeighbour):
            return Ending.DISPLACED
        return endings.ending_of(self.database, error, began, task.item.first_attempt_at)
