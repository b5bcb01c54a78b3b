"""The details from which problems are found. Each function is a few statements, however many jobs it is given."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import and_, case, exists, false, func, literal, or_, select, union_all

from cronfan.model.facts import (
    FailedRun,
    Failures,
    Holding,
    Movement,
    OpenRun,
    OpenRuns,
    RunInFront,
    SourceScan,
    WaitingItem,
)
from cronfan.model.item_states import ItemState, Lane
from cronfan.model.run_states import Counts, Gate, Phase, RunState
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.intake import changes, inbox
from cronfan.store.items import gathers, outbox, snoozes, waits
from cronfan.store.runs.approvals import RUN_WAITS
from cronfan.store.runs.query import DRAINED
from cronfan.store.schema import tables
from cronfan.store.schema.tables import audit, group_checks, items, jobs, last_calls, progress, runs, schedules

# No index gives a run's items by the time of their end. They end in about the order of their ids, so the last will do.
_SAMPLES = {ItemState.DONE: 1000, ItemState.DEAD: 100, ItemState.CANCELLED: 100}
# SQLite allows a union of 500 parts.
_RUNS_PER_STATEMENT = 160
_RUN_TIMES = select(*runs.c["id", "job", "period", "created_at", "started_at", "scan_moved_at"])
_REPORTED_AT = (
    select(progress.c.reported_at)
    .where(progress.c.item_id == items.c.id, progress.c.token == items.c.token)
    .scalar_subquery()
)
_SOURCE_GAVE_UP = and_(
    runs.c.state == RunState.RUNNING, ~runs.c.fanned_out, ~runs.c.cancelling, runs.c.parent_run_id.is_(None)
)


def movements(tx: Tx, names: Collection[str]) -> dict[str, Movement]:
    if not names:
        return {}
    actions = select(audit.c.at).where(audit.c.job == jobs.c.name).order_by(audit.c.id.desc())
    of_job = runs.c.job == jobs.c.name
    finished = select(runs.c.finished_at).where(runs.c.phase == Phase.CLOSED, of_job)
    error, called = func.coalesce(items.c.last_error, ""), items.c.first_attempt_at <= last_calls.c.called_at
    retried = func.coalesce(_first_item(error, ItemState.QUEUED, called), _first_item(error, ItemState.RUNNING, called))
    columns = {
        "retried_error": case((last_calls.c.failures > 0, retried)),
        "switched_at": _first(actions.where(audit.c.action.in_(["pause", "resume"]))),
        "repaired_at": _first(actions),
        "run_created_at": _first(select(runs.c.created_at).where(of_job).order_by(runs.c.scheduled_at.desc())),
        "run_finished_at": _first(finished.order_by(runs.c.finished_at.desc())),
        "some_due_at": _first_item(items.c.due_at, ItemState.QUEUED),
        "isolated_due_at": outbox.head(Lane.ISOLATED),
        "first_death_at": _first_item(items.c.finished_at, ItemState.DEAD),
        "last_death_at": _last_dead_item(items.c.finished_at),
        "last_death_error": _last_dead_item(items.c.last_error),
    }
    query = select(jobs.c.name, last_calls, *(column.label(name) for name, column in columns.items()))
    query = query.outerjoin_from(jobs, last_calls, last_calls.c.job == jobs.c.name).where(jobs.c.name.in_(names))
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
    each, found = _calls(names).subquery().c, defaultdict(list)
    query = select(each.worker_id, each.job, func.count(), func.max(each.at)).group_by(each.worker_id, each.job)
    for worker_id, *holding in tx.execute(query) if names else ():
        found[worker_id].append(Holding(*holding))
    return found


def oldest_calls(tx: Tx, names: Collection[str]) -> dict[str, WaitingItem]:
    each = _calls(names).subquery().c
    place = func.row_number().over(partition_by=each.job, order_by=(each.at, each.id))
    ranked = select(each.id, each.at, place.label("place")).subquery().c
    return _waiting_items(tx, ranked.id, ranked.at, ranked.place == 1) if names else {}


def oldest_snoozers(tx: Tx, names: Collection[str], before: datetime) -> dict[str, WaitingItem]:
    oldest = select(snoozes.oldest(before).label("id")).select_from(jobs).where(jobs.c.name.in_(names)).subquery().c
    since = select(tables.snoozes.c.since).where(tables.snoozes.c.item_id == items.c.id).scalar_subquery()
    return _waiting_items(tx, oldest.id, since) if names else {}


def _calls(names: Collection[str]) -> Any:
    c = items.c
    running = select(c.id, c.worker_id, c.job, func.coalesce(_REPORTED_AT, c.started_at).label("at"))
    return running.where(c.job.in_(names), c.state == ItemState.RUNNING)


def _waiting_items(tx: Tx, item_id: Any, since: Any, *where: Any) -> dict[str, WaitingItem]:
    c = items.c
    period = gathers.period_of(c.run_id)
    query = select(c.job, c.id, c.key, period, since).join_from(item_id.table, items, c.id == item_id).where(*where)
    return {job: WaitingItem(*item) for job, *item in tx.execute(query)}


def open_runs(tx: Tx) -> dict[str, OpenRuns]:
    c, found = runs.c, defaultdict[str, OpenRuns](OpenRuns)
    group: Any = c.job, c.state, c.reopened
    place = func.row_number().over(partition_by=group, order_by=(c.scheduled_at, c.id))
    ranked = select(c.id, place.label("place"), func.count().over(partition_by=group).label("number"))
    later = runs.alias("later").c
    has_pending = exists().where(later.phase == Phase.OPEN, later.job == c.job, later.state == RunState.PENDING)
    # Whether a run only waits takes a walk through its items, and matters only to a run that is behind it.
    stands_aside = case((has_pending, waits.ONLY_WAITS), else_=false())
    oldest = ranked.where(c.phase == Phase.OPEN, ~RUN_WAITS, ~stands_aside).subquery()
    query = select(*c["id", "job", "period", "state", "reopened", "scheduled_at", "created_at", "started_at", "error"])
    query = query.add_columns(*c["parent_run_id", "scan_moved_at", "scan_due_at", "scan_starts"], *oldest.c[1:])
    query = query.add_columns(c.gate, c.refreshing)
    query = query.join_from(oldest, runs, oldest.c.id == c.id).where(oldest.c.place <= 2)
    blockers: dict[str, int] = {}
    for row in tx.execute(query.order_by(c.scheduled_at, c.id)):
        run, its = from_row(OpenRun, row), found[row.job]
        its = replace(its, count=its.count + row.number * (row.place == 1), oldest=its.oldest or run)
        if row.state == RunState.PENDING:
            its = replace(its, pending=[*its.pending, run][:2])
        elif row.reopened:
            its = replace(its, under_repair=True)
        else:
            its = replace(its, blocked=True)
            blockers.setdefault(row.job, row.id)
        is_scan = row.state == RunState.FANNING_OUT and row.parent_run_id is None
        is_scan = is_scan and (row.gate != Gate.FULL or row.refreshing)
        found[row.job] = replace(its, scan=its.scan or _scan(row)) if is_scan else its
    drained = {row.job: row for row in tx.execute(_drained_runs())} if found else {}
    ids = [run_id for job, run_id in blockers.items() if len(found[job].pending) == 2]
    in_front = {row.job: row for row in tx.execute(_runs_in_front(ids))} if ids else {}
    moved_at = _last_moves(tx, list(drained.values()), list(in_front.values()))
    for job, row in drained.items():
        found[job] = replace(found[job], drained=(row.period, moved_at[row.id]))
    for job, row in in_front.items():
        found[job] = replace(found[job], in_front=RunInFront(row.period, moved_at[row.id], row.key))
    return found


def _scan(row: Any) -> SourceScan:
    moved_at = row.scan_moved_at or row.started_at
    snoozed = row.scan_due_at is not None and row.scan_due_at > moved_at
    return SourceScan(row.period, moved_at, bool(row.scan_starts or row.scan_due_at), snoozed, row.error)


def _drained_runs() -> Any:
    """Oldest last."""
    c, parent = runs.c, runs.alias("feeder").c
    fed_until = select(parent.finished_at).where(parent.id == c.parent_run_id).scalar_subquery()
    called_at = select(last_calls.c.called_at).where(last_calls.c.job == c.job).scalar_subquery()
    query = _RUN_TIMES.add_columns(fed_until.label("busy_at"), called_at.label("called_at"))
    return query.where(DRAINED).order_by(c.scheduled_at.desc())


def _runs_in_front(ids: Collection[int]) -> Any:
    c = items.c
    running, queued = (_of_run(runs.c.job, runs.c.id, state) for state in (ItemState.RUNNING, ItemState.QUEUED))
    keys = (select(c.key).where(*its).order_by(c.run_id, c.id).limit(1).scalar_subquery() for its in (running, queued))
    # Not the start of the present call, or an item that snoozes would seem to get on.
    calling = select(func.max(func.coalesce(_REPORTED_AT, c.first_attempt_at))).where(*running).scalar_subquery()
    return _RUN_TIMES.add_columns(calling.label("busy_at"), func.coalesce(*keys).label("key")).where(runs.c.id.in_(ids))


def _last_moves(tx: Tx, drained: list[Any], in_front: list[Any]) -> dict[int, datetime]:
    """By the run's id: when it began, was last given items or last finished one, whichever is the latest."""
    rows, called_at = [*drained, *in_front], {row.id: row.called_at for row in drained}
    found = {r.id: max(filter(None, [r.created_at, r.started_at, r.scan_moved_at, r.busy_at])) for r in rows}
    # A run is seen drained for a moment before it finishes, and most take less than a second in all.
    rows = [row for row in rows if found[row.id] < tx.now - timedelta(seconds=1)]
    for start in range(0, len(rows), _RUNS_PER_STATEMENT):
        samples = [_sample(tx, row, state) for row in rows[start : start + _RUNS_PER_STATEMENT] for state in _SAMPLES]
        for run_id, is_full, ended_at in tx.execute(union_all(*samples)):
            # A drained run's last item may lie outside the sample, but was then among its job's latest calls.
            beyond = called_at.get(run_id) if is_full else None
            found[run_id] = max(filter(None, [found[run_id], ended_at, beyond]))
    return found


def _sample(tx: Tx, run: Any, state: ItemState) -> Any:
    c = items.c
    last = select(c.finished_at).where(*_of_run(run.job, run.id, state)).order_by(c.run_id.desc(), c.id.desc())
    sample = tx.dialect.using(last.limit(tx.dialect.first(_SAMPLES[state])), items, "cronfan_items_by_state").subquery()
    return select(literal(run.id), func.count() == _SAMPLES[state], func.max(sample.c.finished_at))


def _of_run(job: Any, run_id: Any, state: ItemState) -> tuple[Any, ...]:
    return items.c.job == job, items.c.state == state, equals_in_order(items.c.run_id, run_id)


def failures(tx: Tx, names: Collection[str], most: int) -> dict[str, Failures]:
    """Of these jobs, and of those with a run whose source has given up while its items go on."""
    c, found = runs.c, defaultdict[str, Failures](Failures)
    failed = c.job.in_(names) & (c.state == RunState.FAILED)
    place = func.row_number().over(partition_by=c.job, order_by=(c.scheduled_at.desc(), c.id.desc()))
    tolerated = failed & c.tolerated
    number = func.count().over(partition_by=c.job)
    oldest = func.min(case((~tolerated, c.scheduled_at))).over(partition_by=c.job)
    ranked = select(c.id, place.label("place"), number.label("number"), oldest.label("oldest"))
    newest = ranked.where(or_(failed & c.dismissed_at.is_(None), (c.phase == Phase.OPEN) & _SOURCE_GAVE_UP)).subquery()
    since = func.coalesce(c.finished_at, c.scan_moved_at, c.created_at)
    query = select(c.job, c.period, since, c.counts, c.error, c.parent_run_id, newest.c.number, newest.c.oldest)
    query = query.add_columns(tolerated)
    query = query.join_from(newest, runs, newest.c.id == c.id).where(newest.c.place <= most).order_by(newest.c.place)
    for job, period, at, counts, error, parent, count, oldest_at, is_tolerated in tx.execute(query):
        run = FailedRun(period, at, _dead(counts), error, parent is not None, bool(is_tolerated))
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
    return query.limit(1).correlate(jobs, last_calls).scalar_subquery()


def _first_item(column: Any, state: ItemState, *where: Any) -> Any:
    query = select(column).select_from(items).where(items.c.job == jobs.c.name, items.c.state == state, *where)
    return _first(query.order_by(items.c.run_id, items.c.id))


def _last_dead_item(column: Any) -> Any:
    query = select(column).where(items.c.job == jobs.c.name, items.c.state == ItemState.DEAD)
    return _first(query.order_by(items.c.run_id.desc(), items.c.id.desc()))
