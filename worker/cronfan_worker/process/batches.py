"""Calling a batch handler, again and again with fewer items if need be, until only the bad ones have failed."""

import logging
import time
from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import replace

from cronfan import Unavailable
from cronfan.engine import limiting
from cronfan.engine.outcomes import Outcome
from cronfan.model.item_states import Ending
from cronfan.store.db.sessions import TransactionEnded
from cronfan_worker.process.batch_call import BatchCall
from cronfan_worker.process.caller import Caller
from cronfan_worker.process.tasks import Task
from cronfan_worker.process.turns import Lead, Turn

log = logging.getLogger("cronfan.worker")

_SHORTEST_WAIT_SECONDS = 0.002


def run_batch(caller: Caller, tasks: Sequence[Task], thread: int) -> None:
    """Those of the tasks that have an outcome already are left out."""
    parts, first = [[task for task in tasks if not task.outcome]], True
    lead = tasks[0].turn.lead if tasks[0].turn else Lead()
    while parts:
        if not (part := parts.pop()):
            continue
        if first or _may_call_again(caller, part[0], lead):
            call = BatchCall(caller.app, caller.database, part, caller.slots, thread)
            parts += _conclude(caller, call, copy_context().run(caller.run, call))
            caller.slots.vacate(thread)
        else:
            _hand_back(part)
        first = False


def _conclude(caller: Caller, call: BatchCall, failure: BaseException | None) -> list[list[Task]]:
    """Give the items their outcomes. Returns the parts with which to call again, the next one last."""
    parts = _give_outcomes(caller, call, failure)
    if not call.kept:
        return parts
    errors = {task: call.errors.get(task, failure) for task in call.tasks}
    handed_back = [task for task in call.tasks if task.outcome and task.outcome.ending is Ending.RETURNED]
    repeated = {task for part in parts for task in part}.union(handed_back)
    keeping = [task for task in call.tasks if task not in repeated and call.keeps_enqueues(errors[task])]
    if len(call.tasks) > 1 and (repeated or call.must_repeat or not call.keeps_enqueues(failure)):
        # Nobody knows which enqueues were whose, so each item that would have kept its own gets a call to itself.
        _forget_outcomes(call, keeping)
        return parts + [[task] for task in keeping]
    if keeping and (refusal := caller.store_enqueues(call, keeping)) is not None:
        _forget_outcomes(call, keeping)
        return _give_outcomes(caller, call, refusal)
    return parts


def _forget_outcomes(call: BatchCall, tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.outcome = None
        call.errors.pop(task, None)


def _give_outcomes(caller: Caller, call: BatchCall, failure: BaseException | None) -> list[list[Task]]:
    for task, error in call.errors.items():
        task.outcome = caller.outcome(call, task, error)
    rest = [task for task in call.tasks if not task.outcome]
    if not rest:
        return []
    if failure is None:
        if not call.must_repeat and caller.outages.suspects:
            caller.outages.succeeded(rest[0])
        return [rest] if call.must_repeat else []
    if call.ctx.cancelled:
        # The items that were told to stop end cancelled, and the others run again.
        _hand_back(rest)
        return []
    # After a COMMIT of its own, the handler's writes may be stored, and another call would double them.
    for_all = isinstance(call.real_cause(failure), Unavailable | TransactionEnded) or len(call.tasks) == 1
    outcome = caller.outcome(call, rest[0], failure, own=for_all)
    if for_all or outcome.ending not in (Ending.FAILED, Ending.REJECTED):
        for task in rest:
            task.outcome = replace(outcome, item_id=task.item.id)
        return []
    half = (len(rest) + 1) // 2
    return [rest[half:], rest[:half]]


def _may_call_again(caller: Caller, task: Task, lead: Lead) -> bool:
    """Waits for a turn at the job's rates. False if an outage has begun, or the database gives no turn."""
    job, database = task.origin.job, caller.database
    has_rate = any(each and each.rate for each in (job.definition, job.definition.limit))
    while not caller.outages.was_claimed_before_an_alarm(task):
        # On a test's clock nothing can wait.
        if not has_rate or database.clock:
            return True
        try:
            with database.write() as tx:
                claim = limiting.take_turn(tx, job.name, job.definition, ahead := lead.seconds)
        except Exception:
            log.debug("Cannot take a turn for a part of a batch", exc_info=True)
            return False
        if not claim.calls:
            time.sleep(max(claim.wait or 0, _SHORTEST_WAIT_SECONDS))
        elif not claim.starts:
            return True
        else:
            turn = Turn(claim.starts[0], job.definition, lead, ahead)
            time.sleep(turn.wait)
            if turn.take():
                return True
    return False


def _hand_back(tasks: Sequence[Task]) -> None:
    for task in tasks:
        task.outcome = Outcome(*task.claim, Ending.RETURNED)
