"""Starting pending runs, as `overlap` allows."""

import logging

from cronfan.model import planning
from cronfan.model.definition import read_definition
from cronfan.model.item_states import RunState
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import inserts, jobs, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.leader import Term
from cronfan.store.runs import Run
from cronfan_scheduler.job_errors import log_and_continue

log = logging.getLogger("cronfan.scheduler")


def start_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns how many runs started."""
    with term.database.read() as tx:
        waiting = runs.startable(tx)
    count = 0
    for name, definition_json, blocked in waiting:
        with log_and_continue(error_log, f"start a run of {name}"):
            if blocked and read_definition(definition_json).overlap != "allow":
                continue
            with term.write() as tx:
                started = _start_job(tx, name)
            count += len(started)
            for run in started:
                log.info("Run started", extra={"job": name, "period": run.period.key})
    return count


def _start_job(tx: Tx, name: str) -> list[Run]:
    job = jobs.locked(tx, name)
    if job.paused:
        return []
    if job.definition.overlap == "allow":
        candidates = runs.pending(tx, name, planning.BATCH)
    else:
        candidates = list(filter(None, [runs.blocker(tx, name)]))
    # `cancel` does not take the job's lock, so the state is read again under the run's.
    started = [run for run in candidates if runs.get(tx, run.id, lock=True).state is RunState.PENDING]
    for run in started:
        if job.definition.has_source:
            runs.update(tx, run.id, state=RunState.FANNING_OUT, started_at=tx.now)
        else:
            inserts.add(tx, inserts.Batch(name, [(run.period.key, "null")], run.id))
            runs.update(tx, run.id, state=RunState.RUNNING, started_at=tx.now, fanned_out=True)
    return started
