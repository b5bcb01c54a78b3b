"""Deleting old items and folding old runs, in batches that hold up nobody."""

from contextlib import suppress

from cronfan.engine import gathering, pruning, run_folding, signalling
from cronfan.model import retention
from cronfan.model.definition import read_definition
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.intake import signals
from cronfan.store.items import gathers, snoozes
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import expired
from cronfan_scheduler.job_errors import log_and_continue

BATCH = 1000


def prune(term: Term, error_log: ThrottledLog) -> int:
    """Prune one batch per job. Returns zero once there is nothing left to do."""
    with term.database.read() as tx:
        now, candidates, snoozed = tx.now, expired.candidates(tx), snoozes.jobs_with_ended(tx)
        to_fold = set(expired.jobs_with_runs_to_fold(tx, now - run_folding.AGE))
        old_signals, orphans = signalling.expired(tx, BATCH), gathers.to_prune(tx, 1)
    steps = 0
    if old_signals or orphans:
        with log_and_continue(error_log, "prune signals and children"):
            with term.write() as tx:
                done = gathering.prune(tx, BATCH)
                signals.delete(tx, old_signals)
            steps += done + len(old_signals)
    for job in snoozed:
        with term.write() as tx:
            steps += snoozes.forget_ended(tx, job, BATCH)
    for candidate in candidates:
        with log_and_continue(error_log, f"prune the job {candidate.job}"):
            before = now - retention.keep(read_definition(candidate.definition_json))
            if candidate.oldest <= before:
                with term.write() as tx:
                    done = pruning.begin_runs(tx, candidate.job, before, max(1, BATCH // 10))
                    if of_runs := pruning.prune_runs(tx, candidate.job, BATCH):
                        # Counting a job's runs is not free, so it is done only when one more may fold.
                        to_fold.add(candidate.job)
                    done += pruning.prune_enqueued(tx, candidate.job, before, BATCH)
                steps += done + of_runs
    for job in sorted(to_fold):
        with log_and_continue(error_log, f"fold the old runs of {job}"), suppress(jobs.Busy):
            with term.write() as tx:
                done = run_folding.fold(tx, job, BATCH)
            steps += done
    return steps
