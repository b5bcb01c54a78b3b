"""A backend for django.tasks. Each queue is a job, and each task that is enqueued one of its items."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from traceback import format_exception
from typing import Any

from django.conf import settings
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, DEFAULT_TASK_QUEUE_NAME, Task, TaskContext, TaskResult, signals
from django.tasks import TaskResultStatus as Status
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string
from pydantic import BaseModel

from cronfan import Context, InvalidItem, ItemState, Job, Reject, Retry, Snooze, StoredItem, Unavailable
from cronfan.admin import reports
from cronfan.sources import random_key
from cronfan.store import items
from cronfan_tools.django.application import app

_STATUSES = {ItemState.QUEUED: Status.READY, ItemState.RUNNING: Status.RUNNING, ItemState.DONE: Status.SUCCESSFUL}
# Django makes a backend for each thread.
_defining = threading.Lock()


class Call(BaseModel):
    """An item's payload."""

    task: str
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    queue: str = DEFAULT_TASK_QUEUE_NAME
    run_after: datetime | None = None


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
        job = self._jobs[task.queue_name if self.queues else DEFAULT_TASK_QUEUE_NAME]
        job.enqueue(call, key=(key := random_key()), run_at=run_at)
        times = {"enqueued_at": timezone.now(), "started_at": None, "last_attempted_at": None, "finished_at": None}
        result = self._result(task, key, call, status=Status.READY, errors=[], worker_ids=[], **times)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            found = (reports.find_item(app, job.name, result_id, None, None) for job in self._jobs.values())
            item = next(filter(None, found), None)
        except InvalidItem:
            item = None
        if item is None:
            raise TaskResultDoesNotExist(result_id)
        return self._result_of(item)

    def _define(self, queue: str) -> Job[Any]:
        name = f"tasks.{queue}" if self.alias == DEFAULT_TASK_BACKEND_ALIAS else f"tasks.{self.alias}.{queue}"
        options = {"retry": Retry(attempts=1), **self.options, "result": True}
        with _defining:
            return app._jobs.get(name) or app.job(name, **options)(self._run)

    def _run(self, ctx: Context, call: Call) -> Any:
        task, result = self._task(call), self.get_result(ctx.key)
        signals.task_started.send(type(self), task_result=result)
        context = [TaskContext(task_result=result)] if task.takes_context else []
        try:
            value = normalize_json(task.call(*context, *call.args, **call.kwargs))
        except (Snooze, Unavailable):
            raise
        except BaseException as error:
            # An attempt keeps only the name of its error's class, and `output` is stored beside it.
            ctx.output = f"{type(error).__module__}.{type(error).__qualname__}"
            if isinstance(error, Reject) or ctx.attempt >= app.jobs[ctx.job].definition.retry.attempts:
                failure = TaskError(exception_class_path=ctx.output, traceback="".join(format_exception(error)))
                self._finish(replace(result, status=Status.FAILED, errors=[*result.errors, failure]), None)
            raise
        self._finish(replace(result, status=Status.SUCCESSFUL), value)
        return value

    def _finish(self, result: Any, value: Any) -> None:
        finished = _returning(replace(result, finished_at=timezone.now()), value)
        signals.task_finished.send(type(self), task_result=finished)

    def _task(self, call: Call) -> Any:
        if not isinstance(task := import_string(call.task), Task):
            raise Reject(f"{call.task} is not a task")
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


def _returning(result: Any, value: Any) -> Any:
    """A TaskResult is frozen, and its constructor does not take the value."""
    object.__setattr__(result, "_return_value", value)
    return result


def _local(moment: datetime | None) -> datetime | None:
    """As the project writes its times."""
    return timezone.make_naive(moment) if moment and not settings.USE_TZ else moment
