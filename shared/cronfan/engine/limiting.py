"""Claiming within `concurrency`, `rate` and a shared limit. Workers take turns, under the lock on each limit's row."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import timedelta

from cronfan.model import turns
from cronfan.model.definition import Definition, Limit
from cronfan.model.turns import Mark
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import limits
from cronfan.store.items import outbox
from cronfan.store.items.claims import Claim, Request

# How much unused rate a job may save up. It absorbs the time between claims, and is the size of a burst.
_RATE_CREDIT_SECONDS = 0.25
# How soon to ask again while other workers fill a job's concurrency.
_FULL_WAIT_SECONDS = 0.1
# A shared rate saves nothing up. Instead a start can be claimed this long before its time, which the item waits for.
_BOOKING_SECONDS = 0.04
LONGEST_LEAD_SECONDS = 2.0
# Reading the database's clock takes no longer than this, unless the process is paused meanwhile.
_CLOCK_SECONDS = 0.005
# How soon to ask again while a shared limit is full, or while it is another job's turn.
_SHARED_WAIT_SECONDS = 0.02
# For so long beyond its wait, a refused job keeps its place. If it has no thread by then, others go first.
_MARK_SECONDS = 0.1


Take = Callable[[Tx, Request], Claim]


def claim(
    tx: Tx, request: Request, definition: Definition, sharing: Mapping[str, Definition], unlimited: Take
) -> Claim:
    """Call `unlimited` with as many calls as the limits allow. `sharing` has all jobs of the shared limit."""
    own = limits.locked(tx, f"job:{request.job}") if definition.concurrency or definition.rate else None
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
    if (
        definition.concurrency
        and (free := definition.concurrency - limits.calls_under_way(tx, {request.job: definition})) <= most
    ):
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
        limits.save(tx, own.name, tx.now + timedelta(seconds=next_start))
    return _waiting(result, next_start if next_start > 0 else wait if result.calls >= most else None)


def take_turn(tx: Tx, job: str, definition: Definition, lead: float) -> Claim:
    """For a further call within a claim, which counts towards rates. If it may not start yet, `calls` is 0."""
    rates = replace(
        definition, concurrency=None, limit=definition.limit and replace(definition.limit, concurrency=None)
    )
    request = Request(job, worker_id=0, token=0, limit=1, ids=[0], lead=lead)
    return claim(tx, request, rates, {}, lambda _, allowed: Claim(used=allowed.limit, one_call=allowed.limit > 0))


def _waiting(result: Claim, wait: float | None) -> Claim:
    return result if wait is None else replace(result, wait=max(wait, result.wait or 0))


class _SharedTurn:
    def __init__(self, tx: Tx, limit: Limit, sharing: Mapping[str, Definition], priority: int) -> None:
        self._tx, self._limit, self._sharing, self._priority = tx, limit, sharing, priority
        self._name, self._rate_at, self._marks = limits.locked(tx, f"limit:{limit.name}")
        asked_at = time.monotonic()
        self._now, self._began = tx.now, time.monotonic()
        self._clock_lag = 0 if tx.set_time else max(0, self._began - asked_at - _CLOCK_SECONDS)

    def claim(self, request: Request, unlimited: Take) -> Claim:
        tx, limit, now, began = self._tx, self._limit, self._now, self._began
        # On a test's clock nothing can wait, so nothing is booked ahead.
        booking = 0 if tx.set_time else request.lead + _BOOKING_SECONDS
        spacing = 1 / limit.rate if limit.rate else 0
        stored_wait = (self._rate_at - now).total_seconds() if self._rate_at else 0
        # A longer wait was set under an earlier, lower rate, and is cut short.
        longest_wait = spacing + _BOOKING_SECONDS + (LONGEST_LEAD_SECONDS if booking else 0)
        free_in = max(0, min(stored_wait, longest_wait)) if spacing else 0
        next_start = max(free_in, request.lead)
        most = request.limit if turns.is_next(self._marks, request.job, self._priority, now) else 0
        if spacing:
            most = min(most, max(0, math.floor((booking - next_start) / spacing) + 1))
        if limit.concurrency and most:
            most = min(most, max(0, limit.concurrency - limits.calls_under_way(tx, self._sharing)))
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
        # If `now` was old when it arrived, these calls start that much later than the database's clock says.
        booked = next_start + spacing * result.calls + self._clock_lag
        rate_at = now + timedelta(seconds=booked if spacing and result.calls else free_in)
        if marks != self._marks or (spacing and (result.calls or stored_wait > free_in)):
            limits.save(tx, self._name, rate_at, marks)
        starts = [began + next_start + spacing * place for place in range(result.calls)]
        return replace(result, starts=starts if spacing and booking else ())

    def _has_work(self, request: Request, result: Claim) -> bool:
        if request.ids is not None:
            return result.used < len(request.ids)
        return bool(outbox.due(self._tx, request.job, outbox.lane_of(request.isolated), 1))
