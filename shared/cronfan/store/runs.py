"""Runs: creating them, reading them and changing them."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Select, and_, func, or_, select

from cronfan.model.item_states import Counts, ItemState, RunState
from cronfan.model.schedules import Period, Timetable, load_zone
from cronfan.model.schedules.timetable import due_at
from cronfan.runtime import tracing
from cronfan.store.counting import Cap, figure, read_count
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.tables import items, jobs, runs


class Kind(StrEnum):
    """What a run's key is."""

    TIME = "time"
    UNIT = "unit"
    LABEL = "label"


class Phase(StrEnum):
    """What housekeeping a run still needs. A cancelled run stays open while its last items end."""

    OPEN = "open"
    CLOSED = "settled"
    PRUNING = "pruning"
    PRUNED = "pruned"


@dataclass(frozen=True)
class Run:
    id: int
    job: str
    period: Period
    kind: Kind
    state: RunState
    phase: Phase
    counts: Counts | None
    """Set while the run is not open."""
    fanned_out: bool
    reopened: bool
    cancelling: bool
    scan_cursor: str | None
    scan_token: int | None
    scan_due_at: datetime | None
    scan_failures: int
    scan_starts: int
    error: str | None
    trace: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


# A run that others queue behind.
_BLOCKS = and_(runs.c.phase == Phase.OPEN, ~runs.c.reopened)
_OLDEST_FIRST = (runs.c.scheduled_at, runs.c.id)


def create(tx: Tx, job: str, period: Period, kind: Kind, trace: str | None = None) -> int:
    """Add a pending run. The caller holds the job's lock and has looked for it; the unique index is the last word."""
    with tracing.span(f"run {job}", trace, {"job": job, "period": period.key}):
        trace = tracing.current_trace() or trace
    values = {"job": job, "period": period.key, "kind": kind, "timezone": str(period.start.tzinfo), "trace": trace}
    times = {"period_start": period.start, "period_end": period.end, "scheduled_at": period.scheduled_at}
    insert = runs.insert().values(values | times).values(state=RunState.PENDING, phase=Phase.OPEN, created_at=tx.now)
    key: Any = tx.execute(insert).inserted_primary_key
    return int(key[0])


def create_scheduled(tx: Tx, job: str, timetable: Timetable, period: Period) -> int:
    return create(tx, job, period, Kind.UNIT if timetable.covers else Kind.TIME)


def find_scheduled(tx: Tx, job: str, timetable: Timetable, period: Period) -> Run | None:
    """The period's run, also if it was made under another key, before `covers` was added, changed or removed."""
    if found := find(tx, job, period.key):
        return found
    first, end = timetable.due_between(due_at(period))
    other_kind = Kind.TIME if timetable.covers else Kind.UNIT
    query = select(runs).where(runs.c.job == job, runs.c.scheduled_at >= first, runs.c.scheduled_at < end)
    return _one(tx, query.where(runs.c.kind == other_kind).limit(1))


def find(tx: Tx, job: str, key: str) -> Run | None:
    return _one(tx, select(runs).where(runs.c.job == job, runs.c.period == key))


def get(tx: Tx, run_id: int, *, lock: bool = False) -> Run:
    query = select(runs).where(runs.c.id == run_id)
    return _run(tx.execute(query.with_for_update() if lock else query).one())


def state_of(run_id: Any) -> Any:
    """For a query on items: the state of the item's run."""
    return select(runs.c.state).where(runs.c.id == run_id).scalar_subquery()


def update(tx: Tx, run_id: int, **values: Any) -> None:
    tx.execute(runs.update().where(runs.c.id == run_id).values(values))


def settle(tx: Tx, run_id: int, state: RunState, counts: Counts) -> None:
    update(tx, run_id, state=state, phase=Phase.CLOSED, counts=json.dumps(vars(counts)), finished_at=tx.now)


def reopen(tx: Tx, run: Run) -> None:
    """Have the finisher judge a locked run again, because its items are changing."""
    if run.phase is Phase.CLOSED:
        update(tx, run.id, phase=Phase.OPEN, counts=None, reopened=True)


def newest(tx: Tx, job: str, limit: int, *, before: Run | None = None, states: Collection[RunState] = ()) -> list[Run]:
    query = select(runs).where(runs.c.job == job)
    if before is not None:
        query = query.where(tx.dialect.beyond(_OLDEST_FIRST, (due_at(before.period), before.id), descending=True))
    if states:
        query = query.where(runs.c.state.in_(states))
    return _all(tx, query.order_by(runs.c.scheduled_at.desc(), runs.c.id.desc()).limit(limit))


def in_states(tx: Tx, job: str, states: Collection[RunState]) -> list[Run]:
    return _all(tx, select(runs).where(runs.c.job == job, runs.c.state.in_(states)).order_by(*_OLDEST_FIRST))


def open_counts(tx: Tx, job: str) -> tuple[int, bool]:
    """How many of the job's runs are open, and whether any of them blocks others."""
    query = select(runs.c.reopened, func.count()).where(runs.c.phase == Phase.OPEN, runs.c.job == job)
    rows = tx.execute(query.group_by(runs.c.reopened)).all()
    return sum(count for _, count in rows), any(not reopened for reopened, _ in rows)


def blocker(tx: Tx, job: str) -> Run | None:
    """The run that the job's pending runs wait for: one that has started, or else the oldest of them."""
    query = select(runs).where(_BLOCKS, runs.c.job == job)
    return _one(tx, query.order_by(runs.c.state == RunState.PENDING, *_OLDEST_FIRST).limit(1))


def pending(tx: Tx, job: str, limit: int) -> list[Run]:
    query = select(runs).where(runs.c.job == job, runs.c.state == RunState.PENDING)
    return _all(tx, query.order_by(*_OLDEST_FIRST).limit(limit))


def startable(tx: Tx) -> list[tuple[str, str, bool]]:
    """Jobs that are not paused and have pending runs: name, definition, and whether a started run blocks them."""
    waiting = select(runs.c.job).where(runs.c.phase == Phase.OPEN, runs.c.state == RunState.PENDING)
    started = select(runs.c.id).where(_BLOCKS, runs.c.job == jobs.c.name, runs.c.state != RunState.PENDING).exists()
    query = select(jobs.c.name, jobs.c.definition, started).where(jobs.c.name.in_(waiting), ~jobs.c.paused)
    return [(name, definition, bool(blocked)) for name, definition, blocked in tx.execute(query)]


def fanning_out(tx: Tx) -> list[tuple[int, str, bool]]:
    """The runs whose sources are to be read, oldest first: id, job, and whether it is due or backing off."""
    due = or_(runs.c.scan_due_at.is_(None), runs.c.scan_due_at <= tx.now_sql)
    query = select(runs.c.id, runs.c.job, due).join(jobs, jobs.c.name == runs.c.job)
    query = query.where(runs.c.phase == Phase.OPEN, runs.c.state == RunState.FANNING_OUT, ~jobs.c.paused)
    return [(run_id, job, bool(is_due)) for run_id, job, is_due in tx.execute(query.order_by(*_OLDEST_FIRST))]


def drained(tx: Tx) -> list[tuple[int, str]]:
    """Open runs whose fan-out has stopped, and that seem to have no unfinished item: id and job."""

    def any_item(state: ItemState) -> Any:
        # The range keeps the planner on the index by state. From its far end, that skips what vacuum has not cleared.
        found = select(items.c.id).where(items.c.job == runs.c.job, items.c.state == state)
        found = found.where(items.c.run_id.between(runs.c.id, runs.c.id))
        return found.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1).scalar_subquery()

    query = select(runs.c.id, runs.c.job).where(runs.c.phase == Phase.OPEN)
    query = query.where(runs.c.state.not_in([RunState.PENDING, RunState.FANNING_OUT]))
    unfinished = func.coalesce(any_item(ItemState.QUEUED), any_item(ItemState.RUNNING))
    return [(run_id, job) for run_id, job in tx.execute(query.where(unfinished.is_(None)).order_by(*_OLDEST_FIRST))]


def count_items(tx: Tx, job: str, run_id: int) -> Counts:
    """In one statement, so that an item on the move is counted once."""
    c = items.c
    query = select(c.state, func.count()).where(c.job == job, c.state.in_(list(ItemState)), c.run_id == run_id)
    return Counts(**dict(tx.execute(query.group_by(c.state)).all()))


def count_items_up_to(tx: Tx, job: str, run_id: int, cap: Cap) -> Counts:
    c = items.c
    counts = (figure(func.count(), cap, c.job == job, c.state == state, c.run_id == run_id) for state in ItemState)
    found = zip(ItemState, tx.execute(select(*counts)).one(), strict=True)
    return Counts(**{state: read_count(count, cap) for state, count in found})


def _one(tx: Tx, query: Select[Any]) -> Run | None:
    return next(iter(_all(tx, query)), None)


def _all(tx: Tx, query: Select[Any]) -> list[Run]:
    return [_run(row) for row in tx.execute(query)]


def _run(row: Any) -> Run:
    period = Period(row.period, row.period_start, row.period_end, row.scheduled_at).in_zone(load_zone(row.timezone))
    counts = Counts(**json.loads(row.counts)) if row.counts else None
    return from_row(
        Run, row, period=period, counts=counts, kind=Kind(row.kind), state=RunState(row.state), phase=Phase(row.phase)
    )
