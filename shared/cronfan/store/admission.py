"""Letting parked items in, as far as `per_group` allows. Claims then need to know nothing about groups."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import exists, false, func, select, true

from cronfan.model.definition import Definition
from cronfan.model.item_states import PARKED, ItemState
from cronfan.store import limits, outbox
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import group_checks, group_items, items, jobs, repairs

BATCH = 1000

_c, _check = group_items.c, group_checks.c
_first_due = select(_check.due_at).where(_check.job == jobs.c.name).order_by(_check.due_at).limit(1).scalar_subquery()
JOBS_WITH_DUE_CHECKS = select(jobs.c.name).where(exists(select(_check.id)), _first_due <= NOW)


def admit(tx: Tx, job: str, definition: Definition) -> int:
    """Look at a batch of groups that have changed, unless someone else is doing so. Returns how many checks it used."""
    if not limits.lock(tx, f"groups:{job}"):
        return 0
    # A job whose code has lost the option still drains, one item of a group at a time.
    per_group = definition.per_group or 1
    query = _due_checks(tx, job)
    if definition.ordered:
        # A retry works from the newest item to the oldest, so none is let in until it has ended. Asked in a statement
        # of its own, it could have ended since the line was read.
        query = query.where(~exists().where(repairs.c.job == job))
    if not (checks := tx.execute(query).all()):
        return 0
    ids: list[int] = []
    for group, (admitted, first, second) in {row.item_group: row[2:] for row in checks}.items():
        if (free := per_group - admitted) > 1 and second is not None:
            ids += tx.execute(_in_line(job, group).limit(tx.dialect.first(free))).scalars()
        elif free > 0 and first is not None:
            ids.append(first)
    _let_in(tx, job, ids)
    tx.delete(group_checks, [row.id for row in checks])
    return len(checks)


def _due_checks(tx: Tx, job: str) -> Any:
    """Each with the number of its group's admitted items, and the first two that are parked."""
    admitted = select(func.count()).where(_c.job == job, _c.item_group == _check.item_group, _c.admitted == true())
    parked = _in_line(job, _check.item_group).limit(1)
    figures = (each.scalar_subquery() for each in (admitted, parked, parked.offset(1)))
    query = select(_check.id, _check.item_group, *figures).where(_check.job == job, _check.due_at <= tx.now_sql)
    query = query.order_by(_check.due_at, _check.id).limit(tx.dialect.first(BATCH))
    return tx.dialect.using(query, group_checks, "cronfan_group_checks_due")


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
