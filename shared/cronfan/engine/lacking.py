"""Finding the runs of a job that lie in a longer period, and the periods there that have no usable run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from cronfan.model import lacks, planning
from cronfan.model.gaps import UNSCHEDULED
from cronfan.model.lacks import Lack, Why
from cronfan.model.run_states import RunState
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.spans import Span, span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.runs import coverage, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import Run


def find(tx: Tx, job: str, span: Span) -> tuple[list[Run], list[Lack]]:
    """Both oldest first. It takes one statement if the runs fill the span, and all are usable."""
    found = runs.ending_in(tx, job, span)
    lacking = [_of_run(tx, run) for run in found if not run.life.usable]
    if holes := span.without(run.covers for run in found):
        lacking += _in_holes(tx, job, holes, span.end)
    return found, sorted(lacking, key=lambda lack: span_of(lack.first))


def _of_run(tx: Tx, run: Run) -> Lack:
    """A run that only lacks what its parent's did not give is mended there."""
    why: Why = "coming" if run.life.is_open else "failed" if run.state is RunState.FAILED else "cancelled"
    culprit = run
    while culprit.parent_run_id and culprit.counts and not culprit.counts.dead and not culprit.life.cancelling:
        if (parent := runs.by_id(tx, [culprit.parent_run_id]).get(culprit.parent_run_id)) is None or parent.life.usable:
            break
        culprit = parent
    return Lack(culprit.job, run.period, run.period, why, run.finished_at or run.created_at, run.id)


def _in_holes(tx: Tx, name: str, holes: Sequence[Span], until: datetime) -> Iterator[Lack]:
    """No run that ends in time covers the holes. One that ends later may, as may folded ones."""
    job, hull = jobs.get(tx, name), Span(holes[0].start, holes[-1].end)
    if job is None:
        return
    covered = [each.span for each in coverage.overlapping(tx, name, hull)]
    skipped = skips.with_reasons(tx, name, hull)
    covered += [gap.span for gap, reason in skipped if reason == UNSCHEDULED]
    for hole in (part for each in holes for part in each.without(covered)):
        if job.definition.parents:
            yield from _of_follower(tx, job, hole, until)
            continue
        for gap, _ in (each for each in skipped if hole.shared_with(each[0].span)):
            shared = Span(max(hole.start, gap.span.start), min(hole.end, gap.span.end))
            yield from _of_periods(job, gap.timetable or job.definition.timetable, shared, until, "skipped")
        for part in hole.without(gap.span for gap, _ in skipped):
            yield from _unplanned(tx, job, part, until)


def _unplanned(tx: Tx, job: StoredJob, hole: Span, until: datetime) -> Iterator[Lack]:
    """Time before the job's cursor will never be planned, and time after it will."""
    timetable = job.definition.timetable
    owed = planning.next_owed(job.cursor, timetable) if job.cursor and not job.orphaned else None
    edge = min(max(hole.start, span_of(owed.period).start), hole.end) if owed else hole.end
    yield from _of_periods(job, timetable, Span(hole.start, edge), until, "missing")
    for lack in _of_periods(job, timetable, Span(edge, hole.end), until, "coming"):
        yield replace(lack, why="paused") if job.paused and lack.since <= tx.now else lack


def _of_follower(tx: Tx, job: StoredJob, hole: Span, until: datetime) -> Iterator[Lack]:
    """It has no run where one of its parents has no usable run, or else where it was not given one."""
    upstream: list[Lack] = []
    for parent in job.definition.parents:
        upstream += [_of_run(tx, run) for run in runs.ending_in(tx, parent, hole) if not run.life.usable]
        upstream += _in_holes(tx, parent, [hole], until)
    yield from (replace(lack, run_id=None) for lack in upstream)
    root = job
    while root.definition.parents and (parent_job := jobs.get(tx, root.definition.parents[0])):
        root = parent_job
    for part in hole.without(Span(span_of(lack.first).start, span_of(lack.last).end) for lack in upstream):
        yield from _of_periods(job, root.definition.timetable, part, until, "missing")


def _of_periods(job: StoredJob, timetable: Timetable | None, hole: Span, until: datetime, why: Why) -> Iterator[Lack]:
    if timetable and hole.length and (periods := lacks.periods_in(timetable, hole, until)):
        yield Lack(job.name, *periods, why, due_at(periods[1]), scheduled=not job.definition.parents)
