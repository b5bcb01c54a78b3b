"""Deleting old items, in batches that hold up nobody."""

from datetime import timedelta

from cronfan.model.definition import read_definition
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import pruning
from cronfan.store.leader import Term
from cronfan_scheduler.job_errors import log_and_continue

BATCH = 1000


def prune(term: Term, error_log: ThrottledLog) -> int:
    """Prune one batch per job. Returns zero once there is nothing left to do."""
    with term.database.read() as tx:
        now, candidates = tx.now, pruning.candidates(tx)
    steps = 0
    for candidate in candidates:
        with log_and_continue(error_log, f"prune the job {candidate.job}"):
            before = now - timedelta(seconds=read_definition(candidate.definition_json).keep)
            if candidate.oldest <= before:
                with term.write() as tx:
                    done = pruning.begin_runs(tx, candidate.job, before, max(1, BATCH // 10))
                    done += pruning.prune_runs(tx, candidate.job, BATCH)
                    done += pruning.prune_enqueued(tx, candidate.job, before, BATCH)
                steps += done
    return steps
