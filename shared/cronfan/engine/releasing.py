"""Taking back the items that a worker process leaves behind."""

from collections import defaultdict
from collections.abc import Callable, Collection

from cronfan.engine import outcomes
from cronfan.engine.outcomes import Outcome
from cronfan.store.cluster import workers
from cronfan.store.cluster.workers import Worker
from cronfan.store.db.transaction import Tx
from cronfan.store.items import gathers
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import last_calls
from cronfan.store.reports.last_calls import Calls


def release(
    tx: Tx, worker: Worker, outcome_of: Callable[[int, int], Outcome], *, keep: Collection[tuple[int, int]] = ()
) -> int:
    """End the claims of a locked worker, oldest first, except those in `keep`. Claims go by item id and token."""
    by_job = defaultdict(list)
    for job, item_id, token in workers.claims_of(tx, worker):
        if (item_id, token) not in keep:
            by_job[job].append(outcome_of(item_id, token))
    released, calls = 0, defaultdict[str, Calls](Calls)
    for job, its_outcomes in by_job.items():
        released += len(outcomes.record(tx, job, jobs.definition_or_default(tx, job), worker.name, its_outcomes))
        for outcome in its_outcomes:
            calls[job].observe(outcome.ending)
    last_calls.add(tx, calls)
    return released


def retire(tx: Tx, worker: Worker, outcome_of: Callable[[int, int], Outcome]) -> int:
    """Release everything that a locked worker holds, and forget it. It can claim nothing afterwards."""
    tx.evict(worker.id)
    released = release(tx, worker, outcome_of)
    # It may have ended the last child of a parent, and died before it could wake that.
    gathers.note_ended(tx, worker.jobs)
    workers.remove(tx, worker.id)
    return released
