"""Storing the outcomes of finished items, so that one which the database refuses holds up no other."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

from cronfan.engine.outcomes import Outcome
from cronfan.errors import CronfanError
from cronfan.model.item_states import Ending
from cronfan.model.text import error_text
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.db.faults import fault_of
from cronfan_worker.process.tasks import Task
from cronfan_worker.process.worker_store import WorkerStore

log = logging.getLogger("cronfan.worker")

_RETRY_SECONDS = 1.0


class Completer:
    def __init__(self, store: WorkerStore) -> None:
        self._store = store
        self._batches: dict[str, list[Task]] = defaultdict(list)
        self._refused: dict[Task, float] = {}
        """The tasks of refused batches, and when to try each by itself."""
        self._error_log = ThrottledLog(log)

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            self._batches[task.origin.job.name].append(task)

    def flush(self, now: float) -> Iterator[list[Task]]:
        """Yields the tasks of one job at a time, once they are stored. An outage raises, and keeps the rest."""
        if len(self._batches) > 1:
            # If the database refuses them, each job's own try shows whose fault that is.
            self._attempt(lambda: self._store.complete_together(chain.from_iterable(self._batches.values())))
        for job, tasks in list(self._batches.items()):
            error = self._try(tasks)
            del self._batches[job]
            if error is None:
                yield tasks
            else:
                self._refused.update(dict.fromkeys(tasks, now))
        for task in [task for task, due_at in self._refused.items() if due_at <= now]:
            if (error := self._try([task])) and (error := self._try([_failed_instead(task, error)])):
                self._error_log.report(f"store an outcome of {task.origin.job.name}", error)
                self._refused[task] = now + _RETRY_SECONDS
            else:
                del self._refused[task]
                yield [task]

    def _try(self, tasks: list[Task]) -> Exception | None:
        return self._attempt(lambda: self._store.record(tasks[0].origin.job.name, tasks))

    def _attempt(self, store: Callable[[], None]) -> Exception | None:
        """Returns the error if it may be the outcomes' own fault."""
        try:
            store()
        except Exception as error:
            if fault_of(error) or isinstance(error, CronfanError):
                raise
            return error
        return None


def _failed_instead(task: Task, error: Exception) -> Task:
    """The task with an outcome that holds nothing from its handler."""
    # In ASCII, since the database's encoding may be what refused the handler's text.
    cause = error_text(getattr(error, "orig", None) or error).partition("\n")[0][:500].encode("ascii", "replace")
    ending = Ending.REJECTED if task.outcome and task.outcome.ending is Ending.REJECTED else Ending.FAILED
    text = f"Its outcome could not be stored: {cause.decode()}"
    return replace(task, outcome=Outcome(task.item.id, task.origin.token, ending, text, seconds=task.seconds))
