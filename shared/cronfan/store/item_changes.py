"""What repairs do to items. The caller locks the items first, and chooses among them by what it then sees."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, func, select

from cronfan.model.item_states import ItemState, Lane
from cronfan.store import groups, inserts, outbox
from cronfan.store.db.transaction import Tx
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import items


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


def lock(tx: Tx, ids: Collection[int]) -> list[Locked]:
    query = select(*items.c[Locked._fields]).where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id)
    return [Locked._make(row) for row in tx.execute(tx.dialect.using(query.with_for_update(), items))] if ids else []


def revive(tx: Tx, job: str, ids: Collection[int], due_at: datetime | None = None, **more: Any) -> None:
    """Queue the items again, with a fresh set of attempts."""
    if not ids:
        return
    due_at = due_at or tx.now
    fresh = {"attempts": 0, "interruptions": 0, "alone": False, "cancelling": False, "no_input": False}
    _set(tx, ids, state=ItemState.QUEUED, due_at=due_at, finished_at=None, noted_recoveries=None, **fresh, **more)
    parked = groups.park_revived(tx, job, ids, due_at)
    outbox.add(tx, job, [OutboxRow(item_id, due_at, Lane.WORK) for item_id in ids if item_id not in parked])


def start_generation(
    tx: Tx, job: str, ids: Collection[int], followers: Collection[str], due_at: datetime | None = None
) -> None:
    """Queue the items as new work, under a new idempotency key."""
    forgotten = {"first_attempt_at": None, "result": None, "last_error": None, "cause": None}
    names = json.dumps(sorted(followers))
    revive(tx, job, ids, due_at, generation=items.c.generation + 1, redo_followers=names, **forgotten)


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


def set_payloads(tx: Tx, payloads: Mapping[int, str]) -> None:
    if rows := [{"item_id": item_id, "payload": payload} for item_id, payload in payloads.items()]:
        tx.execute(items.update().where(items.c.id == bindparam("item_id")).values(no_input=False), rows)


def cancel(tx: Tx, ids: Collection[int]) -> None:
    _set(tx, ids, state=ItemState.CANCELLED, finished_at=tx.now)
    groups.leave(tx, ids)


def cancel_when_ended(tx: Tx, ids: Collection[int], *, stop: bool) -> None:
    """The running items never retry. With `stop`, their handlers are told to end, and cannot complete them."""
    _set(tx, ids, cancelling=True, **({"stopping": True} if stop else {}))


def take_back_cancel(tx: Tx, ids: Collection[int]) -> None:
    """An order to stop stands, since the handler may have left its work half done. Its item then runs again."""
    _set(tx, ids, cancelling=False)


def end_without_input(tx: Tx, ids: Collection[int], state: ItemState, error: str) -> None:
    _set(tx, ids, state=state, finished_at=tx.now, no_input=True, last_error=error, cause=None)
    groups.leave(tx, ids)


def add_cancelled(tx: Tx, batch: inserts.Batch) -> dict[str, int]:
    """Store new items as cancelled, and return their ids by key. The caller has locked their parents' items."""
    job, run_id = batch.job, batch.run_id
    known = inserts.find(tx, job, run_id, [key for key, _ in batch.rows])
    rows = [(key, payload) for key, payload in batch.rows if key not in known]
    if new := [{"key": key, "payload": payload, "item_group": batch.groups.get(key)} for key, payload in rows]:
        times = dict.fromkeys(("created_at", "due_at", "finished_at"), tx.now)
        tx.execute(items.insert().values(job=job, run_id=run_id, state=ItemState.CANCELLED, **times), new)
    return inserts.find(tx, job, run_id, [key for key, _ in rows])


def _set(tx: Tx, ids: Collection[int], **values: Any) -> None:
    if ids:
        tx.execute(items.update().where(tx.dialect.is_in(items.c.id, ids)).values(values))
