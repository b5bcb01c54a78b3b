"""Folding old runs that succeeded, and whose items are gone, into spans. A span covers their time as they did."""

from datetime import timedelta

from cronfan.model import retention
from cronfan.model.gaps import UNSCHEDULED
from cronfan.model.retention import Folded
from cronfan.model.run_states import Counts
from cronfan.model.schedules.spans import Span
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.runs import expired, folded, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Run

AGE = timedelta(days=400)
MOST_RUNS = 10_000
# A skip divides two spans, and stays to be seen and backfilled. A job that skips all the time must stop somewhere.
MOST_SPANS = 1000
_POSTPONEMENT = timedelta(days=1)


def fold(tx: Tx, job: str, limit: int) -> int:
    """Returns how many runs were looked at. Raises `jobs.Busy` if the job is locked."""
    if not (ids := expired.foldable_runs(tx, job, tx.now - AGE, MOST_RUNS, limit)):
        return 0
    jobs.locked(tx, job, wait=False)
    found = runs.by_id(tx, ids, lock=True)
    for run_id in expired.parents_of_unpruned_runs(tx, ids):
        run_transitions.postpone_pruning(tx, found.pop(run_id), tx.now + _POSTPONEMENT)
    if parts := [_as_span(run) for run in found.values()]:
        span = _hull([part.span for part in parts])
        bridges = skips.bridges(tx, job, span, None if folded.count(tx, job) >= MOST_SPANS else UNSCHEDULED)
        neighbours = folded.around(tx, job, _hull([span, *(bridge.span for bridge in bridges)]))
        spans, used = retention.joined([*neighbours, *parts], bridges)
        folded.replace(tx, job, found.keys(), neighbours, spans)
        skips.remove(tx, [bridge.id for bridge in used])
    return len(ids)


def _as_span(run: Run) -> Folded:
    counts = run.counts or Counts()
    return Folded(run.covers, run.period.key, run.period.key, run.period.scheduled_at, 1, counts.done, counts.cancelled)


def _hull(spans: list[Span]) -> Span:
    return Span(min(span.start for span in spans), max(span.end for span in spans))
