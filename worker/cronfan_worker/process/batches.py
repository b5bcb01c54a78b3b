"""Calling a batch handler, again and again with fewer items if need be, until only the bad ones have failed."""

import logging
import time
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace

from cronfan import Unavailable
from cronfan.model.item_states import Ending
from cronfan.store import limits
from cronfan.store.db.sessions import TransactionEnded
from cronfan.store.outcomes import Outcome
from cronfan_worker.process.batch_context import BatchContext
from cronfan_worker.process.caller import Caller
from cronfan_worker.process.tasks import Task

log = logging.getLogger("cronfan.worker")

_SHORTEST_WAIT_SECONDS = 0.002


def run_batch(caller: Caller, tasks: Sequence[Task], thread: int) -> None:
    """Those of the tasks that have an outcome already are left out."""
    parts, first = [[task for task in tasks if not task.outcome]], True
    while parts:
        if not (part := parts.pop()):
            continue
        if first or _may_call_again(caller, part[0]):
            ctx = BatchContext(caller.app, caller.database, part, caller.slots, thread)
            parts += _conclude(caller, ctx, copy_context().run(caller.call, ctx))
            caller.slots.vacate(thread)
        else:
            _hand_back(part)
        first = False


def _conclude(caller: Caller, ctx: BatchContext, failure: BaseException | None) -> list[list[Task]]:
    """Give the items their outcomes. Returns the parts with which to call again, the next one last."""
    for task, error in ctx._errors.items():
        task.outcome = caller.outcome(ctx, task, error)
    rest = [task for task in ctx._tasks if not task.outcome]
    if not rest:
        return []
    if failure is None:
        if not ctx._must_repeat and caller.outages.suspects:
            caller.outages.succeeded(rest[0])
        return [rest] if ctx._must_repeat else []
    if ctx.cancelled:
        # The items that were told to stop end cancelled, and the others run again.
        _hand_back(rest)
        return []
    # After a COMMIT of its own, the handler's writes may be stored, and another call would double them.
    for_all = isinstance(ctx._session.real_cause(failure), Unavailable | TransactionEnded) or len(ctx._tasks) == 1
    outcome = caller.outcome(ctx, rest[0], failure, own=for_all)
    if for_all or outcome.ending not in (Ending.FAILED, Ending.REJECTED):
        for task in rest:
            task.outcome = replace(outcome, item_id=task.item.id)
        return []
    half = (len(rest) + 1) // 2
    return [rest[half:], rest[:half]]


def _may_call_again(caller: Caller, task: Task) -> bool:
    """Waits for a turn at the job's rates. False if an outage has begun, or the database gives no turn."""
    job, database = task.origin.job, caller.database
    has_rate = any(each and each.rate for each in (job.definition, job.definition.limit))
    while not caller.outages.was_claimed_before_an_alarm(task):
        # On a test's clock nothing can wait.
        if not has_rate or database.clock:
            return True
        try:
            with database.write() as tx:
                turn = limits.take_turn(tx, job.name, job.definition)
        except Exception:
            log.debug("Cannot take a turn for a part of a batch", exc_info=True)
            return False
        if turn.calls:
            time.sleep(max([0, *(start - time.monotonic() for start in turn.starts)]))
            return True
        time.sleep(max(turn.wait or 0, _SHORTEST_WAIT_SECONDS))
    return False


def _hand_back(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.outcome = Outcome(*task.claim, Ending.RETURNED)
