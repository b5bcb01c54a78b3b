"""Finishing runs from their stored items, together with all that follows from it."""

import logging
from datetime import timedelta
from uuid import uuid4

from cronfan.hooks import FinishedRun, encode_event
from cronfan.model.item_states import RunState, run_outcome
from cronfan.model.planning import Gap
from cronfan.model.schedules.timetable import due_at
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import inserts, jobs, runs, skips
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan.store.runs import Phase, Run
from cronfan_scheduler.job_errors import log_and_continue

log = logging.getLogger("cronfan.scheduler")


def finish_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns how many runs finished."""
    with term.database.read() as tx:
        drained = runs.drained(tx)
    count = 0
    for run_id, job in drained:
        with log_and_continue(error_log, f"finish a run of {job}"):
            with term.write() as tx:
                finished = _finish(tx, run_id)
            if finished is not None:
                count += 1
                level = logging.ERROR if finished.state is RunState.FAILED else logging.INFO
                counts = finished.counts.done, finished.counts.dead
                fields = {"job": job, "period": finished.period}
                log.log(level, "Run %s: %d done, %d dead", finished.state, *counts, extra=fields)
    return count


def _finish(tx: Tx, run_id: int) -> FinishedRun | None:
    run = runs.get(tx, run_id, lock=True)
    if run.phase is not Phase.OPEN or run.state in (RunState.PENDING, RunState.FANNING_OUT):
        return None
    counts = runs.count_items(tx, run.job, run.id)
    state = run_outcome(counts, fanned_out=run.fanned_out, cancelling=run.cancelling)
    if state is None:
        return None
    # A run that is being cancelled may still have dead items that the command has yet to reach.
    state = RunState.CANCELLED if run.state is RunState.CANCELLED else state
    runs.settle(tx, run.id, state, counts)
    finished = FinishedRun(run.job, run.period.key, state, counts, run.error, run.started_at, tx.now)
    if state is run.state or state is RunState.CANCELLED:
        return finished
    # Both commit with the run's new state or not at all, so they happen once whenever the leader dies.
    if hook := jobs.definition_or_default(tx, run.job).finish_hook:
        inserts.add(tx, inserts.Batch(hook, [(uuid4().hex, encode_event(finished, run.period))], trace=run.trace))
    if state is RunState.SUCCEEDED:
        for follower in jobs.followers(tx, run.job):
            _follow(tx, follower, run)
    return finished


def _follow(tx: Tx, follower: str, parent: Run) -> None:
    definition = jobs.locked(tx, follower).definition
    if runs.find(tx, follower, parent.period.key) is not None:
        return
    on_time = not parent.reopened and parent.created_at - due_at(parent.period) <= timedelta(seconds=definition.grace)
    if definition.overlap == "skip" and on_time and runs.open_counts(tx, follower)[1]:
        skips.record(tx, follower, Gap(parent.period, parent.period, 1), "overlap", follows=None)
    else:
        runs.create(tx, follower, parent.period, parent.kind, parent.trace)
