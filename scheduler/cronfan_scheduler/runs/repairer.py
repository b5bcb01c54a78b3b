"""Going on with repairs whose command has ended, and with cancels and redos that had to wait for an attempt."""

from typing import Any

from cronfan.engine import feeding, following, repairing
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.query import Filter
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import audit
from cronfan.store.reports.leader_work import Subject
from cronfan.store.runs import query as runs
from cronfan.store.runs import repairs
from cronfan_scheduler.runs.steps import work_on


def continue_repairs(term: Term, error_log: ThrottledLog) -> int:
    steps = {
        Subject.REPAIR: _continue_repair,
        Subject.CANCELLED_RUN: _cancel_leftovers,
        Subject.NEW_INPUT: _redo_after_its_attempt,
    }
    return work_on(term, error_log, steps)


def _continue_repair(tx: Tx, row: Any) -> bool:
    return repairing.step(tx, row.job, wait=False)


def _cancel_leftovers(tx: Tx, row: Any) -> bool:
    run = runs.get(tx, row.id)
    jobs.locked(tx, run.job, wait=False)
    # Read again under the job's lock: a retry that was stored meanwhile must not be undone.
    if (
        any(not each.deferred for each in repairs.of_job(tx, run.job))
        or runs.get(tx, run.id).state is not RunState.CANCELLED
    ):
        return False
    entry = audit.add(tx, audit.Actor("cronfan", "leader"), repairs.Action.CANCEL, run.job, run.period.key)
    repairs.add(tx, entry, repairs.Request(repairs.Action.CANCEL, Filter(run.job, run.id), (ItemState.QUEUED,)))
    return True


def _redo_after_its_attempt(tx: Tx, row: Any) -> bool:
    run = runs.by_id(tx, [row.run_id], lock=True).get(row.run_id)
    locked = item_transitions.lock(tx, [row.item_id])
    cancelled = any(item.cancelling for item in locked) or (run is not None and run.state is RunState.CANCELLED)
    if feeding.redo_pending(tx, row.job, locked, cancelled=cancelled) and run:
        following.revive(tx, run)
    return True
