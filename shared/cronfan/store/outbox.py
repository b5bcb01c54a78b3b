"""The outbox: one row for each item that workers, or the dead-letter queue, have yet to be told of."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Select, func, literal_column, select, union_all

from cronfan.model.item_states import PARKED, ItemState, Lane
from cronfan.store.db.transaction import Tx
from cronfan.store.jobs import MAY_RUN
from cronfan.store.tables import items, jobs, outbox, runs


class OutboxRow(NamedTuple):
    item_id: int
    due_at: datetime
    lane: Lane


class Address(NamedTuple):
    """What a message says about its item."""

    key: str
    period: str | None


def lane_of(isolated: bool) -> Lane:
    return Lane.ISOLATED if isolated else Lane.WORK


def add(tx: Tx, job: str, rows: Sequence[OutboxRow]) -> None:
    if rows:
        tx.execute(outbox.insert(), [{"job": job, **row._asdict()} for row in rows])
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


def jobs_with_due_rows(tx: Tx, lane: Lane, *, besides: Collection[str] = ()) -> list[str]:
    query = select(jobs.c.name).where(jobs.c.name.not_in(besides), head(lane) <= tx.now_sql)
    return list(tx.execute(query if lane is Lane.DEAD else query.where(MAY_RUN)).scalars())


def definitions_with_due_rows(tx: Tx) -> dict[str, str]:
    """As they are stored, by job, for those that have work to hand out."""
    query = select(jobs.c.name, jobs.c.definition).where(MAY_RUN, head(Lane.WORK) <= tx.now_sql)
    return dict(tx.execute(query).all())


def due_query(tx: Tx, job: str, lane: Lane, limit: int) -> Select[Any]:
    """Always from the front: an id below the last one seen may have committed since."""
    c = outbox.c
    query: Any = select(c.id, c.item_id).where(c.job == job, c.lane == lane, c.due_at <= tx.now_sql)
    hinted: Select[Any] = tx.dialect.using(
        query.order_by(c.due_at, c.id).limit(tx.dialect.first(limit)), outbox, "cronfan_outbox_due"
    )
    return hinted


def due(tx: Tx, job: str, lane: Lane, limit: int) -> Sequence[Any]:
    """The oldest due rows, as (id, item id, due time)."""
    return list(tx.execute(due_query(tx, job, lane, limit).add_columns(outbox.c.due_at)).all())


def addresses(tx: Tx, ids: Collection[int]) -> dict[int, Address]:
    """Of those items that still wait for a message."""
    c = items.c
    rows = tx.execute(select(c.id, c.key, c.run_id, c.state, c.alone).where(tx.dialect.is_in(c.id, ids))).all()
    periods: dict[int, str] = {}
    if run_ids := {row[2] for row in rows if row[2]}:
        periods = dict(tx.execute(select(runs.c.id, runs.c.period).where(runs.c.id.in_(run_ids))).all())
    return {
        item_id: Address(key, periods.get(run_id))
        for item_id, key, run_id, state, alone in rows
        if state == "queued" and not alone
    }


def delete(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(outbox, ids)


def delete_unchanged(tx: Tx, rows: Sequence[Any]) -> None:
    """Delete rows that `due` gave in another transaction. After a failover, their ids may belong to new rows."""
    c, seen = outbox.c, {row[0]: tuple(row) for row in rows}
    stored = tx.execute(select(c.id, c.item_id, c.due_at).where(tx.dialect.is_in(c.id, seen.keys())))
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
