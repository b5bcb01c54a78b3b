"""Letting parked items in, as far as `per_group` allows. Claims then need to know nothing about groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import case, exists, false, func, select, true
from sqlalchemy.exc import DBAPIError

from cronfan.model.definition import Definition
from cronfan.model.item_states import PARKED, ItemState
from cronfan.store import inserts, limits, outbox
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.dialects import Dialect
from cronfan.store.inserts import Batch
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import group_checks, group_items, items, jobs, repairs

BATCH = 1000
# Fewer groups are not worth the lock, which many small enqueues would keep from `admit`.
MANY_GROUPS = 100
_LOCK_WAIT_SECONDS = 0.25

_c, _check = group_items.c, group_checks.c
_first_due = select(_check.due_at).where(_check.job == jobs.c.name).order_by(_check.due_at).limit(1).scalar_subquery()
JOBS_WITH_DUE_CHECKS = select(jobs.c.name).where(exists(select(_check.id)), _first_due <= NOW)


def admit(tx: Tx, job: str, definition: Definition) -> int:
    """Look at a batch of groups that have changed, unless someone else is doing so. Returns how many checks it used."""
    if not _lock(tx, job):
        return 0
    # A job whose code has lost the option still drains, one item of a group at a time.
    per_group = definition.per_group or 1
    # A retry works from the newest item to the oldest, so no ordered one is let in until it has ended. Asked in a
    # statement of its own, it could have ended since the line was read.
    conditions = [~exists().where(repairs.c.job == job)] if definition.ordered else []
    if not (checks := tx.execute(_due_checks(tx, job, *conditions)).all()):
        return 0
    ids: list[int] = []
    for group, (first, second, admitted) in {row[1]: row[2:] for row in checks if row[2] is not None}.items():
        if (free := per_group - admitted) > 1 and second is not None:
            ids += tx.execute(_in_line(job, group).limit(tx.dialect.first(free))).scalars()
        elif free > 0:
            ids.append(first)
    _let_in(tx, job, ids)
    tx.delete(group_checks, [row[0] for row in checks])
    return len(checks)


def add_to_many_groups(database: Database, batch: Batch) -> tuple[dict[str, int], dict[str, int]] | None:
    """`inserts.add_or_find` with heads, in a transaction of its own. None if the batch must be stored the usual way."""
    if not (database.own_transactions and has_many_groups(database.dialect, batch)):
        return None
    try:
        # An app's open transaction can hold one of the keys, and this one must not keep the lock for that long.
        with database.write(lock_wait=_LOCK_WAIT_SECONDS) as tx:
            return inserts.add_or_find(tx, with_heads(tx, batch, wait=True))
    except DBAPIError as error:
        if fault_of(error) in (Fault.LOCK_TIMEOUT, Fault.CONFLICT, Fault.MISSING_TABLE):
            return None
        raise


def has_many_groups(dialect: Dialect, batch: Batch) -> bool:
    """Whether these new items gain from `with_heads`."""
    due_now = batch.parked and not (batch.ordered or batch.run_at or batch.delay)
    one_statement = dialect.single_statements and len(batch.rows) <= dialect.rows_per_insert
    return due_now and one_statement and len(set(batch.groups.values())) >= MANY_GROUPS


def with_heads(tx: Tx, batch: Batch, *, wait: bool = False) -> Batch:
    """Let the first new item of each group skip being parked, if the group is empty.

    This holds the job's lock on groups until the commit, so it is for cronfan's own short transactions.
    """
    if not _lock(tx, batch.job, wait=wait):
        return batch
    heads = {batch.groups[key]: key for key, _ in reversed(batch.rows) if key in batch.groups}
    return replace(batch, heads=frozenset(heads.values()))


def _lock(tx: Tx, job: str, *, wait: bool = False) -> bool:
    return limits.lock(tx, f"groups:{job}", wait=wait)


def _due_checks(tx: Tx, job: str, *conditions: Any) -> Any:
    """Each with the first two parked items of its group, and if there are any, the number of admitted ones."""
    first = _in_line(job, _check.item_group).limit(1).scalar_subquery().label("first_parked")
    query = select(_check.id, _check.item_group, _check.due_at, first)
    query = query.where(_check.job == job, _check.due_at <= tx.now_sql, *conditions)
    query = query.order_by(_check.due_at, _check.id).limit(tx.dialect.first(BATCH))
    due = tx.dialect.using(query, group_checks, "cronfan_group_checks_due").subquery().c
    second = _in_line(job, due.item_group).limit(1).offset(1)
    admitted = select(func.count()).where(_c.job == job, _c.item_group == due.item_group, _c.admitted == true())
    figures = (case((due.first_parked.is_not(None), each.scalar_subquery())) for each in (second, admitted))
    return select(due.id, due.item_group, due.first_parked, *figures).order_by(due.due_at, due.id)


def _in_line(job: str, group: Any) -> Any:
    query = select(_c.item_id).where(_c.job == job, _c.item_group == group, _c.admitted == false())
    return query.order_by(_c.due_at, _c.item_id)


def _let_in(tx: Tx, job: str, ids: Sequence[int]) -> None:
    """An item that is not due has a check for its time, and one that was cancelled meanwhile has left a new one."""
    if not ids:
        return
    c = items.c
    query = select(c.id, c.alone, (c.state == ItemState.QUEUED) & (c.due_at == PARKED)).where(
        tx.dialect.is_in(c.id, ids)
    )
    locked = tx.execute(tx.dialect.using(query.order_by(c.id).with_for_update(), items)).all()
    places = select(_c.item_id, _c.due_at <= tx.now_sql).where(tx.dialect.is_in(_c.item_id, ids))
    due = {item_id for item_id, is_due in tx.execute(places) if is_due}
    if lanes := {item_id: outbox.lane_of(alone) for item_id, alone, parked in locked if parked and item_id in due}:
        tx.execute(items.update().where(tx.dialect.is_in(c.id, lanes)).values(due_at=tx.now))
        tx.execute(group_items.update().where(tx.dialect.is_in(_c.item_id, lanes)).values(admitted=True))
        outbox.add(tx, job, [OutboxRow(item_id, tx.now, lanes[item_id]) for item_id in ids if item_id in lanes])
