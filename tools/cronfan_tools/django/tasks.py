"""A backend for django.tasks. Each queue is a job, and each task that is enqueued one of its items."""

import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from importlib import import_module
from typing import Any

from django.conf import settings
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, DEFAULT_TASK_QUEUE_NAME, Task, TaskContext, TaskResult, signals
from django.tasks import TaskResultStatus as Status
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json
from pydantic import BaseModel

from cronfan import Context, InvalidItem, ItemState, Job, Retry, Snooze, StoredItem
from cronfan.admin import reports
from cronfan.hooks import failure_hook
from cronfan.job.kept import kept_items
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.sources import random_key
from cronfan.store.items import query as items
from cronfan_tools.django import connections
from cronfan_tools.django.application import app

_STATUSES = {ItemState.QUEUED: Status.READY, ItemState.RUNNING: Status.RUNNING, ItemState.DONE: Status.SUCCESSFUL}
_DEPLOY_PAUSE_SECONDS = 5
# Django makes a backend for each thread.
_defining = threading.Lock()
_queue_jobs: set[str] = set()


class Call(BaseModel):
    """An item's payload."""

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue: str = DEFAULT_TASK_QUEUE_NAME
    run_after: datetime | None = None


class _UnknownTask(ImportError):
    pass


class Backend(BaseTaskBackend):
    """Its OPTIONS are job options. Like Django's own backends, it tries a task once unless they have a `retry`."""

    supports_defer = supports_async_task = supports_get_result = True

    def __init__(self, alias: str, params: Mapping[str, Any]) -> None:
        super().__init__(alias, params)
        # Without QUEUES every name is allowed, and all share one job.
        self._jobs = {queue: self._define(queue) for queue in sorted(self.queues) or [DEFAULT_TASK_QUEUE_NAME]}

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        run_at = task.run_after and task.run_after.astimezone()
        call = Call(
            task=task.module_path,
            args=normalize_json(args),
            kwargs=normalize_json(kwargs),
            queue=task.queue_name,
            run_after=run_at,
        )
        if misfit := _misfit(task, call):
            raise TypeError(misfit)
        job = self._jobs[task.queue_name if self.queues else DEFAULT_TASK_QUEUE_NAME]
        job.enqueue(call, key=(key := random_key()), run_at=run_at)
        times = {"enqueued_at": timezone.now(), "started_at": None, "last_attempted_at": None, "finished_at": None}
        result = self._result(task, key, call, status=Status.READY, errors=[], worker_ids=[], **times)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        return self._result_of(self._find(result_id))

    def _find(self, result_id: str) -> StoredItem:
        try:
            found = (reports.find_item(app, job.name, result_id, None, None) for job in self._jobs.values())
            item = next(filter(None, found), None)
        except InvalidItem:
            item = None
        if item is None or item.erased:
            raise TaskResultDoesNotExist(result_id)
        return item

    def _define(self, queue: str) -> Job[Any]:
        name = f"tasks.{queue}" if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"tasks.{self.alias}.{queue}"
        options = {"retry": Retry(attempts=1), "atomic": False, **self.options, "result": True}
        with _defining:
            if name not in app._jobs:
                job, hook = app.job(name, **options)(self._run), failure_hook(name)
                job._handler.on_done = self._succeeded
                app._add(hook, Handler(hook, self._failed, atomic=False), Definition())
                job.definition = replace(job.definition, failure_hook=hook)
                _queue_jobs.add(name)
            return app._jobs[name]

    def _run(self, ctx: Context, call: Call) -> Any:
        # As with every backend of Django's, what a task enqueues is stored at once, like its other writes.
        kept_items.set(None)
        try:
            task = self._task(call)
        except _UnknownTask as unknown:
            raise _wait_for_other_code(ctx, unknown) from None
        if misfit := _misfit(task, call):
            raise _wait_for_other_code(ctx, misfit)
        result = self.get_result(ctx.key)
        signals.task_started.send(type(self), task_result=result)
        context = [TaskContext(task_result=result)] if task.takes_context else []
        return normalize_json(task.call(*context, *call.args, **call.kwargs))

    def _succeeded(self, ctx: Context) -> None:
        try:
            with contextmanager(connections.around_item)(ctx):
                self._send_finished(ctx.key, Status.SUCCESSFUL)
        except BaseException:
            ctx.log.exception("The task is done, but task_finished could not be sent")

    def _failed(self, ctx: Context, result_id: str) -> None:
        """A hook, since a task also ends where none of its code runs: at a time-out, a crash or a cancel."""
        try:
            self._send_finished(result_id, Status.FAILED)
        except _UnknownTask as unknown:
            # Cancelling is how the items of a task that has left the code are ended.
            if self._find(result_id).state is ItemState.DEAD:
                raise _wait_for_other_code(ctx, unknown) from None

    def _send_finished(self, result_id: str, status: Any) -> None:
        """Unless it has been retried or pruned meanwhile. A receiver's error is logged, and changes nothing."""
        kept_items.set(None)
        with suppress(TaskResultDoesNotExist):
            if (result := self.get_result(result_id)).status == status:
                signals.task_finished.send_robust(type(self), task_result=result)

    def _task(self, call: Call) -> Any:
        module_name, _, name = call.task.rpartition(".")
        try:
            task = getattr(import_module(module_name), name, None)
        except ModuleNotFoundError as error:
            # A module that is here but cannot import another is broken, and no deploy is sure to mend that.
            if not call.task.startswith(f"{error.name}."):
                raise
            task = None
        if not isinstance(task, Task):
            raise _UnknownTask(f"This code has no task {call.task}")
        return task.using(queue_name=call.queue, run_after=_local(call.run_after), backend=self.alias)

    def _result_of(self, item: StoredItem) -> Any:
        with app.database.read() as tx:
            failed, worker_id = items.attempts_of(tx, item.id), items.last_worker(tx, item.id)
        errors = [
            # Without a class, the handler never raised: it timed out, or its process died.
            TaskError(
                exception_class_path=each.output or "builtins.RuntimeError", traceback=each.traceback or each.error
            )
            for each in failed
        ]
        if item.state is ItemState.CANCELLED:
            errors.append(TaskError(exception_class_path="concurrent.futures.CancelledError", traceback=""))
        unfailed = [str(worker_id)] if item.state in (ItemState.RUNNING, ItemState.DONE) else []
        call = Call.model_validate(item.payload)
        result = self._result(
            self._task(call),
            item.key,
            call,
            status=_STATUSES.get(item.state, Status.FAILED),
            errors=errors,
            worker_ids=[*(each.worker for each in failed), *unfailed],
            enqueued_at=_local(item.created_at),
            started_at=_local(item.first_attempt_at),
            last_attempted_at=_local(item.started_at),
            finished_at=_local(item.finished_at),
        )
        return _returning(result, item.result)

    def _result(self, task: Any, key: str, call: Call, **state: Any) -> Any:
        return TaskResult(task=task, id=key, args=call.args, kwargs=call.kwargs, backend=self.alias, **state)


@app.around_item
def _note_error_class(ctx: Context) -> Iterator[None]:
    """An attempt keeps only the name of its error's class, and `output` is stored beside it."""
    try:
        yield
    except BaseException as error:
        if ctx.job in _queue_jobs:
            ctx.output = f"{type(error).__module__}.{type(error).__qualname__}"
        raise


def _misfit(task: Any, call: Call) -> str | None:
    """Why the task does not take these arguments. `enqueue` refuses that, so on a worker it means other code."""
    context = [None] if task.takes_context else []
    try:
        inspect.signature(task.func, follow_wrapped=False).bind(*context, *call.args, **call.kwargs)
    except TypeError as error:
        return f"{call.task}: {error}"
    return None


def _wait_for_other_code(ctx: Context, reason: object) -> Snooze:
    ctx.log.warning("%s. The item waits for a worker whose code fits. If none is coming, cancel it", reason)
    return Snooze(_DEPLOY_PAUSE_SECONDS)


def _returning(result: Any, value: Any) -> Any:
    """A TaskResult is frozen, and its constructor does not take the value."""
    object.__setattr__(result, "_return_value", value)
    return result


def _local(moment: datetime | None) -> datetime | None:
    """As the project writes its times."""
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment
