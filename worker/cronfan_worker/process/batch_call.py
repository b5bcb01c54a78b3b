"""One call of a batch handler, in which single items can fail."""

from collections.abc import Sequence
from typing import Any

from cronfan import App
from cronfan.errors import UsageError
from cronfan.store.db.database import Database
from cronfan_worker.process import enqueues
from cronfan_worker.process.call import Call
from cronfan_worker.process.handler_context import BatchContext
from cronfan_worker.process.tasks import Task
from cronfan_worker.shared_slots import SharedSlots


class BatchCall(Call):
    def __init__(self, app: App, database: Database, tasks: Sequence[Task], slots: SharedSlots, slot: int) -> None:
        super().__init__(app, database, tasks, slots, slot)
        self.errors: dict[Task, BaseException] = {}
        """Those of single items."""
        self.must_repeat = False
        """The session's writes or the enqueues may include those of an item that has failed."""

    def call_handler(self) -> Any:
        decode, payloads = self.handler.codec.decode, []
        for task in self.tasks:
            try:
                payloads.append(decode(task.item.payload))
            except Exception as error:
                self.errors[task], self.must_repeat = error, True
        return None if self.must_repeat else self.handler.call_batch(self.ctx, payloads)

    def _keep_result(self, result: Any) -> None:
        if self.must_repeat:
            return
        if not isinstance(result, list | tuple) or len(result) != len(self.tasks):
            raise UsageError(
                f"With result=True, a batch handler returns a list of {len(self.tasks)}, not {result!r:.60}"
            )
        for task, value in zip(self.tasks, result, strict=True):
            try:
                task.result = None if task in self.errors else self.handler.result_codec.encode(value)
            except Exception as error:
                self._fail(task, error)

    def commit(self) -> None:
        # The session's transaction ends only the items that are done, and the enqueues may be the others'.
        if self.kept and self.opened_session is not None and any(map(enqueues.survive, self.errors.values())):
            self.must_repeat = True
        super().commit()

    def _make_context(self) -> BatchContext:
        return BatchContext(self.tasks, self, self._fail)

    @property
    def _to_complete(self) -> Sequence[Task]:
        return [] if self.must_repeat else [task for task in self.tasks if task not in self.errors]

    def _fail(self, task: Task, error: BaseException) -> None:
        self.errors.setdefault(task, error)
        self.must_repeat |= self.opened_session is not None or self.handler.transaction is not None
        self.must_repeat |= bool(self.kept) and not enqueues.survive(error)
