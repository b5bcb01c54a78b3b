"""Finishing runs from their stored items, together with all that follows from it."""

import logging
from uuid import uuid4

from cronfan.hooks import FinishedRun, encode_event
from cronfan.model.run_states import RunState, Stage
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import inserts, items, jobs, pipelines, run_transitions, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan.store.runs import Run
from cronfan_scheduler.runs.steps import take_steps

log = logging.getLogger("cronfan.scheduler")


def finish_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns how many runs finished."""
    with term.database.read() as tx:
        drained = runs.drained(tx)
    count = 0
    for job, finished in take_steps(term, error_log, "finish a run of", _finish, drained):
        if finished is not None:
            count += 1
            level = logging.ERROR if finished.state is RunState.FAILED else logging.INFO
            counts = finished.counts.done, finished.counts.dead
            log.log(
                level,
                "Run %s: %d done, %d dead",
                finished.state,
                *counts,
                extra={"job": job, "period": finished.period},
            )
    return count


def _finish(tx: Tx, run_id: int) -> FinishedRun | None:
    before = runs.get(tx, run_id, lock=True)
    if before.life.stage is not Stage.DRAINING or runs.expects_changes(tx, run_id):
        return None
    counts = runs.count_items(tx, before.job, run_id)
    parent = runs.get(tx, before.parent_run_id) if before.parent_run_id else None
    run = run_transitions.finish(tx, before, counts, parent)
    if run.life.is_open:
        return None
    finished = FinishedRun(run.job, run.period.key, run.state, counts, run.error, run.started_at, tx.now)
    definition = jobs.definition_or_default(tx, run.job)
    if run.stale_since and not definition.has_source and _ran_after_its_parents(tx, run):
        run = run_transitions.mark_fresh(tx, run)
    # The hook's item and the followers' runs commit with the new state, so they happen once whenever the leader dies.
    if definition.finish_hook and run.state not in (before.state, RunState.CANCELLED):
        event = uuid4().hex, encode_event(finished, run.period)
        inserts.add(tx, inserts.Batch(definition.finish_hook, [event], trace=run.trace))
    pipelines.follow(tx, run)
    return finished


def _ran_after_its_parents(tx: Tx, run: Run) -> bool:
    """Whether its items began after the change that made it stale was over, as a reader that was snoozed does."""
    began = items.earliest_start(tx, run.job, run.id)
    if began is None or run.stale_since is None or began <= run.stale_since:
        return False
    return pipelines.parents_ended_by(tx, run, began)
