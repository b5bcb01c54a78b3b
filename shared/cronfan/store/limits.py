"""Claiming within `concurrency`, `rate` and a shared limit. Workers take turns, under the lock on each limit's row."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

from pydantic import TypeAdapter
from sqlalchemy import case, func, select

from cronfan.model import turns
from cronfan.model.definition import Definition, Limit
from cronfan.model.item_states import ItemState
from cronfan.model.turns import Mark
from cronfan.store import outbox
from cronfan.store.claims import Claim, Request
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import items, jobs, limits
from cronfan.store.upgrades import OLD_WORKER_LIVES

# How much unused rate a job may save up. It absorbs the time between claims, and is the size of a burst.
_RATE_CREDIT_SECONDS = 0.25
# How soon to ask again while other workers fill a job's concurrency.
_FULL_WAIT_SECONDS = 0.1
# A shared rate saves nothing up. Instead a start can be claimed this long before its time, which the item waits for.
_BOOKING_SECONDS = 0.04
# How soon to ask again while a shared limit is full, or while it is another job's turn.
_SHARED_WAIT_SECONDS = 0.02
# For so long beyond its wait, a refused job keeps its place. If it has no thread by then, others go first.
_MARK_SECONDS = 0.1


Take = Callable[[Tx, Request], Claim]


def claim(
    tx: Tx, request: Request, definition: Definition, sharing: Mapping[str, Definition], unlimited: Take
) -> Claim:
    """Call `unlimited` with as many calls as the limits allow. `sharing` has all jobs of the shared limit."""
    own = _Turn(tx, request.job) if definition.concurrency or definition.rate else None
    limit = definition.limit
    # Both locks are taken before the clock is read, or the wait for the second would pass for unused time.
    shared = (
        _SharedTurn(tx, limit, sharing, definition.priority) if limit and (limit.rate or limit.concurrency) else None
    )

    def take(most: int) -> Claim:
        wanted = replace(request, limit=most)
        return shared.claim(wanted, unlimited) if shared and most > 0 else unlimited(tx, wanted)

    if own is None:
        return take(request.limit)
    most, wait = request.limit, None
    if definition.concurrency and (free := definition.concurrency - _calls(tx, {request.job: definition})) <= most:
        most, wait = free, _FULL_WAIT_SECONDS
    if definition.rate is None:
        result = take(most)
        return _waiting(result, wait if result.calls >= most else None)
    spacing = 1 / definition.rate
    stored_wait = (own.rate_at - tx.now).total_seconds() if own.rate_at else 0
    # A wait longer than the spacing was set under an earlier, lower rate, and is cut short.
    next_start = min(spacing, max(stored_wait, -_RATE_CREDIT_SECONDS))
    result = take(min(most, int(-next_start // spacing) + 1 if next_start <= 0 else 0))
    next_start += spacing * result.calls
    if result.calls or stored_wait > spacing:
        own.set_rate_at(tx.now + timedelta(seconds=next_start))
    return _waiting(result, next_start if next_start > 0 else wait if result.calls >= most else None)


def take_turn(tx: Tx, job: str, definition: Definition) -> Claim:
    """For a further call within a claim, which counts towards rates. If it may not start yet, `calls` is 0."""
    rates = replace(
        definition, concurrency=None, limit=definition.limit and replace(definition.limit, concurrency=None)
    )
    request = Request(job, worker_id=0, token=0, limit=1, ids=[0])
    return claim(tx, request, rates, {}, lambda _, allowed: Claim(used=allowed.limit, one_call=allowed.limit > 0))


def _calls(tx: Tx, of_jobs: Mapping[str, Definition]) -> int:
    """How many are under way. The items of a batch share their token."""
    c, batched = items.c, [name for name, definition in of_jobs.items() if definition.batch]
    count = func.count(case((c.job.in_(batched), c.token), else_=c.id).distinct()) if batched else func.count()
    return int(tx.execute(select(count).where(c.job.in_(list(of_jobs)), c.state == ItemState.RUNNING)).scalar_one())


def lock(tx: Tx, name: str, *, wait: bool = False) -> bool:
    """Use a row as a plain lock. Without `wait`, it returns False if someone else holds it."""
    row = select(limits.c.name).where(limits.c.name == name)
    if tx.execute(locking := row.with_for_update(skip_locked=not wait)).first():
        return True
    if tx.execute(row).first():
        return False
    tx.insert_missing(limits, [{"name": name}])
    return tx.execute(locking).first() is not None


def _waiting(result: Claim, wait: float | None) -> Claim:
    return result if wait is None else replace(result, wait=max(wait, result.wait or 0))


class _SharedTurn:
    def __init__(self, tx: Tx, limit: Limit, sharing: Mapping[str, Definition], priority: int) -> None:
        self._tx, self._limit, self._sharing, self._priority = tx, limit, sharing, priority
        self._is_mine = limits.c.name == (name := f"limit:{limit.name}")
        query = select(limits.c.rate_at, limits.c.marks).where(self._is_mine).with_for_update()
        if (row := tx.execute(query).first()) is None:
            tx.insert_missing(limits, [{"name": name}])
            row = tx.execute(query).one()
        self._rate_at: datetime | None = row.rate_at
        self._marks = _marks().validate_json(row.marks or "[]")

    def claim(self, request: Request, unlimited: Take) -> Claim:
        tx, limit, now, began = self._tx, self._limit, self._tx.now, time.monotonic()
        # On a test's clock nothing can wait, so nothing is booked ahead.
        booking = 0 if tx.set_time else _BOOKING_SECONDS
        spacing = 1 / limit.rate if limit.rate else 0
        stored_wait = (self._rate_at - now).total_seconds() if self._rate_at else 0
        # A longer wait was set under an earlier, lower rate, and is cut short.
        next_start = max(0, min(stored_wait, spacing + _BOOKING_SECONDS)) if spacing else 0
        most = request.limit if turns.is_next(self._marks, request.job, self._priority, now) else 0
        if spacing:
            most = min(most, max(0, math.floor((booking - next_start) / spacing) + 1))
        if limit.concurrency and most:
            most = min(most, max(0, limit.concurrency - _calls(tx, self._sharing)))
        result = unlimited(tx, replace(request, limit=most))
        marks = turns.without_mark(self._marks, request.job, now)
        if most == 0 and self._has_work(request, result):
            wait = next_start - booking if next_start > booking else _SHARED_WAIT_SECONDS
            expires_at = now + timedelta(seconds=wait + _MARK_SECONDS)
            marks = turns.with_mark(self._marks, Mark(request.job, self._priority, expires_at), now)
            result = replace(result, wait=wait)
        elif result.used >= most > 0:
            # It asks again at once, and so joins the line if it has more.
            result = replace(result, wait=0)
        rate_at = now + timedelta(seconds=next_start + spacing * result.calls)
        if marks != self._marks or (spacing and (result.calls or stored_wait > next_start)):
            tx.execute(
                limits.update().where(self._is_mine).values(rate_at=rate_at, marks=_marks().dump_json(marks).decode())
            )
        starts = [began + next_start + spacing * place for place in range(result.calls)]
        return replace(result, starts=starts if spacing and booking else ())

    def _has_work(self, request: Request, result: Claim) -> bool:
        if request.ids is not None:
            return result.used < len(request.ids)
        return bool(outbox.due(self._tx, request.job, outbox.lane_of(request.isolated), 1))


@cache
def _marks() -> TypeAdapter[list[Mark]]:
    return TypeAdapter(list[Mark])


class _Turn:
    """The lock on a job's limit. While a worker of format 1 lives, it includes the job's row, which that one uses."""

    def __init__(self, tx: Tx, job: str) -> None:
        self._tx, self._job, self._name = tx, job, f"job:{job}"
        query = select(limits.c.rate_at, OLD_WORKER_LIVES).where(limits.c.name == self._name).with_for_update()
        if (row := tx.execute(query).first()) is None:
            tx.insert_missing(limits, [{"name": self._name}])
            inherited = select(jobs.c.rate_at).where(jobs.c.name == job).scalar_subquery()
            tx.execute(
                limits.update().where(limits.c.name == self._name, limits.c.rate_at.is_(None)).values(rate_at=inherited)
            )
            row = tx.execute(query).one()
        self.rate_at: datetime | None = row[0]
        self._shared = bool(row[1])
        if self._shared:
            theirs = tx.execute(select(jobs.c.rate_at).where(jobs.c.name == job).with_for_update()).scalar()
            self.rate_at = max(filter(None, [self.rate_at, theirs]), default=None)

    def set_rate_at(self, moment: datetime) -> None:
        self._tx.execute(limits.update().where(limits.c.name == self._name).values(rate_at=moment))
        if self._shared:
            self._tx.execute(jobs.update().where(jobs.c.name == self._job).values(rate_at=moment))
