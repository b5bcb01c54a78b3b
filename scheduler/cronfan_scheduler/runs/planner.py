"""Turning due periods into runs and recorded skips."""

import logging
from collections import defaultdict
from collections.abc import Sequence

from cronfan.engine import following, replacing, tiling
from cronfan.model import planning
from cronfan.model.gaps import UNSCHEDULED, Gap
from cronfan.model.schedules.spans import span_of
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.runs import query as runs
from cronfan_scheduler.runs.starter import start_runs
from cronfan_scheduler.runs.steps import in_sets, take_steps

log = logging.getLogger("cronfan.scheduler")

# Fitting a run or a skip takes statements of its own. Jobs beyond this many of them wait for the next pass.
_MOST_FITTED = 200


def plan_runs(term: Term, error_log: ThrottledLog) -> int:
    """Returns for how many jobs the cursor moved."""
    with term.database.read() as tx:
        due = jobs.due(tx)
    moved = 0
    for number, part in enumerate(in_sets([(name, name) for name in due])):
        if number:
            # The first runs need not wait until the last job is planned.
            start_runs(term, error_log)
        for name, plan in take_steps(term, error_log, "plan the job", _plan_jobs, part):
            moved += 1
            for gap, reason in plan.skips:
                level = logging.DEBUG if reason == UNSCHEDULED else logging.WARNING
                log.log(level, "Skipped %d periods up to %s: %s", gap.count, gap.last.key, reason, extra={"job": name})
    return moved


def _plan_jobs(tx: Tx, names: Sequence[str], _linked: bool) -> list[tuple[str, planning.Plan]]:
    plans = _plans(tx, [job for job in jobs.lock_free_ones(tx, names) if not (job.paused or job.orphaned)])
    only_runs = {job.name: plan.runs for job, plan in plans if not plan.skips and job.swap is None}
    plain = tiling.add_plain_runs(tx, only_runs)
    moving, fitted = defaultdict(list), 0
    for job, plan in plans:
        if job.name not in plain:
            if fitted >= _MOST_FITTED:
                continue
            _fit(tx, job, plan)
            fitted += len(plan.skips) + len(plan.runs)
        moving[plan.cursor, job.definition.timetable].append((job.name, plan))
    for (cursor, timetable), alike in moving.items():
        jobs.move_cursors(tx, [name for name, _ in alike], cursor, timetable)
    return [each for alike in moving.values() for each in alike]


def _plans(tx: Tx, locked: Sequence[StoredJob]) -> list[tuple[StoredJob, planning.Plan]]:
    """For those whose cursors move. Jobs that are alike are worked out once."""
    open_counts, alike = runs.open_counts(tx, [job.name for job in locked]), defaultdict(list)
    for job in locked:
        alike[job.definition_json, job.cursor_json, open_counts[job.name]].append(job)
    plans = []
    for (_, _, (open_runs, busy)), its in alike.items():
        definition, cursor = its[0].definition, its[0].cursor
        plan = cursor and planning.plan(definition, cursor, tx.now, open_runs=open_runs, busy=busy)
        if plan and plan.cursor != cursor:
            plans += [(job, plan) for job in its]
    return plans


def _fit(tx: Tx, job: StoredJob, plan: planning.Plan) -> None:
    """Put the plan's skips and runs between those that the job has."""
    for gap, reason in plan.skips:
        following.skip(tx, job.name, gap, reason)
    for each in plan.runs:
        if fitted := tiling.fit(tx, job.name, each.period, each.usual):
            tiling.add_run(tx, job.name, each.timetable, fitted)
            replacing.check_run(tx, job, each.period.key)
        if fitted is None or not span_of(fitted.period).contains(span_of(each.period)):
            # Runs that were made by hand lie in its time. Under an earlier timetable, they may not fill it.
            following.skip(tx, job.name, Gap(each.period, each.period, 1, each.timetable), "remainder")
