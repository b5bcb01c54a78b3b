"""Reading runs. `run_transitions` changes them."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Select, and_, bindparam, exists, func, or_, select

from cronfan.model import planning
from cronfan.model.gaps import Gap, Times, without
from cronfan.model.item_states import InputState, ItemState
from cronfan.model.planning import Cursor
from cronfan.model.run_states import Counts, Lifecycle, Phase, RunState
from cronfan.model.schedules import Period, Timetable, load_zone
from cronfan.model.schedules.timetable import due_at
from cronfan.store.counting import Cap, figure, read_count
from cronfan.store.db.transaction import NOW, Tx, from_row
from cronfan.store.jobs import MAY_RUN
from cronfan.store.tables import NO_RUN as NO_RUN
from cronfan.store.tables import items, jobs, new_inputs, repairs, runs


class Kind(StrEnum):
    """What a run's key is."""

    TIME = "time"
    UNIT = "unit"
    LABEL = "label"


@dataclass(frozen=True)
class Run:
    id: int
    job: str
    period: Period
    kind: Kind
    life: Lifecycle
    counts: Counts | None
    """Set while the run is not open."""
    parent_run_id: int | None
    revision: int
    scan_cursor: str | None
    scan_token: int | None
    scan_due_at: datetime | None
    scan_failures: int
    scan_starts: int
    scan_moved_at: datetime | None
    error: str | None
    traceback: str | None
    trace: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    stale_since: datetime | None
    dismissed_at: datetime | None
    pruned_at: datetime | None

    @property
    def state(self) -> RunState:
        return self.life.state

    @property
    def half_repaired(self) -> bool:
        """A repair has reopened it, and it has neither succeeded since nor been dismissed."""
        return self.life.reopened and not self.life.succeeded and not self.dismissed_at


# A run that others queue behind.
_BLOCKS = and_(runs.c.phase == Phase.OPEN, ~runs.c.reopened)
_OLDEST_FIRST = (runs.c.scheduled_at, runs.c.id)
_PERIOD_AND_TRACE = select(*runs.c["period", "period_start", "period_end", "scheduled_at", "timezone", "trace"]).where(
    runs.c.id == bindparam("run_id")
)
_OF_JOB = runs.c.job == bindparam("job")
_BY_KEY = select(runs).where(_OF_JOB, runs.c.period == bindparam("period"))
_BY_ID = select(runs).where(runs.c.id == bindparam("run_id"))
_LOCKED_BY_KEY, _SHARED = _BY_KEY.with_for_update(), _BY_KEY.with_for_update(read=True)
_LOCKED_BY_ID = _BY_ID.with_for_update()
_SCHEDULED_WITHIN = (
    select(runs)
    .where(
        _OF_JOB,
        runs.c.scheduled_at >= bindparam("first"),
        runs.c.scheduled_at < bindparam("end"),
        runs.c.kind == bindparam("kind"),
    )
    .limit(1)
)
_SCHEDULED_TIMES = select(runs.c.scheduled_at).where(
    _OF_JOB, runs.c.scheduled_at.between(bindparam("first"), bindparam("last"))
)
_TIMES_OF_PERIODS = _SCHEDULED_TIMES.where(runs.c.kind != Kind.LABEL)
_TIME_OF_KEY = _SCHEDULED_TIMES.where(runs.c.period == bindparam("period"))
_OPEN_COUNTS = (
    select(runs.c.reopened, func.count()).where(runs.c.phase == Phase.OPEN, _OF_JOB).group_by(runs.c.reopened)
)
_BLOCKER = select(runs).where(_BLOCKS, _OF_JOB).order_by(runs.c.state == RunState.PENDING, *_OLDEST_FIRST).limit(1)
STARTABLE = select(
    jobs.c.name,
    jobs.c.definition,
    exists().where(_BLOCKS, runs.c.job == jobs.c.name, runs.c.state != RunState.PENDING),
).where(
    jobs.c.name.in_(select(runs.c.job).where(runs.c.phase == Phase.OPEN, runs.c.state == RunState.PENDING)), MAY_RUN
)
FANNING_OUT = (
    select(runs.c.id, runs.c.job, or_(runs.c.scan_due_at.is_(None), runs.c.scan_due_at <= NOW))
    .join(jobs, jobs.c.name == runs.c.job)
    .where(runs.c.phase == Phase.OPEN, runs.c.state == RunState.FANNING_OUT, MAY_RUN, runs.c.parent_run_id.is_(None))
    .order_by(*_OLDEST_FIRST)
)
_COUNTS = (
    select(items.c.state, func.count())
    .where(items.c.job == bindparam("job"), items.c.state.in_(list(ItemState)), items.c.run_id == bindparam("run_id"))
    .group_by(items.c.state)
)
_parent = runs.alias("parent")
_PARENT_IS_OPEN = exists().where(_parent.c.id == runs.c.parent_run_id, _parent.c.phase == Phase.OPEN)
_UNDER_REPAIR = exists().where(
    repairs.c.job == runs.c.job, func.coalesce(repairs.c.run_id, runs.c.id) == runs.c.id, ~repairs.c.deferred
)
_EXPECTS_CHANGES = or_(
    _UNDER_REPAIR,
    _PARENT_IS_OPEN,
    exists().where(new_inputs.c.state == InputState.PENDING, new_inputs.c.run_id == runs.c.id),
)
_WHETHER_IT_EXPECTS_CHANGES = select(_EXPECTS_CHANGES).select_from(runs).where(runs.c.id == bindparam("run_id"))


def find_scheduled(tx: Tx, job: str, timetable: Timetable, period: Period) -> Run | None:
    """The period's run, also if it was made under another key, before `covers` was added, changed or removed."""
    if found := find(tx, job, period.key):
        return found
    first, end = timetable.due_between(due_at(period))
    other_kind = Kind.TIME if timetable.covers else Kind.UNIT
    return _one(tx, _SCHEDULED_WITHIN, job=job, first=first, end=end, kind=other_kind)


def find(tx: Tx, job: str, key: str, *, lock: bool = False) -> Run | None:
    return _one(tx, _LOCKED_BY_KEY if lock else _BY_KEY, job=job, period=key)


def find_shared(tx: Tx, job: str, key: str) -> Run | None:
    """The run, which nobody can cancel, resume or finish until this transaction ends."""
    return _one(tx, _SHARED, job=job, period=key)


def get(tx: Tx, run_id: int, *, lock: bool = False) -> Run:
    return _run(tx.execute(_LOCKED_BY_ID if lock else _BY_ID, {"run_id": run_id}).one())


def by_id(tx: Tx, ids: Collection[int], *, lock: bool = False) -> dict[int, Run]:
    """`NO_RUN` is passed over."""
    if not (ids := [run_id for run_id in ids if run_id]):
        return {}
    if len(ids) == 1:
        return {run.id: run for run in _all(tx, _LOCKED_BY_ID if lock else _BY_ID, run_id=ids[0])}
    query = tx.dialect.using(select(runs).where(runs.c.id.in_(ids)).order_by(runs.c.id), runs)
    return {run.id: run for run in _all(tx, query.with_for_update() if lock else query)}


def periods_and_traces(tx: Tx, ids: Collection[int]) -> dict[int, tuple[Period | None, str | None]]:
    """What a worker needs of the runs of its claim. `NO_RUN` has neither."""
    found: dict[int, tuple[Period | None, str | None]] = {NO_RUN: (None, None)}
    # One by one, since a claim nearly always lies in one run, and this statement is the cheapest.
    for run_id in set(ids) - {NO_RUN}:
        row = tx.execute(_PERIOD_AND_TRACE, {"run_id": run_id}).one()
        found[run_id] = _period(row), row.trace
    return found


def times_within(tx: Tx, job: str, gap: Gap) -> list[Times]:
    """The scheduled times of the job's runs for periods of the gap."""
    parameters = {"job": job, "first": gap.times[0], "last": gap.times[1], "period": gap.first.key}
    return [(at, at) for at in tx.execute(_TIMES_OF_PERIODS if gap.timetable else _TIME_OF_KEY, parameters).scalars()]


def owed(tx: Tx, job: str, cursor: Cursor, timetable: Timetable | None) -> list[Gap]:
    """The due periods that the planner has not reached, but for those that were run by hand."""
    due = planning.owed_gaps(cursor, timetable, tx.now)
    return [part for gap in due for part in without(gap, times_within(tx, job, gap))]


def state_of(run_id: Any) -> Any:
    """For a query on items: the state of the item's run."""
    return select(runs.c.state).where(runs.c.id == run_id).scalar_subquery()


def newest(tx: Tx, job: str, limit: int, *, before: Run | None = None, states: Collection[RunState] = ()) -> list[Run]:
    query = select(runs).where(runs.c.job == job)
    if before is not None:
        query = query.where(tx.dialect.beyond(_OLDEST_FIRST, (due_at(before.period), before.id), descending=True))
    if states:
        query = query.where(runs.c.state.in_(states))
    return _all(tx, query.order_by(runs.c.scheduled_at.desc(), runs.c.id.desc()).limit(limit))


def in_states(tx: Tx, job: str, states: Collection[RunState]) -> list[Run]:
    return _all(tx, select(runs).where(runs.c.job == job, runs.c.state.in_(states)).order_by(*_OLDEST_FIRST))


def stale_ids(tx: Tx, job: str) -> list[int]:
    return list(tx.execute(select(runs.c.id).where(runs.c.job == job, runs.c.stale_since.is_not(None))).scalars())


def open_counts(tx: Tx, job: str) -> tuple[int, bool]:
    """How many of the job's runs are open, and whether any of them blocks others."""
    rows = tx.execute(_OPEN_COUNTS, {"job": job}).all()
    return sum(count for _, count in rows), any(not reopened for reopened, _ in rows)


def blocker(tx: Tx, job: str) -> Run | None:
    """The run that the job's pending runs wait for: one that has started, or else the oldest of them."""
    return _one(tx, _BLOCKER, job=job)


def pending(tx: Tx, job: str, limit: int) -> list[Run]:
    query = select(runs).where(runs.c.job == job, runs.c.state == RunState.PENDING)
    return _all(tx, query.order_by(*_OLDEST_FIRST).limit(limit))


def startable(tx: Tx) -> list[tuple[str, str, bool]]:
    """Jobs that are not paused and have pending runs: name, definition, and whether a started run blocks them."""
    return [(name, definition, bool(blocked)) for name, definition, blocked in tx.execute(STARTABLE)]


def fanning_out(tx: Tx) -> list[tuple[int, str, bool]]:
    """The runs whose sources are to be read, oldest first: id, job, and whether it is due or backing off."""
    return [(run_id, job, bool(is_due)) for run_id, job, is_due in tx.timed(FANNING_OUT)]


def drained(tx: Tx) -> list[tuple[int, str]]:
    """Runs in the draining stage that seem to have nothing left to wait for: id and job."""
    return [(run_id, job) for run_id, job in tx.execute(TO_FINISH)]


def expects_changes(tx: Tx, run_id: int) -> bool:
    """Whether a repair, or the parent's run, may still change the run's items."""
    return bool(tx.execute(_WHETHER_IT_EXPECTS_CHANGES, {"run_id": run_id}).scalar())


def _last_item(state: ItemState) -> Any:
    # The range keeps the planner on the index by state. From its far end, that skips what vacuum has not cleared.
    found = select(items.c.id).where(items.c.job == runs.c.job, items.c.state == state)
    found = found.where(items.c.run_id.between(runs.c.id, runs.c.id))
    return found.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1).scalar_subquery()


DRAINED = and_(
    runs.c.phase == Phase.OPEN,
    ~_EXPECTS_CHANGES,
    runs.c.state.not_in([RunState.PENDING, RunState.FANNING_OUT]),
    func.coalesce(_last_item(ItemState.QUEUED), _last_item(ItemState.RUNNING)).is_(None),
)
TO_FINISH = select(runs.c.id, runs.c.job).where(DRAINED).order_by(*_OLDEST_FIRST)
# A worker can queue an item again just as its run is cancelled, and a command of format 1 stores no repair.
CANCELLED_WITH_QUEUED_ITEMS = select(runs.c.id).where(
    runs.c.phase == Phase.OPEN,
    runs.c.state == RunState.CANCELLED,
    ~_UNDER_REPAIR,
    _last_item(ItemState.QUEUED).is_not(None),
)
FED_TO_THE_END = select(runs.c.id).where(
    runs.c.phase == Phase.OPEN,
    runs.c.state == RunState.FANNING_OUT,
    runs.c.parent_run_id.is_not(None),
    ~_PARENT_IS_OPEN,
)


def count_items(tx: Tx, job: str, run_id: int) -> Counts:
    """In one statement, so that an item on the move is counted once."""
    return Counts(**dict(tx.execute(_COUNTS, {"job": job, "run_id": run_id}).all()))


def count_items_up_to(tx: Tx, job: str, run_id: int, cap: Cap) -> Counts:
    c = items.c
    counts = (figure(func.count(), cap, c.job == job, c.state == state, c.run_id == run_id) for state in ItemState)
    found = zip(ItemState, tx.execute(select(*counts)).one(), strict=True)
    return Counts(**{state: read_count(count, cap) for state, count in found})


def _one(tx: Tx, query: Select[Any], **parameters: Any) -> Run | None:
    return next(iter(_all(tx, query, **parameters)), None)


def _all(tx: Tx, query: Select[Any], **parameters: Any) -> list[Run]:
    return [_run(row) for row in tx.execute(query, parameters)]


def _period(row: Any) -> Period:
    return Period(row.period, row.period_start, row.period_end, row.scheduled_at).in_zone(load_zone(row.timezone))


def _run(row: Any) -> Run:
    counts = Counts(**json.loads(row.counts)) if row.counts else None
    started = row.started_at is not None
    life = from_row(Lifecycle, row, state=RunState(row.state), phase=Phase(row.phase), started=started)
    return from_row(Run, row, period=_period(row), counts=counts, kind=Kind(row.kind), life=life)
