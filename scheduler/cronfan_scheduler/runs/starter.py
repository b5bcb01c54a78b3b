"""Starting pending runs, as `overlap` allows."""

import logging
from collections.abc import Sequence

from cronfan.engine import awaiting, following, gating
from cronfan.model import planning, revisions
from cronfan.model.definition import Definition
from cronfan.model.run_states import Stage
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import lone_items, result_reads
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.changes import RunChanges
from cronfan.store.runs.query import Run
from cronfan_scheduler.runs.steps import take_steps

log = logging.getLogger("cronfan.scheduler")


def start_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns how many runs started."""
    with term.database.read() as tx:
        waiting = runs.startable(tx)
    count = 0
    names = [
        name for name, stored, blocked in waiting if not blocked or jobs.read_or_default(stored).overlap == "allow"
    ]
    for run in take_steps(term, error_log, "start a run of", _start_jobs, [(name, name) for name in names]):
        count += 1
        log.info("Run started", extra={"job": run.job, "period": run.period.key})
    return count


def _start_jobs(tx: Tx, names: Sequence[str], linked: bool) -> list[Run]:
    stored = {job.name: job for job in jobs.lock_free_ones(tx, names) if not job.paused}
    overlapping = {name for name, job in stored.items() if job.definition.overlap == "allow"}
    ids = runs.pending(tx, overlapping, planning.BATCH) + runs.next_in_line(tx, stored.keys() - overlapping)
    locked, changes, started, stale = runs.by_id(tx, ids, lock=True), RunChanges(tx), [], []
    for run in (locked[run_id] for run_id in ids if locked[run_id].life.stage is Stage.PENDING):
        definition = stored[run.job].definition
        parents = following.parents(tx, run) if definition.parents else []
        if not _may_start(tx, run, definition, parents):
            continue
        started.append(run_transitions.start(changes, run, scan=definition.has_source, canary=bool(definition.canary)))
        if any(parent.life.is_open or parent.half_repaired for parent in parents):
            # It was made by hand before its parent had ended, or the parent's repair did not succeed.
            stale.append(started[-1])
    changes.save()
    for run in stale:
        run_transitions.mark_stale(tx, run)
    lone_items.add(
        tx, [(run, _revision(stored[run.job])) for run in started if not stored[run.job].definition.has_source]
    )
    for run in started if linked else ():
        following.start_fed_runs(tx, run)
    # A run that has begun to wait no longer stands in front of the job's next.
    passed_over = {run.job for run in locked.values()} - {run.job for run in started} - overlapping
    waiting = [name for name in passed_over if stored[name].definition.awaits or stored[name].definition.approve]
    if waiting and set(runs.next_in_line(tx, waiting)) - locked.keys():
        started += _start_jobs(tx, waiting, linked)
    return started


def _may_start(tx: Tx, run: Run, definition: Definition, parents: Sequence[Run]) -> bool:
    if any(parent.life.is_open and parent.life.reopened for parent in parents):
        # The parent is being repaired, and this run would read half of that.
        return False
    inputs = awaiting.inputs_if_ready(tx, run, definition)
    if inputs is None or not gating.may_start(tx, run, definition):
        return False
    result_reads.give(tx, inputs, run.id)
    return True


def _revision(job: jobs.StoredJob) -> int | None:
    # A run that was planned before its job gained `each` has no payload that the handler could take.
    return revisions.UNKNOWN if job.definition.each else job.revision
