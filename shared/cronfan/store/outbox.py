"""The outbox: one row for each item that workers, or the dead-letter queue, have yet to be told of."""

from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Integer, Select, bindparam, case, func, literal_column, select, type_coerce, union_all
from sqlalchemy.types import NullType

from cronfan.model.item_states import PARKED, ItemState, Lane
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.dialects import Dialect
from cronfan.store.jobs import MAY_RUN
from cronfan.store.tables import items, jobs, outbox, runs


class OutboxRow(NamedTuple):
    item_id: int
    due_at: datetime
    lane: Lane


def lane_of(isolated: bool) -> Lane:
    return Lane.ISOLATED if isolated else Lane.WORK


def add(tx: Tx, job: str, rows: Sequence[OutboxRow]) -> None:
    if rows:
        tx.insert(outbox, [{"job": job, **row._asdict()} for row in rows])
        tx.wake(job)


def restore(tx: Tx, job: str, ids: Collection[int]) -> int:
    """Write a row for each of these items that is still queued. One too many is harmless."""
    query = select(items.c.id, items.c.job, items.c.state, items.c.due_at, items.c.alone)
    rows = tx.execute(query.where(tx.dialect.is_in(items.c.id, ids)))
    queued = [row for row in rows if row.job == job and row.state == ItemState.QUEUED and row.due_at != PARKED]
    add(tx, job, [OutboxRow(row.id, row.due_at, lane_of(row.alone)) for row in queued])
    return len(queued)


def head(lane: Lane) -> Any:
    """For a query on jobs: when the job's first row in the lane is due. It costs one index probe per job."""
    rows = select(outbox.c.due_at).where(outbox.c.job == jobs.c.name, outbox.c.lane == lane)
    return rows.order_by(outbox.c.due_at).limit(1).scalar_subquery()


_HAS_DUE_ROWS = {lane: head(lane) <= NOW if lane is Lane.DEAD else MAY_RUN & (head(lane) <= NOW) for lane in Lane}
_JOBS_WITH_DUE_ROWS = {lane: select(jobs.c.name).where(has) for lane, has in _HAS_DUE_ROWS.items()}
# It is only compared with itself, so the driver's value will do.
_RAW_DUE_AT = type_coerce(outbox.c.due_at, NullType()).label("raw_due_at")
_TO_RELAY = select(jobs.c.name, jobs.c.definition, _HAS_DUE_ROWS[Lane.WORK], _HAS_DUE_ROWS[Lane.DEAD])
_TO_RELAY = _TO_RELAY.where(_HAS_DUE_ROWS[Lane.WORK] | _HAS_DUE_ROWS[Lane.DEAD])


def jobs_with_due_rows(tx: Tx, lane: Lane, *, besides: Collection[str] = ()) -> list[str]:
    query = _JOBS_WITH_DUE_ROWS[lane]
    return list(tx.timed(query.where(jobs.c.name.not_in(besides)) if besides else query).scalars())


def jobs_to_relay(tx: Tx) -> Sequence[Any]:
    """Rows of a job's name, its stored definition, whether it has work to hand out, and whether it has dead letters."""
    return list(tx.timed(_TO_RELAY))


def due_query(tx: Tx, job: str, lane: Lane, limit: int) -> Select[Any]:
    return _due_query(tx.dialect, job, lane, tx.now_sql, limit)


def due(tx: Tx, job: str, lane: Lane, limit: int, *, addressed: bool = False) -> Sequence[Any]:
    """The oldest due rows, as (id, item id, due time).

    If `addressed`, the item's key and period follow. The key is None unless the item still waits for a message.
    """
    return list(tx.timed(_due_statement(tx.dialect, addressed), job=job, lane=lane, most=limit).all())


def _due_query(dialect: Dialect, job: Any, lane: Any, now: Any, limit: Any) -> Select[Any]:
    """Always from the front: an id below the last one seen may have committed since."""
    c = outbox.c
    query: Any = select(c.id, c.item_id).where(c.job == job, c.lane == lane, c.due_at <= now)
    hinted: Select[Any] = dialect.using(
        query.order_by(c.due_at, c.id).limit(dialect.first(limit)), outbox, "cronfan_outbox_due"
    )
    return hinted


@cache
def _due_statement(dialect: Dialect, addressed: bool) -> Select[Any]:
    query = _due_query(dialect, bindparam("job"), bindparam("lane"), NOW, bindparam("most", type_=Integer))
    query = query.add_columns(_RAW_DUE_AT)
    if not addressed:
        return query
    # As subqueries they always go by the primary key, whatever the statistics say.
    c, its = items.c, items.c.id == outbox.c.item_id
    key = type_coerce(case(((c.state == ItemState.QUEUED) & ~c.alone, c.key)), c.key.type)
    period = select(runs.c.period).where(runs.c.id == c.run_id).scalar_subquery()
    return query.add_columns(
        select(key).where(its).scalar_subquery().label("key"),
        select(period).select_from(items).where(its).scalar_subquery().label("period"),
    )


def delete(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(outbox, ids)


def delete_unchanged(tx: Tx, rows: Sequence[Any]) -> None:
    """Delete rows that `due` gave in another transaction. After a failover, their ids may belong to new rows."""
    c, seen = outbox.c, {row[0]: row[:3] for row in rows}
    stored = tx.execute(select(c.id, c.item_id, _RAW_DUE_AT).where(tx.dialect.is_in(c.id, seen.keys())))
    delete(tx, [row[0] for row in stored if tuple(row) == seen[row[0]]])


def discard_stale(
    tx: Tx, job: str, after: tuple[datetime, int], until: datetime, limit: int
) -> tuple[datetime, int] | None:
    """Look at the rows past a due time and id, and delete those whose items are not queued.

    Returns where to go on, or None at the end. An item that is queued again gets a new row, so none is lost here.
    """
    c = outbox.c
    state = select(items.c.state).where(items.c.id == c.item_id).scalar_subquery()
    query = select(c.due_at, c.id, state).where(c.job == job, c.lane == Lane.WORK, c.due_at <= until)
    query = query.where(tx.dialect.beyond((c.due_at, c.id), after)).order_by(c.due_at, c.id)
    rows = tx.execute(tx.dialect.using(query.limit(tx.dialect.first(limit)), outbox, "cronfan_outbox_due")).all()
    delete(tx, [row_id for _, row_id, state in rows if state != ItemState.QUEUED])
    return (rows[-1].due_at, rows[-1].id) if len(rows) == limit else None


def discard_lane(tx: Tx, job: str, lane: Lane) -> None:
    while rows := due(tx, job, lane, 1000):
        delete(tx, [row.id for row in rows])


def jobs_with_queued_items(tx: Tx) -> list[str]:
    """But for the paused ones, whose items need no message until they are resumed."""
    queued = select(items.c.id).where(items.c.job == jobs.c.name, items.c.state == ItemState.QUEUED)
    last = queued.order_by(items.c.run_id.desc(), items.c.id.desc()).limit(1).scalar_subquery()
    return list(tx.execute(select(jobs.c.name).where(MAY_RUN, last.is_not(None))).scalars())


def without_rows(tx: Tx, job: str, limit: int) -> set[int]:
    """The job's due items that have no outbox row: their messages are in the broker, or lost."""
    # Only what is due is ever published. Leaving out the rest spares the grouping a backlog for next month.
    # A join could be planned as a nested loop when the statistics are stale. Grouping a union never is.
    both = union_all(
        select(items.c.id, literal_column("0").label("has_row")).where(
            items.c.job == job, items.c.state == ItemState.QUEUED, items.c.due_at <= tx.now_sql
        ),
        select(outbox.c.item_id, literal_column("1")).where(
            outbox.c.job == job, outbox.c.lane.in_([Lane.WORK, Lane.ISOLATED]), outbox.c.due_at <= tx.now_sql
        ),
    ).subquery()
    query = select(both.c.id).group_by(both.c.id).having(func.max(both.c.has_row) == 0)
    return set(tx.execute(query.order_by(both.c.id).limit(limit)).scalars())
