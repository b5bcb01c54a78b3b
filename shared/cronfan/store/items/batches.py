"""Claiming the items of one call of a batch handler: all of one period, and bounded in number and in bytes."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import case, func, select

from cronfan.store.db.transaction import Tx
from cronfan.store.items import claims, outbox
from cronfan.store.items.claims import Claim, Request
from cronfan.store.schema import tables
from cronfan.store.schema.tables import items

MAX_BYTES = 8 * 2**20


class _Choice(NamedTuple):
    ids: list[int]
    used: int
    """How many of the offered ids that uses up, from the front. Stale ones count."""


def claim(tx: Tx, request: Request) -> Claim:
    assert request.batch is not None
    if request.limit <= 0:
        return Claim()
    rows = _lock_outbox_rows(tx, request, request.batch) if request.ids is None else []
    if not (offered := request.ids or [row.item_id for row in rows]):
        return Claim()
    ids, used = _choose(tx, request, request.batch, offered)
    has_room = ids and used == len(offered) < request.batch
    if has_room and request.batch_wait and (wait := _time_to_gather(tx, ids, request.batch_wait)) > 0:
        return Claim(wait=wait)
    result = claims.take(tx, replace(request, ids=ids)) if ids else Claim()
    if ids and not result.used:
        if result.held or request.ids is None:
            return result
        # The job may not run. Its messages are about to be acked, so the items get their outbox rows back.
        outbox.restore(tx, request.job, ids)
    outbox.take(tx, request.job, rows[:used])
    wait_for_rest, reached = 0 if used < len(offered) else None, rows[0].due_at if rows else None
    return replace(result, used=used, wait=wait_for_rest, reached=reached, one_call=bool(result.items))


def _lock_outbox_rows(tx: Tx, request: Request, most: int) -> Sequence[Any]:
    due_at = tables.outbox.c.due_at
    query = outbox.due_query(tx, request.job, outbox.lane_of(request.isolated), most).add_columns(due_at)
    query = query.where(due_at >= request.since) if request.since else query
    return list(tx.execute(query.with_for_update(skip_locked=True)).all())


def _choose(tx: Tx, request: Request, most: int, offered: Sequence[int]) -> _Choice:
    if _fill_one_call(tx, request, offered[:most], most):
        return _Choice(list(offered[:most]), most)
    c = items.c
    query = select(c.id, claims.claimable(tx, request), tx.dialect.byte_length(c.payload), c.run_id, c.own_period)
    rows = tx.execute(query.where(tx.dialect.is_in(c.id, offered))).all()
    found = {item_id: (size, (run_id, period)) for item_id, passes, size, run_id, period in rows if passes}
    ids: list[int] = []
    room, first_period = MAX_BYTES, None
    for place, item_id in enumerate(offered):
        if item_id in found:
            size, period = found.pop(item_id)
            first_period = first_period or period
            if len(ids) == most or period != first_period or (ids and size > room):
                return _Choice(ids, place)
            ids.append(item_id)
            room -= size
    return _Choice(ids, len(offered))


def _fill_one_call(tx: Tx, request: Request, ids: Sequence[int], size: int) -> bool:
    """They usually do in a backlog, and one row of sums costs far less than a row for each item."""
    if len(ids) < size:
        return False
    c = items.c
    passing = func.count(case((claims.claimable(tx, request) & c.own_period.is_(None), 1)))
    query = select(passing, func.min(c.run_id), func.max(c.run_id), func.sum(tx.dialect.byte_length(c.payload)))
    count, first_run, last_run, total_bytes = tx.execute(query.where(tx.dialect.is_in(c.id, ids))).one()
    return bool(count == size and first_run == last_run and total_bytes <= MAX_BYTES)


def _time_to_gather(tx: Tx, ids: Sequence[int], batch_wait: float) -> float:
    oldest: datetime = min(tx.execute(select(items.c.due_at).where(tx.dialect.is_in(items.c.id, ids))).scalars())
    return (oldest + timedelta(seconds=batch_wait) - tx.now).total_seconds()
