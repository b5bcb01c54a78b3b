"""Reading runs. `transitions` changes them."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import Select, and_, bindparam, exists, func, or_, select

from cronfan.model.caps import Cap
from cronfan.model.gaps import Gap
from cronfan.model.item_states import InputState, ItemState
from cronfan.model.revisions import LinkKind
from cronfan.model.run_states import Counts, Gate, Lifecycle, Phase, RunState
from cronfan.model.schedules import Period, Timetable, load_zone
from cronfan.model.schedules.spans import Span, bounded, span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import NOW, Tx, from_row
from cronfan.store.items.counting import figure, read_count
from cronfan.store.items.waits import ONLY_WAITS
from cronfan.store.jobs.definitions import MAY_RUN
from cronfan.store.runs.approvals import RUN_WAITS
from cronfan.store.schema.tables import NO_RUN as NO_RUN
from cronfan.store.schema.tables import items, jobs, links, new_inputs, repairs, runs


class Kind(StrEnum):
    """What a run's key is."""

    TIME = "time"
    UNIT = "unit"
    LABEL = "label"

    @classmethod
    def of(cls, timetable: Timetable) -> "Kind":
        return cls.UNIT if timetable.covers else cls.TIME

    def covers(self, period: Period) -> Span:
        """The time that such a run accounts for. An extra or labelled one has none."""
        return Span(due_at(period), due_at(period)) if self is Kind.LABEL else span_of(period)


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
    idle_seconds: float = 0
    refreshing: str | None = None
    gate: Gate | None = None
    stopped: bool = False
    """It has reached `stop_at`, and waits for approval."""

    @property
    def state(self) -> RunState:
        return self.life.state

    @property
    def awaits_repair(self) -> bool:
        return self.state is RunState.FAILED and not self.dismissed_at

    @property
    def covers(self) -> Span:
        return self.kind.covers(self.period)

    @property
    def gap(self) -> Gap:
        """Its period, for a follower to skip."""
        period = bounded(self.period, self.covers)
        return Gap(period, period, 1)

    @property
    def half_repaired(self) -> bool:
        """A repair has reopened it, and it has neither become usable since nor been dismissed."""
        return self.life.reopened and not self.life.usable and not self.dismissed_at


# A run that others queue behind.
_BLOCKS = and_(runs.c.phase == Phase.OPEN, ~runs.c.reopened, ~RUN_WAITS, ~ONLY_WAITS)
SCAN_WAITS = and_(func.coalesce(runs.c.gate, "") == Gate.FULL, runs.c.refreshing.is_(None))
"""The source is not read while the canary runs or waits for approval, unless that is to get fresh payloads."""
_MAY_START = and_(runs.c.state == RunState.PENDING, ~RUN_WAITS)
_OLDEST_FIRST = (runs.c.scheduled_at, runs.c.id)
_PERIODS_AND_TRACES = select(*runs.c["id", "period", "period_start", "period_end", "scheduled_at", "timezone", "trace"])
_PERIOD_AND_TRACE = _PERIODS_AND_TRACES.where(runs.c.id == bindparam("run_id"))
_OF_JOB = runs.c.job == bindparam("job")
_BY_KEY = select(runs).where(_OF_JOB, runs.c.period == bindparam("period"))
_BY_ID = select(runs).where(runs.c.id == bindparam("run_id"))
_LOCKED_BY_KEY, _SHARED = _BY_KEY.with_for_update(), _BY_KEY.with_for_update(read=True)
_LOCKED_BY_ID = _BY_ID.with_for_update()
_OF_JOBS = runs.c.job.in_(bindparam("jobs", expanding=True))
_OPEN_COUNTS = (
    select(runs.c.job, runs.c.reopened, func.count())
    .where(runs.c.phase == Phase.OPEN, _OF_JOBS, ~RUN_WAITS, ~ONLY_WAITS)
    .group_by(runs.c.job, runs.c.reopened)
)


def _first_of_each_job(condition: Any, *order: Any) -> Select[Any]:
    place = func.row_number().over(partition_by=runs.c.job, order_by=[*order, *_OLDEST_FIRST]).label("place")
    ranked = select(runs.c.id, runs.c.state, place).where(condition, _OF_JOBS).subquery().c
    query: Select[Any] = select(ranked.id).where(ranked.place <= bindparam("most"), ranked.state == RunState.PENDING)
    return query.order_by(ranked.place, ranked.id)


_STARTED_FIRST = runs.c.state == RunState.PENDING
_NEXT_IN_LINE = _first_of_each_job(_BLOCKS, _STARTED_FIRST)
_PENDING = _first_of_each_job(_MAY_START)
_COVERS_TIME = _OF_JOB & (runs.c.kind != Kind.LABEL)
_ENDING_IN = (
    select(runs)
    .where(_COVERS_TIME, runs.c.period_end > bindparam("start"), runs.c.period_end <= bindparam("end"))
    .order_by(runs.c.period_end)
)
_FIRST_TO_REACH = select(runs).where(_COVERS_TIME, runs.c.period_end >= bindparam("end")).order_by(runs.c.period_end)
_REVISIONS = select(runs.c.id, runs.c.revision, runs.c.phase).where(runs.c.id.in_(bindparam("ids", expanding=True)))
STARTABLE = select(
    jobs.c.name,
    jobs.c.definition,
    exists().where(_BLOCKS, runs.c.job == jobs.c.name, runs.c.state != RunState.PENDING),
).where(jobs.c.name.in_(select(runs.c.job).where(runs.c.phase == Phase.OPEN, _MAY_START)), MAY_RUN)
FANNING_OUT = (
    select(runs.c.id, runs.c.job, or_(runs.c.scan_due_at.is_(None), runs.c.scan_due_at <= NOW))
    .join(jobs, jobs.c.name == runs.c.job)
    .where(runs.c.phase == Phase.OPEN, runs.c.state == RunState.FANNING_OUT, MAY_RUN, runs.c.parent_run_id.is_(None))
    .where(~SCAN_WAITS)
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
_COUNT = select(func.count()).where(items.c.job == runs.c.job, items.c.run_id == runs.c.id)
_SETTLED_COUNTS = select(
    runs.c.id, *(_COUNT.where(items.c.state == state).scalar_subquery() for state in ItemState)
).where(~_EXPECTS_CHANGES)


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
    if len(ids := set(ids) - {NO_RUN}) > 1:
        rows = tx.execute(_PERIODS_AND_TRACES.where(tx.dialect.is_in(runs.c.id, ids)))
    else:
        # A claim nearly always lies in one run, and this statement is the cheapest.
        rows = [tx.execute(_PERIOD_AND_TRACE, {"run_id": run_id}).one() for run_id in ids]
    return found | {row.id: (_period(row), row.trace) for row in rows}


def newest(tx: Tx, job: str, limit: int, *, before: Run | None = None, states: Collection[RunState] = ()) -> list[Run]:
    query = select(runs).where(runs.c.job == job)
    if before is not None:
        query = query.where(tx.dialect.beyond(_OLDEST_FIRST, (due_at(before.period), before.id), descending=True))
    if states:
        query = query.where(runs.c.state.in_(states))
    return _all(tx, query.order_by(runs.c.scheduled_at.desc(), runs.c.id.desc()).limit(limit))


def in_states(tx: Tx, job: str, states: Collection[RunState]) -> list[Run]:
    return _all(tx, select(runs).where(runs.c.job == job, runs.c.state.in_(states)).order_by(*_OLDEST_FIRST))


def of_periods(tx: Tx, names: Collection[str], keys: Collection[str]) -> list[Run]:
    return _all(tx, select(runs).where(runs.c.job.in_(names), runs.c.period.in_(keys))) if names and keys else []


def ending_in(tx: Tx, job: str, span: Span) -> list[Run]:
    """Oldest first. One that ends at the span's start belongs to the time before."""
    return _all(tx, _ENDING_IN, job=job, start=span.start, end=span.end)


def holding(tx: Tx, job: str, end: datetime) -> Run | None:
    """The job's run in whose period this end of a shorter one lies."""
    run = _one(tx, _FIRST_TO_REACH.limit(1), job=job, end=end)
    return run if run and run.covers.start < end else None


def revisions_if_closed(tx: Tx, ids: Collection[int]) -> dict[int, int]:
    return {row.id: row.revision for row in tx.execute(_REVISIONS, {"ids": list(ids)}) if row.phase == Phase.CLOSED}


def stale_ids(tx: Tx, job: str) -> list[int]:
    return list(tx.execute(select(runs.c.id).where(runs.c.job == job, runs.c.stale_since.is_not(None))).scalars())


def open_counts(tx: Tx, names: Collection[str]) -> dict[str, tuple[int, bool]]:
    """For each job: how many of its runs are open, and whether any of them blocks others."""
    found = dict.fromkeys(names, (0, False))
    for job, reopened, count in tx.execute(_OPEN_COUNTS, {"jobs": list(names)}):
        found[job] = found[job][0] + count, found[job][1] or not reopened
    return found


def blocker(tx: Tx, job: str) -> Run | None:
    """The run that the job's pending runs wait for: one that has started, or else the oldest of them."""
    return _one(tx, select(runs).where(_BLOCKS, _OF_JOB).order_by(_STARTED_FIRST, *_OLDEST_FIRST).limit(1), job=job)


def next_in_line(tx: Tx, names: Collection[str]) -> list[int]:
    """The id of each job's oldest pending run, unless that waits for one which has started."""
    return list(tx.execute(_NEXT_IN_LINE, {"jobs": list(names), "most": 1}).scalars()) if names else []


def pending(tx: Tx, names: Collection[str], limit: int) -> list[int]:
    """The ids of each job's oldest pending runs."""
    return list(tx.execute(_PENDING, {"jobs": list(names), "most": limit}).scalars()) if names else []


def startable(tx: Tx) -> list[tuple[str, str, bool]]:
    """Jobs that are not paused and have pending runs: name, definition, and whether a started run blocks them."""
    return [(name, definition, bool(blocked)) for name, definition, blocked in tx.execute(STARTABLE)]


def fanning_out(tx: Tx) -> list[tuple[int, str, bool]]:
    """The runs whose sources are to be read, oldest first: id, job, and whether it is due or backing off."""
    return [(run_id, job, bool(is_due)) for run_id, job, is_due in tx.timed(FANNING_OUT)]


def drained(tx: Tx) -> list[tuple[int, str]]:
    """Runs in the draining stage that seem to have nothing left to wait for: id and job."""
    return [(run_id, job) for run_id, job in tx.execute(TO_FINISH)]


def settled_counts(tx: Tx, ids: Collection[int]) -> dict[int, Counts]:
    """By id, but for the runs whose items a repair, or the parent's run, may still change."""
    rows = tx.execute(_SETTLED_COUNTS.where(tx.dialect.is_in(runs.c.id, ids))) if ids else ()
    return {run_id: Counts(**dict(zip(ItemState, counts, strict=True))) for run_id, *counts in rows}


def _last_item(state: ItemState) -> Any:
    # From the far end of the index, which skips what vacuum has not cleared.
    found = select(items.c.id).where(items.c.job == runs.c.job, items.c.state == state)
    found = found.where(equals_in_order(items.c.run_id, runs.c.id))
    return found.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1).scalar_subquery()


DRAINED = and_(
    runs.c.phase == Phase.OPEN,
    ~_EXPECTS_CHANGES,
    runs.c.state.not_in([RunState.PENDING, RunState.FANNING_OUT]),
    func.coalesce(_last_item(ItemState.QUEUED), _last_item(ItemState.RUNNING)).is_(None),
)
TO_FINISH = select(runs.c.id, runs.c.job).where(DRAINED).order_by(*_OLDEST_FIRST)
# A worker can queue an item again just as its run is cancelled.
CANCELLED_WITH_QUEUED_ITEMS = select(runs.c.id).where(
    runs.c.phase == Phase.OPEN,
    runs.c.state == RunState.CANCELLED,
    ~_UNDER_REPAIR,
    _last_item(ItemState.QUEUED).is_not(None),
)
_fed = runs.alias("fed").c
_each = links.c.kind != LinkKind.AFTER
_IS_ATTACHED = (
    exists()
    .where(
        _fed.job == links.c.follower,
        _fed.period == runs.c.period,
        (_fed.parent_run_id == runs.c.id) | _fed.phase.in_([Phase.PRUNING, Phase.PRUNED]),
    )
    .correlate(runs, links)
)
_HANGS_ON_ITS_PARENT = (
    exists().where(_parent.c.id == runs.c.parent_run_id, _parent.c.job == links.c.parent).correlate(runs, links)
)
ON_OLD_LINKS = select(runs.c.id).where(
    exists().where(_each),
    runs.c.phase == Phase.OPEN,
    runs.c.started_at.is_not(None),
    exists().where(_each, links.c.parent == runs.c.job, ~_IS_ATTACHED)
    | exists().where(_each, links.c.follower == runs.c.job, ~_HANGS_ON_ITS_PARENT),
)
"""Open runs that do not feed, or are not fed by, the runs that the stored links say."""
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
    gate = row.gate and Gate(row.gate)
    return from_row(Run, row, period=_period(row), counts=counts, kind=Kind(row.kind), life=life, gate=gate)
