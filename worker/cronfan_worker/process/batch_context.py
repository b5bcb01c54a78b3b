"""The `ctx` of one call of a batch handler."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cronfan import App, BatchItem
from cronfan.errors import UsageError
from cronfan.store.db.database import Database
from cronfan_worker.process.handler_context import HandlerContext
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots


class BatchContext(HandlerContext):
    def __init__(self, app: App, database: Database, tasks: Sequence[Task], slots: SharedSlots, thread: int) -> None:
        self._batch, self._batch_size = tasks, len(tasks)
        self._errors: dict[Task, BaseException] = {}
        """Those of single items."""
        self._must_repeat = False
        """The session may hold writes of an item that has failed."""
        super().__init__(app, database, tasks[0], slots, thread)

    @property
    def key(self) -> str:  # type: ignore[override]
        raise UsageError("A batch has no single key or idempotency key: each of ctx.items has its own")

    @cached_property
    def items(self) -> Sequence[BatchItem]:
        return [_Item(self, task) for task in self._batch]

    @property
    def _log_fields(self) -> dict[str, object]:
        return {"job": self.job, "period": self.period.key if self.period else None}

    @property
    def _tasks(self) -> Sequence[Task]:
        return self._batch

    def _call_handler(self) -> Any:
        handler, payloads = self._task.origin.job._handler, []
        decode = handler.codec.decode
        for task in self._batch:
            try:
                payloads.append(decode(task.item.payload))
            except Exception as error:
                self._errors[task], self._must_repeat = error, True
        return None if self._must_repeat else handler.call_batch(self, payloads)

    def _keep_result(self, result: Any) -> None:
        job = self._task.origin.job
        if not job.definition.result or self._must_repeat:
            return
        if not isinstance(result, list | tuple) or len(result) != len(self._batch):
            raise UsageError(
                f"With result=True, a batch handler returns a list of {len(self._batch)}, not {result!r:.60}"
            )
        for task, value in zip(self._batch, result, strict=True):
            try:
                task.result = None if task in self._errors else job._handler.result_codec.encode(value)
            except Exception as error:
                self._fail(task, error)

    @property
    def _to_complete(self) -> Sequence[Task]:
        return [] if self._must_repeat else [task for task in self._batch if task not in self._errors]

    def _fail(self, task: Task, error: BaseException) -> None:
        if self._closed:
            raise UsageError("An item cannot be failed after its handler has returned")
        self._errors.setdefault(task, error)
        self._must_repeat |= self._open_session is not None or task.origin.job._handler.transaction is not None


class _Item(BatchItem):
    __slots__ = ("_ctx", "_task")

    def __init__(self, ctx: BatchContext, task: Task) -> None:
        self._ctx, self._task = ctx, task

    def __repr__(self) -> str:
        return f"<BatchItem {self.key!r}>"

    @property
    def key(self) -> str:
        return self._task.item.key

    @property
    def attempt(self) -> int:
        return self._task.item.attempts + 1

    @property
    def generation(self) -> int:
        return self._task.item.generation

    @property
    def idempotency_key(self) -> str:
        return self._ctx._idempotency_key(self.key, self.generation, self._task.item.salt)

    def fail(self, error: BaseException | str) -> None:
        self._ctx._fail(self._task, error if isinstance(error, BaseException) else Exception(error))
