"""Giving periods their runs by the time that they cover. Whoever adds one holds the job's lock.

A job's runs and skips tile its time: each moment from its first period up to its cursor lies in exactly one of them.
"""

from collections.abc import Mapping, Sequence

from cronfan.model import gaps, planning, tiling
from cronfan.model.gaps import Gap
from cronfan.model.planning import Cursor, Owed
from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.spans import Span, bounded, span_of
from cronfan.model.tiling import Covered, Fit
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import approvals, coverage, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Kind, Run


def fit(tx: Tx, job: str, period: Period, usual: Span) -> Fit | None:
    """None if the period's key, or all of its time, has a run."""
    if runs.find(tx, job, period.key):
        return None
    span = span_of(period)
    covered = coverage.around(tx, job, Span(min(span.start, usual.start), span.end))
    return tiling.fit(period, usual, covered, skips.around(tx, job, span))


def add_plain_runs(tx: Tx, wanted: Mapping[str, Sequence[Owed]]) -> set[str]:
    """Add the runs of those jobs whose periods need no fitting, as is usual. Returns those jobs."""
    if not wanted:
        return set()
    free_from = coverage.untouched_from(tx, wanted.keys())
    keys = {each.period.key for its in wanted.values() for each in its}
    taken = {(run.job, run.period.key) for run in runs.of_periods(tx, wanted.keys(), keys)}

    def is_plain(job: str, each: Owed) -> bool:
        is_free = (moment := free_from[job]) is None or moment <= each.usual.start
        return is_free and span_of(each.period) == each.usual and (job, each.period.key) not in taken

    plain = {
        job: its
        for job, its in wanted.items()
        if all(is_plain(job, each) and each.timetable == its[0].timetable for each in its)
    }
    new = [(job, each.period, Kind.of(each.timetable)) for job, its in plain.items() for each in its]
    run_transitions.create_all(tx, new)
    return set(plain)


def fit_by_hand(tx: Tx, job: str, period: Period, planned: Owed | None) -> Fit | None:
    """For `run` and `backfill`. `planned` is the planner's next period, whose bounds an edit may have changed."""
    if planned and planned.period.key == period.key:
        return fit(tx, job, bounded(period, span_of(planned.period)), planned.usual)
    found = fit(tx, job, period, span_of(period))
    return None if found and found.is_remainder else found


def add_run(tx: Tx, job: str, timetable: Timetable, fitted: Fit) -> int:
    run_id = run_transitions.create(tx, job, fitted.period, Kind.of(timetable))
    if fitted.doubt:
        approvals.ask(tx, job, run_id, fitted.doubt)
    return run_id


def add_following_run(tx: Tx, job: str, parent: Run) -> None:
    """For `after`. The job may have covered that time under a schedule of its own, or after another job."""
    covered = coverage.overlapping(tx, job, parent.covers)
    if not _folded(parent, covered):
        run_id = run_transitions.create(tx, job, parent.period, parent.kind, parent.trace)
        if covered:
            approvals.ask(tx, job, run_id, tiling.overlap_in_words(covered))


def folded(tx: Tx, job: str, other: Run) -> Covered | None:
    """The job's folded runs that hold the period of another job's run."""
    return _folded(other, coverage.overlapping(tx, job, other.covers))


def _folded(other: Run, covered: list[Covered]) -> Covered | None:
    return tiling.same_time(other.period, [each for each in covered if each.run_id is None])


def owed(tx: Tx, job: str, cursor: Cursor, timetable: Timetable | None) -> list[Gap]:
    """The due periods that the planner has not reached, but for those that were run by hand."""
    due, _ = planning.pass_over(cursor, timetable, tx.now, "owed")
    parts = (
        part
        for gap, reason in due
        if reason != gaps.UNSCHEDULED
        for part in gaps.without(gap, reason, [each.span for each in coverage.overlapping(tx, job, gap.span)])
    )
    return [gap for gap, reason in parts if reason != gaps.UNSCHEDULED]
