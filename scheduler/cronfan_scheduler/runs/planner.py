"""Turning due periods into runs and recorded skips."""

import logging

from cronfan.model import planning
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import jobs, pipelines, run_transitions, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan_scheduler.runs.steps import take_steps

log = logging.getLogger("cronfan.scheduler")


def plan_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns for how many jobs the cursor moved."""
    with term.database.read() as tx:
        due = jobs.due(tx)
    moved = 0
    for name, plan in take_steps(term, error_log, "plan the job", _plan_job, [(name, name) for name in due]):
        if plan is not None:
            moved += 1
            for gap, reason in plan.skips:
                log.warning("Skipped %d periods up to %s: %s", gap.count, gap.last.key, reason, extra={"job": name})
    return moved


def _plan_job(tx: Tx, name: str) -> planning.Plan | None:
    job = jobs.locked(tx, name, wait=False)
    definition, cursor = job.definition, job.cursor
    if not job.may_run or job.orphaned or cursor is None:
        return None
    open_runs, busy = runs.open_counts(tx, name)
    plan = planning.plan(definition, cursor, tx.now, open_runs=open_runs, busy=busy)
    if plan.cursor == cursor:
        return None
    for gap, reason in plan.skips:
        pipelines.skip(tx, name, gap, reason)
    for timetable, period in plan.runs:
        if runs.find_scheduled(tx, name, timetable, period) is None:
            run_transitions.create_scheduled(tx, name, timetable, period)
    jobs.move_cursor(tx, name, plan.cursor, definition.timetable)
    return plan
