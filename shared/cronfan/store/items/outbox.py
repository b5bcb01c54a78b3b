"""The outbox: the items that workers, or the dead-letter queue, have yet to be told of.

A row stands for one item, or is a *page* of items with consecutive ids, which the relay sends and deletes as a whole.
"""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Integer, Select, bindparam, func, literal_column, select, type_coerce, union_all
from sqlalchemy.types import NullType

from cronfan.model.caps import Cap
from cronfan.model.item_states import PARKED, ItemState, Lane
from cronfan.model.run_states import Phase, RunState
from cronfan.store.db.hints import equals_in_order
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.dialects import Dialect
from cronfan.store.items.counting import item_beyond
from cronfan.store.jobs.definitions import MAY_RUN
from cronfan.store.schema.tables import NO_RUN, budgets, items, jobs, outbox, runs

_MOST_LEFT_OUT = 100
# This many pages hold more items than anyone asks for.
_FRONT_ROWS = 100

NOT_STOPPED = items.c.run_id.not_in(select(runs.c.id).where(runs.c.phase == Phase.OPEN, runs.c.stopped))
"""For a query on items. Those of a run that has reached `stop_at` need no row or message until it is approved."""
# After approval the rows are made a page at a time, so one that is missing meanwhile is not lost.
_NEEDS_ROW = NOT_STOPPED & items.c.run_id.not_in(select(budgets.c.run_id).where(budgets.c.resend_after >= 0))


class OutboxRow(NamedTuple):
    item_id: int
    due_at: datetime
    lane: Lane


def lane_of(isolated: bool) -> Lane:
    return Lane.ISOLATED if isolated else Lane.WORK


def add(tx: Tx, job: str, rows: Sequence[OutboxRow]) -> None:
    add_for_jobs(tx, [(job, row) for row in rows])


def add_for_jobs(tx: Tx, rows: Sequence[tuple[str, OutboxRow]]) -> None:
    if rows:
        tx.insert(outbox, [{"job": job, **row._asdict()} for job, row in rows])
        tx.wake(*dict.fromkeys(job for job, _ in rows))


def restore(tx: Tx, job: str, ids: Collection[int]) -> int:
    """Write a row for each of these items that is still queued. One too many is harmless."""
    query = select(items.c.id, items.c.job, items.c.state, items.c.due_at, items.c.alone)
    rows = tx.execute(query.where(tx.dialect.is_in(items.c.id, ids)))
    queued = [row for row in rows if row.job == job and row.state == ItemState.QUEUED and row.due_at != PARKED]
    add(tx, job, [OutboxRow(row.id, row.due_at, lane_of(row.alone)) for row in queued])
    return len(queued)


def head(lane: Lane, *conditions: Any) -> Any:
    """For a query on jobs: when the job's first row in the lane is due. It costs one index probe per job."""
    rows = select(outbox.c.due_at).where(outbox.c.job == jobs.c.name, outbox.c.lane == lane, *conditions)
    return rows.order_by(outbox.c.due_at).limit(1).scalar_subquery()


def _has_due_rows(lane: Lane) -> Any:
    """The index tells, so no row that is due later is read."""
    has_rows = head(lane, outbox.c.due_at <= NOW).is_not(None)
    return has_rows if lane is Lane.DEAD else MAY_RUN & has_rows


_HAS_DUE_ROWS = {lane: _has_due_rows(lane) for lane in Lane}
JOBS_WITH_DUE_ROWS = {lane: select(jobs.c.name).where(has) for lane, has in _HAS_DUE_ROWS.items()}
# It is only compared with itself, so the driver's value will do.
_RAW_DUE_AT = type_coerce(outbox.c.due_at, NullType()).label("raw_due_at")
TO_RELAY = select(jobs.c.name, jobs.c.definition, _HAS_DUE_ROWS[Lane.WORK], _HAS_DUE_ROWS[Lane.DEAD])
TO_RELAY = TO_RELAY.where(_HAS_DUE_ROWS[Lane.WORK] | _HAS_DUE_ROWS[Lane.DEAD])


def jobs_with_due_rows(tx: Tx, lane: Lane, *, besides: Collection[str] = ()) -> list[str]:
    query = JOBS_WITH_DUE_ROWS[lane]
    # A job with a backlog costs the most, since its deleted rows lie in front. Many names would cost more.
    if 0 < len(besides) <= _MOST_LEFT_OUT:
        query = query.where(jobs.c.name.not_in(besides))
    return list(tx.timed(query).scalars())


def jobs_to_relay(tx: Tx) -> Sequence[Any]:
    """Rows of a job's name, its stored definition, whether it has work to hand out, and whether it has dead letters."""
    return list(tx.timed(TO_RELAY))


def due_query(tx: Tx, job: str, lane: Lane, limit: int) -> Select[Any]:
    return _due_query(tx.dialect, job, lane, tx.now_sql, limit)


def due(tx: Tx, job: str, lane: Lane, most: int) -> Sequence[Any]:
    """The oldest due rows, as (id, item id, more, due time), until they stand for that many items."""
    statement = _due_statement(tx.dialect)
    rows = tx.timed(statement, job=job, lane=lane, most=min(most, _FRONT_ROWS)).all()
    if len(rows) == _FRONT_ROWS and count_items(rows) < most:
        rows = tx.timed(statement, job=job, lane=lane, most=most).all()
    return _up_to(most, rows)


def count_items(rows: Sequence[Any]) -> int:
    return sum([1 + row.more for row in rows])


def item_ids(rows: Sequence[Any]) -> list[int]:
    return [item_id for _, first, more, *_ in rows for item_id in range(first, first + more + 1)]


def addresses(tx: Tx, ids: Collection[int]) -> dict[int, tuple[str | None, str]]:
    """The period and the key of each of these items that still waits for a message."""
    c = items.c
    period = select(runs.c.period).where(runs.c.id == c.run_id).scalar_subquery()
    rows = tx.execute(select(c.id, period, c.key, c.state, c.alone).where(tx.dialect.is_in(c.id, ids)))
    return {row[0]: row[1:3] for row in rows if row.state == ItemState.QUEUED and not row.alone}


def take(tx: Tx, job: str, rows: Sequence[Any]) -> None:
    """For a claim from the table, which takes only the first item of a page. The others get rows of their own."""
    delete(tx, [row.id for row in rows])
    pages = [row for row in rows if row.more]
    add(tx, job, [OutboxRow(item_id, page.due_at, Lane.WORK) for page in pages for item_id in item_ids([page])[1:]])


def _up_to(most: int, rows: Sequence[Any]) -> Sequence[Any]:
    for place, row in enumerate(rows):
        if (most := most - 1 - row[2]) <= 0:
            return rows[: place + 1]
    return rows


def _each_item(tx: Tx) -> Any:
    return tx.dialect.series(outbox.c.item_id, outbox.c.more)


def _due_query(dialect: Dialect, job: Any, lane: Any, now: Any, limit: Any) -> Select[Any]:
    """Always from the front: an id below the last one seen may have committed since."""
    c = outbox.c
    query: Any = select(c.id, c.item_id, c.more).where(c.job == job, c.lane == lane, c.due_at <= now)
    hinted: Select[Any] = dialect.using(
        query.order_by(c.due_at, c.id).limit(dialect.first(limit)), outbox, "cronfan_outbox_due"
    )
    return hinted


@cache
def _due_statement(dialect: Dialect) -> Select[Any]:
    query = _due_query(dialect, bindparam("job"), bindparam("lane"), NOW, bindparam("most", type_=Integer))
    return query.add_columns(_RAW_DUE_AT)


def delete(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(outbox, ids)


def delete_unchanged(tx: Tx, rows: Sequence[Any]) -> None:
    """Delete rows that `due` gave in another transaction. After a failover, their ids may belong to new rows."""
    c, seen = outbox.c, {row[0]: tuple(row) for row in rows}
    stored = tx.execute(select(c.id, c.item_id, c.more, _RAW_DUE_AT).where(tx.dialect.is_in(c.id, seen.keys())))
    delete(tx, [row[0] for row in stored if tuple(row) == seen[row[0]]])


def discard_stale(
    tx: Tx, job: str, after: tuple[datetime, int], until: datetime, limit: int
) -> tuple[datetime, int] | None:
    """Look at the rows past a due time and id, and delete those whose items are not queued.

    Returns where to go on, or None at the end. An item that is queued again gets a new row, so none is lost here.
    """
    c = outbox.c
    query = select(c.id, c.item_id, c.more, c.due_at).where(c.job == job, c.lane == Lane.WORK, c.due_at <= until)
    query = query.where(tx.dialect.beyond((c.due_at, c.id), after)).order_by(c.due_at, c.id)
    rows = tx.execute(tx.dialect.using(query.limit(tx.dialect.first(limit)), outbox, "cronfan_outbox_due")).all()
    ids = item_ids(rows := _up_to(limit, rows))
    states = tx.execute(select(items.c.id, items.c.state).where(tx.dialect.is_in(items.c.id, ids)))
    queued = {item_id for item_id, state in states if state == ItemState.QUEUED}
    delete(tx, [row.id for row in rows if queued.isdisjoint(item_ids([row]))])
    return (rows[-1].due_at, rows[-1].id) if len(ids) >= limit else None


def discard_lane(tx: Tx, job: str, lane: Lane) -> None:
    while rows := due(tx, job, lane, 1000):
        delete(tx, [row.id for row in rows])


def jobs_with_queued_items(tx: Tx, *, besides: Collection[str] = ()) -> list[str]:
    """But for the paused ones, whose items need no message until they are resumed."""
    queued = select(items.c.id).where(items.c.job == jobs.c.name, items.c.state == ItemState.QUEUED)
    last = queued.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1).scalar_subquery()
    return list(
        tx.execute(select(jobs.c.name).where(MAY_RUN, jobs.c.name.not_in(besides), last.is_not(None))).scalars()
    )


def has_more_queued_than(tx: Tx, job: str, most: int) -> bool:
    beyond = item_beyond(Cap(most), items.c.job == job, items.c.state == ItemState.QUEUED)
    return tx.execute(select(beyond)).scalar() is not None


def overtaken(tx: Tx, job: str, since: datetime, limit: int) -> tuple[datetime | None, set[int]]:
    """The relay publishes by due time and id. This takes the last in that order to be claimed since a time.

    Returns when it was due, and the items before it that are still queued and have no row.
    """
    c = items.c
    claimed = select(c.due_at, c.id).where(c.job == job, ~c.alone, c.started_at >= since)
    places = list(tx.execute(claimed.where(c.state == ItemState.RUNNING)))
    open_runs = select(runs.c.id).where(runs.c.phase == Phase.OPEN, runs.c.job == job, runs.c.state != RunState.PENDING)
    newest = select(c.id).where(c.job == job, c.state == ItemState.DONE).order_by(c.run_id.desc(), c.id.desc()).limit(1)
    ids = [tx.execute(newest.where(equals_in_order(c.run_id, NO_RUN))).scalar()]
    of_run = newest.where(equals_in_order(c.run_id, runs.c.id)).scalar_subquery()
    ids += tx.execute(open_runs.with_only_columns(of_run).select_from(runs)).scalars()
    places += tx.execute(claimed.where(tx.dialect.is_in(c.id, list(filter(None, ids)))))
    if not places:
        return None, set()
    due_at, item_id = max(map(tuple, places))
    before = (c.due_at < due_at) | ((c.due_at == due_at) & (c.id < item_id))
    query = select(c.id).where(c.job == job, c.state == ItemState.QUEUED, ~c.alone, before, _NEEDS_ROW)
    if due(tx, job, Lane.WORK, 1):
        # A backlog waits for the relay. The index can leave that out by its ids, without reading its rows.
        query = query.where(c.id < max(place.id for place in places))
    found = set(tx.execute(query.order_by(c.run_id, c.id).limit(limit)).scalars())
    unsent = select(_each_item(tx)).where(outbox.c.job == job, outbox.c.lane == Lane.WORK, outbox.c.due_at <= due_at)
    return due_at, found and found.difference(tx.execute(unsent).scalars())


def without_rows(tx: Tx, job: str, limit: int) -> set[int]:
    """The job's due items that have no outbox row: their messages are in the broker, or lost."""
    # Only what is due is ever published. Leaving out the rest spares the grouping a backlog for next month.
    # A join could be planned as a nested loop when the statistics are stale. Grouping a union never is.
    both = union_all(
        select(items.c.id, literal_column("0").label("has_row")).where(
            items.c.job == job, items.c.state == ItemState.QUEUED, items.c.due_at <= tx.now_sql, _NEEDS_ROW
        ),
        select(_each_item(tx), literal_column("1")).where(
            outbox.c.job == job, outbox.c.lane.in_([Lane.WORK, Lane.ISOLATED]), outbox.c.due_at <= tx.now_sql
        ),
    ).subquery()
    query = select(both.c.id).group_by(both.c.id).having(func.max(both.c.has_row) == 0)
    return set(tx.execute(query.order_by(both.c.id).limit(limit)).scalars())
