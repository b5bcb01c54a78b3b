"""Finishing runs from their stored items, together with all that follows from it."""

import logging
from collections.abc import Sequence
from uuid import uuid4

from cronfan.engine import awaiting, budgeting, following
from cronfan.hooks import FinishedRun, encode_event
from cronfan.model.definition import Definition
from cronfan.model.run_states import Counts, RunState, Stage
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts
from cronfan.store.items import query as items
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.changes import RunChanges
from cronfan.store.runs.query import Run
from cronfan_scheduler.runs.followers import catch_up_followers
from cronfan_scheduler.runs.steps import take_steps

log = logging.getLogger("cronfan.scheduler")


def finish_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns how many runs finished or got further."""
    count = catch_up_followers(term, error_log)
    with term.database.read() as tx:
        drained = runs.drained(tx)
    for finished in take_steps(term, error_log, "finish a run of", _finish, drained):
        count += 1
        level = logging.ERROR if finished.state is RunState.FAILED else logging.INFO
        figures = finished.state, finished.counts.done, finished.counts.dead
        log.log(level, "Run %s: %d done, %d dead", *figures, extra={"job": finished.job, "period": finished.period})
    return count


def _finish(tx: Tx, ids: Sequence[int], linked: bool) -> list[FinishedRun]:
    draining = {run.id: run for run in runs.by_id(tx, ids, lock=True).values() if run.life.stage is Stage.DRAINING}
    counts = runs.settled_counts(tx, draining.keys())
    if not (settled := [draining[run_id] for run_id in ids if run_id in counts]):
        return []
    parents = runs.by_id(tx, [run.parent_run_id for run in settled if run.parent_run_id])
    definitions, changes, ended = jobs.definitions_of(tx, {run.job for run in settled}), RunChanges(tx), []
    for before in settled:
        parent = parents[before.parent_run_id] if before.parent_run_id else None
        run = run_transitions.finish(changes, before, counts[before.id], parent, definitions[before.job].tolerate)
        if not run.life.is_open:
            ended.append(run)
    changes.save()
    return [_follow_up(tx, draining[run.id], run, counts[run.id], definitions[run.job], linked) for run in ended]


def _follow_up(tx: Tx, before: Run, run: Run, counts: Counts, definition: Definition, linked: bool) -> FinishedRun:
    """For most runs this takes no statement."""
    if definition.stop_at or run.stopped:
        run = budgeting.forget(tx, run)
    finished = FinishedRun(run.job, run.period.key, run.state, counts, run.error, run.started_at, tx.now)
    if run.stale_since and not definition.has_source and _ran_after_its_parents(tx, run):
        run = run_transitions.mark_fresh(tx, run)
    # The hook's item and the followers' runs commit with the new state, so they happen once whenever the leader dies.
    if definition.finish_hook and run.state not in (before.state, RunState.CANCELLED):
        event = uuid4().hex, encode_event(finished, run.period)
        inserts.add(tx, inserts.Batch(definition.finish_hook, [event], trace=run.trace))
    if definition.awaited_by:
        awaiting.outdate(tx, run, definition)
    if linked:
        following.follow(tx, run)
    return finished


def _ran_after_its_parents(tx: Tx, run: Run) -> bool:
    """Whether its items began after the change that made it stale was over, as a reader that was snoozed does."""
    began = items.earliest_start(tx, run.job, run.id)
    if began is None or run.stale_since is None or began <= run.stale_since:
        return False
    return following.parents_ended_by(tx, run, began)
