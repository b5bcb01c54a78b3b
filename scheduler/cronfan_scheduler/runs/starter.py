"""Starting pending runs, as `overlap` allows."""

import logging

from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.run_states import Stage
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import inserts, jobs, pipelines, run_transitions, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan.store.runs import Run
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
    for name, started in take_steps(term, error_log, "start a run of", _start_job, [(name, name) for name in names]):
        count += len(started)
        for run in started:
            log.info("Run started", extra={"job": name, "period": run.period.key})
    return count


def _start_job(tx: Tx, name: str) -> list[Run]:
    job = jobs.locked(tx, name, wait=False)
    if not job.may_run:
        return []
    if job.definition.overlap == "allow":
        candidates = runs.pending(tx, name, planning.BATCH)
    else:
        candidates = list(filter(None, [runs.blocker(tx, name)]))
    locked = runs.by_id(tx, [run.id for run in candidates], lock=True)
    pending = [locked[run.id] for run in candidates if locked[run.id].life.stage is Stage.PENDING]
    return [run for run in pending if _start(tx, run, job.definition)]


def _start(tx: Tx, run: Run, definition: Definition) -> bool:
    parents = pipelines.parents(tx, run) if definition.parents else []
    if any(parent.life.is_open and parent.life.reopened for parent in parents):
        # The parent is being repaired, and this run would read half of that.
        return False
    run = run_transitions.start(tx, run, scan=definition.has_source)
    if any(parent.life.is_open or parent.half_repaired for parent in parents):
        # It was made by hand before its parent had ended, or the parent's repair did not succeed.
        run = run_transitions.mark_stale(tx, run)
    if not definition.has_source:
        inserts.add(tx, inserts.Batch(run.job, [(run.period.key, "null")], run.id))
    pipelines.start_fed_runs(tx, run)
    return True
