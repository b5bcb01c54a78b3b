"""The details from which problems are found. Each function is one or two statements, however many jobs it is given."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import and_, case, func, or_, select

from cronfan.model.facts import FailedRun, Failures, Holding, Movement, OpenRun, OpenRuns, SourceScan
from cronfan.model.item_states import ItemState, Lane
from cronfan.model.run_states import Counts, Phase, RunState
from cronfan.store import changes, inbox, outbox
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.runs import DRAINED
from cronfan.store.tables import activity, audit, group_checks, items, jobs, progress, runs, schedules

_SOURCE_GAVE_UP = and_(
    runs.c.state == RunState.RUNNING, ~runs.c.fanned_out, ~runs.c.cancelling, runs.c.parent_run_id.is_(None)
)


def movements(tx: Tx, names: Collection[str]) -> dict[str, Movement]:
    if not names:
        return {}
    actions = select(audit.c.at).where(audit.c.job == jobs.c.name).order_by(audit.c.id.desc())
    of_job = runs.c.job == jobs.c.name
    finished = select(runs.c.finished_at).where(runs.c.phase == Phase.CLOSED, of_job)
    error, called = func.coalesce(items.c.last_error, ""), items.c.first_attempt_at <= activity.c.called_at
    retried = func.coalesce(_first_item(error, ItemState.QUEUED, called), _first_item(error, ItemState.RUNNING, called))
    columns = {
        "retried_error": case((activity.c.failures > 0, retried)),
        "switched_at": _first(actions.where(audit.c.action.in_(["pause", "resume"]))),
        "repaired_at": _first(actions),
        "run_created_at": _first(select(runs.c.created_at).where(of_job).order_by(runs.c.scheduled_at.desc())),
        "run_finished_at": _first(finished.order_by(runs.c.finished_at.desc())),
        "some_due_at": _first_item(items.c.due_at, ItemState.QUEUED),
        "isolated_due_at": outbox.head(Lane.ISOLATED),
        "first_death_at": _first_item(items.c.finished_at, ItemState.DEAD),
    }
    query = select(jobs.c.name, activity, *(column.label(name) for name, column in columns.items()))
    query = query.outerjoin_from(jobs, activity, activity.c.job == jobs.c.name).where(jobs.c.name.in_(names))
    return {row.name: from_row(Movement, row, failures=row.failures or 0) for row in tx.execute(query)}


def left_to_leader(tx: Tx) -> dict[str, tuple[datetime | None, datetime | None]]:
    """By job: since when something has waited to become an item, and since when a group has waited for its check."""
    times = schedules.c.next_at, group_checks.c.due_at
    firsts = [_first(select(time).where(time.table.c.job == jobs.c.name).order_by(time)) for time in times]
    found, inserted = {}, dict(filter(None, [inbox.oldest_waiting(tx)]))
    for name, *due_times in tx.execute(select(jobs.c.name, changes.FIRST_READY_AT, *firsts)):
        change, schedule, check = (time if time and time <= tx.now else None for time in due_times)
        if (intake := min(filter(None, [change, schedule, inserted.get(name)]), default=None)) or check:
            found[name] = intake, check
    return found


def holdings(tx: Tx, names: Collection[str]) -> dict[int, list[Holding]]:
    """The running items of these jobs, by the id of their worker."""
    c, found = items.c, defaultdict(list)
    reported_at = select(progress.c.reported_at).where(progress.c.item_id == c.id, progress.c.token == c.token)
    running = select(c.worker_id, c.job, func.coalesce(reported_at.scalar_subquery(), c.started_at).label("at"))
    each = running.where(c.job.in_(names), c.state == ItemState.RUNNING).subquery().c
    query = select(each.worker_id, each.job, func.count(), func.max(each.at)).group_by(each.worker_id, each.job)
    for worker_id, *holding in tx.execute(query) if names else ():
        found[worker_id].append(Holding(*holding))
    return found


def open_runs(tx: Tx) -> dict[str, OpenRuns]:
    c, found = runs.c, defaultdict[str, OpenRuns](OpenRuns)
    group: Any = c.job, c.state
    place = func.row_number().over(partition_by=group, order_by=(c.scheduled_at, c.id))
    ranked = select(c.id, place.label("place"), func.count().over(partition_by=group).label("number"))
    oldest = ranked.where(c.phase == Phase.OPEN).subquery()
    query = select(*c["job", "period", "state", "scheduled_at", "created_at", "started_at", "parent_run_id", "error"])
    query = query.add_columns(c.scan_moved_at, c.scan_due_at, c.scan_starts, oldest.c.number)
    query = query.join_from(oldest, runs, oldest.c.id == c.id).where(oldest.c.place == 1).order_by(c.scheduled_at)
    for row in tx.execute(query):
        run, its = from_row(OpenRun, row), found[row.job]
        its = replace(its, count=its.count + row.number, oldest=its.oldest or run)
        its = replace(its, oldest_pending=run) if row.state == RunState.PENDING else replace(its, any_started=True)
        is_scan = row.state == RunState.FANNING_OUT and row.parent_run_id is None
        found[row.job] = replace(its, scan=_scan(row)) if is_scan else its
    for job, period, *times in tx.execute(_drained_runs()) if found else ():
        found[job] = replace(found[job], drained=(period, max(filter(None, times))))
    return found


def _scan(row: Any) -> SourceScan:
    moved_at = row.scan_moved_at or row.started_at
    snoozed = row.scan_due_at is not None and row.scan_due_at > moved_at
    return SourceScan(row.period, moved_at, bool(row.scan_starts or row.scan_due_at), snoozed, row.error)


def _drained_runs() -> Any:
    """Oldest last."""
    c, parent = runs.c, runs.alias("feeder").c
    fed_until = select(parent.finished_at).where(parent.id == c.parent_run_id).scalar_subquery()
    query = select(c.job, c.period, c.created_at, c.started_at, c.scan_moved_at, fed_until)
    return query.where(DRAINED).order_by(c.scheduled_at.desc())


def failures(tx: Tx, names: Collection[str], most: int) -> dict[str, Failures]:
    """Of these jobs, and of those with a run whose source has given up while its items go on."""
    c, found = runs.c, defaultdict[str, Failures](Failures)
    failed = c.job.in_(names) & (c.state == RunState.FAILED)
    place = func.row_number().over(partition_by=c.job, order_by=(c.scheduled_at.desc(), c.id.desc()))
    number, oldest = func.count().over(partition_by=c.job), func.min(c.scheduled_at).over(partition_by=c.job)
    ranked = select(c.id, place.label("place"), number.label("number"), oldest.label("oldest"))
    newest = ranked.where(or_(failed & c.dismissed_at.is_(None), (c.phase == Phase.OPEN) & _SOURCE_GAVE_UP)).subquery()
    since = func.coalesce(c.finished_at, c.scan_moved_at, c.created_at)
    query = select(c.job, c.period, since, c.counts, c.error, c.parent_run_id, newest.c.number, newest.c.oldest)
    query = query.join_from(newest, runs, newest.c.id == c.id).where(newest.c.place <= most).order_by(newest.c.place)
    for job, period, at, counts, error, parent, count, oldest_at in tx.execute(query):
        run = FailedRun(period, at, _dead(counts), error, parent is not None)
        found[job] = Failures([*found[job].newest, run], count, oldest_at)
    dismissed = select(c.job, c.counts, func.count()).where(failed, c.dismissed_at.is_not(None))
    for job, counts, count in tx.execute(dismissed.group_by(c.job, c.counts)) if names else ():
        its = found[job]
        dead = its.dismissed_items + count * _dead(counts)
        found[job] = replace(its, dismissed=its.dismissed + count, dismissed_items=dead)
    return found


def _dead(counts: str | None) -> int:
    return Counts(**json.loads(counts)).dead if counts else 0


def _first(query: Any) -> Any:
    return query.limit(1).correlate(jobs, activity).scalar_subquery()


def _first_item(column: Any, state: ItemState, *where: Any) -> Any:
    query = select(column).select_from(items).where(items.c.job == jobs.c.name, items.c.state == state, *where)
    return _first(query.order_by(items.c.run_id, items.c.id))
