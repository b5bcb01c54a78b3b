"""What repairs do to items. The caller locks the items first, and chooses among them by what it then sees."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, func, select

from cronfan.model import causes
from cronfan.model.item_states import ERASED, PARKED, ItemState, Lane
from cronfan.store.db.hints import unindexed
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import groups
from cronfan.store.items import gathers, inserts, misfits, outbox, snoozes, waits
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.jobs import definitions
from cronfan.store.schema.tables import items

NEVER_DONE = ":never done"
"""Stands among the followers that an item is to redo, if none of its earlier generations was done."""


class Locked(NamedTuple):
    id: int
    run_id: int
    key: str
    state: str
    due_at: datetime
    first_attempt_at: datetime | None
    finished_at: datetime | None
    cancelling: bool
    no_input: bool
    redo_followers: str | None
    erased: bool


def lock(tx: Tx, ids: Collection[int]) -> list[Locked]:
    query = (
        select(*items.c[Locked._fields[:-1]], items.c.payload == ERASED)
        .where(tx.dialect.is_in(items.c.id, ids))
        .order_by(items.c.id)
    )
    return [Locked._make(row) for row in tx.execute(tx.dialect.using(query.with_for_update(), items))] if ids else []


def revive(tx: Tx, job: str, ids: Collection[int], due_at: datetime | None = None, **more: Any) -> None:
    """Queue the items again, with a fresh set of attempts."""
    if not ids:
        return
    due_at = due_at or tx.now
    fresh = {"attempts": 0, "interruptions": 0, "alone": False, "cancelling": False, "no_input": False}
    _set(tx, ids, state=ItemState.QUEUED, due_at=due_at, finished_at=None, noted_recoveries=None, **fresh, **more)
    snoozes.forget(tx, ids)
    waits.forget(tx, ids)
    gathers.note_change(tx, ids)
    parked = groups.park_revived(tx, job, ids, due_at)
    outbox.add(tx, job, [OutboxRow(item_id, due_at, Lane.WORK) for item_id in ids if item_id not in parked])


def unpark(tx: Tx, job: str, ids: Sequence[int]) -> None:
    """An item that is not due has a check for its time, and one that was cancelled meanwhile has left a new one."""
    if not ids:
        return
    c = items.c
    query = select(c.id, c.alone, (c.state == ItemState.QUEUED) & (c.due_at == PARKED))
    query = query.where(tx.dialect.is_in(c.id, ids)).order_by(c.id).with_for_update()
    locked = tx.execute(tx.dialect.using(query, items)).all()
    lanes = {item_id: outbox.lane_of(alone) for item_id, alone, parked in locked if parked}
    due = groups.admit_due(tx, lanes)
    _set(tx, due, due_at=tx.now)
    outbox.add(tx, job, [OutboxRow(item_id, tx.now, lanes[item_id]) for item_id in ids if item_id in due])


def move_to_groups(tx: Tx, job: str, wanted: Mapping[int, str | None]) -> None:
    """An item for which no group is named keeps its own."""
    if (moved := groups.rename(tx, wanted)) and definitions.definition_or_default(tx, job).per_group is not None:
        misfits.release(tx, moved)
        groups.line_up(tx, job, moved)


def start_generation(
    tx: Tx, job: str, ids: Collection[int], followers: Collection[str], due_at: datetime | None = None
) -> None:
    """Queue the items as new work, under a new idempotency key."""
    forgotten = {"first_attempt_at": None, "result": None, "last_error": None, "cause": None}
    c = items.c
    first_to_count = (c.generation == 0) | c.redo_followers.contains(NEVER_DONE)
    query = select(c.id).where(tx.dialect.is_in(c.id, ids), unindexed(c.state) != ItemState.DONE, first_to_count)
    never_done = tx.execute(query).scalars().all() if ids else []
    revive(tx, job, ids, due_at, generation=c.generation + 1, redo_followers=json.dumps(sorted(followers)), **forgotten)
    name_followers(tx, never_done, {*followers, NEVER_DONE})


def mark_again(tx: Tx, ids: Collection[int]) -> None:
    """From their next fresh start on, the items' idempotency keys also hold their ids."""
    fresh = case((items.c.first_attempt_at.is_(None), items.c.generation), else_=items.c.generation + 1)
    _set(tx, ids, again_from=func.coalesce(items.c.again_from, fresh))


def set_periods(tx: Tx, periods: Mapping[int, str]) -> None:
    """For items of run-time schedules, and their followers."""
    by_period = defaultdict(list)
    for item_id, period in periods.items():
        by_period[period].append(item_id)
    for period, ids in by_period.items():
        _set(tx, ids, own_period=period)


def name_followers(tx: Tx, ids: Collection[int], followers: Collection[str]) -> None:
    _set(tx, ids, redo_followers=json.dumps(sorted(followers)))


def set_payloads(tx: Tx, payloads: Mapping[int, tuple[str, int | None]]) -> None:
    """Each with the fingerprint of the revision under which it was made."""
    if rows := [{"item_id": item_id, "payload": each[0], "revision": each[1]} for item_id, each in payloads.items()]:
        tx.execute(items.update().where(items.c.id == bindparam("item_id")).values(no_input=False), rows)
        misfits.release(tx, payloads)


def cancel(tx: Tx, ids: Collection[int], **more: Any) -> None:
    _set(tx, ids, state=ItemState.CANCELLED, finished_at=tx.now, **more)
    gathers.note_change(tx, ids)
    groups.leave(tx, ids)
    misfits.discard(tx, ids)


def cancel_when_ended(tx: Tx, ids: Collection[int], *, stop: bool) -> None:
    """The running items never retry. With `stop`, their handlers are told to end, and cannot complete them."""
    _set(tx, ids, cancelling=True, **({"stopping": True} if stop else {}))


def take_back_cancel(tx: Tx, ids: Collection[int]) -> None:
    """An order to stop stands, since the handler may have left its work half done. Its item then runs again."""
    _set(tx, ids, cancelling=False)


def end_without_input(tx: Tx, ids: Collection[int], state: ItemState, error: str) -> None:
    _set(tx, ids, state=state, finished_at=tx.now, no_input=True, last_error=error, cause=causes.cause(error, None))
    groups.leave(tx, ids)
    misfits.discard(tx, ids)


def add_cancelled(tx: Tx, batch: inserts.Batch) -> dict[str, int]:
    """Store new items as cancelled, and return their ids by key. The caller has locked their parents' items."""
    job, run_id = batch.job, batch.run_id
    known = inserts.find(tx, job, run_id, [key for key, _ in batch.rows])
    rows = [(key, payload) for key, payload in batch.rows if key not in known]
    if new := [{"key": key, "payload": payload, "item_group": batch.groups.get(key)} for key, payload in rows]:
        times = dict.fromkeys(("created_at", "due_at", "finished_at"), tx.now)
        tx.execute(
            items.insert().values(job=job, run_id=run_id, state=ItemState.CANCELLED, revision=batch.revision, **times),
            new,
        )
    return inserts.find(tx, job, run_id, [key for key, _ in rows])


def _set(tx: Tx, ids: Collection[int], **values: Any) -> None:
    if ids:
        tx.execute(items.update().where(tx.dialect.is_in(items.c.id, ids)).values(values))
