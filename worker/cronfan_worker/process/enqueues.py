"""Storing what a handler has enqueued together with its outcome, where no transaction of the handler's does.

This happens on the call's own thread. Another transaction may hold one of the keys, and the dispatcher must not wait.
"""

from collections.abc import Sequence
from functools import partial

from sqlalchemy.exc import DBAPIError

from cronfan import Reject, Snooze
from cronfan.engine import outcomes
from cronfan.engine.outcomes import Outcome
from cronfan.errors import ResultsNotReady
from cronfan.job.kept import KeptItems
from cronfan.model.definition import Definition
from cronfan.model.exception_groups import decisive
from cronfan.model.item_states import Ending, ItemState, ItemStatus
from cronfan.runtime.processes import process_name
from cronfan.store.db.database import Database
from cronfan.store.db.faults import is_lock_timeout
from cronfan.store.db.sessions import TransactionEnded
from cronfan.store.db.transaction import Tx
from cronfan_worker.process.tasks import Task, complete


class _NotHeld(Exception):
    """An item was cancelled, or given to another worker."""


def survive(error: BaseException | None) -> bool:
    """Whether a call's enqueues outlast this end of it: a return, or the handler's own Reject or Snooze."""
    if error is None:
        return True
    error = decisive(error)
    return isinstance(error, Reject | Snooze) and not isinstance(error, ResultsNotReady | TransactionEnded)


def store(database: Database, definition: Definition, kept: KeptItems, tasks: Sequence[Task]) -> None:
    """With the outcomes of all these tasks, or with none."""
    while True:
        try:
            moved = database.transact(partial(_store, definition, kept, tasks))
        except _NotHeld:
            for task in tasks:
                task.outcome = Outcome(*task.claim, Ending.RETURNED)
            return
        except DBAPIError as error:
            # The handler has done its work, so waiting is better than calling it again.
            if not is_lock_timeout(error):
                raise
        else:
            for task in tasks:
                task.recorded, task.moved_to = True, moved.get(task.item.id)
            return


def _store(definition: Definition, kept: KeptItems, tasks: Sequence[Task], tx: Tx) -> dict[int, ItemStatus]:
    # First, since an item of a period locks its run, and runs are locked before items.
    kept.store(tx)
    done, others = [task for task in tasks if not task.outcome], [task.outcome for task in tasks if task.outcome]
    if done and not complete(done, tx):
        raise _NotHeld
    if not others:
        return {}
    origin = tasks[0].origin
    moved = outcomes.record(tx, origin.job.name, definition, process_name(), others, feeds=origin.feeds)
    if len(moved) < len(others) or any(item.state is ItemState.CANCELLED for item in moved.values()):
        raise _NotHeld
    return moved
