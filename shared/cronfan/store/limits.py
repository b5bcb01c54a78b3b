"""Claiming within `concurrency` and `rate`. Workers take turns, under the lock on the limit's row."""

from dataclasses import replace
from datetime import datetime, timedelta

from sqlalchemy import func, select

from cronfan.model.definition import Definition
from cronfan.model.item_states import ItemState
from cronfan.store import claims
from cronfan.store.claims import Claim, Request
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import items, jobs, limits
from cronfan.store.upgrades import OLD_WORKER_LIVES

# How much unused rate a job may save up. It absorbs the time between claims, and is the size of a burst.
_RATE_CREDIT_SECONDS = 0.25
# How soon to ask again while other workers fill a job's concurrency.
_FULL_WAIT_SECONDS = 0.1


def claim(tx: Tx, request: Request, definition: Definition) -> Claim:
    turn = _Turn(tx, request.job)
    limit, wait = request.limit, None
    if definition.concurrency is not None:
        running = select(func.count()).where(items.c.job == request.job, items.c.state == ItemState.RUNNING)
        if (free := definition.concurrency - tx.execute(running).scalar_one()) <= limit:
            limit, wait = free, _FULL_WAIT_SECONDS
    if definition.rate is None:
        result = claims.claim(tx, replace(request, limit=limit))
        return replace(result, wait=wait if len(result.items) >= limit else None)
    spacing = 1 / definition.rate
    stored_wait = (turn.rate_at - tx.now).total_seconds() if turn.rate_at else 0
    # A wait longer than the spacing was set under an earlier, lower rate, and is cut short.
    next_start = min(spacing, max(stored_wait, -_RATE_CREDIT_SECONDS))
    allowed = int(-next_start // spacing) + 1 if next_start <= 0 else 0
    result = claims.claim(tx, replace(request, limit=min(limit, allowed)))
    next_start += spacing * len(result.items)
    if result.items or stored_wait > spacing:
        turn.set_rate_at(tx.now + timedelta(seconds=next_start))
    if next_start > 0:
        return replace(result, wait=next_start)
    return replace(result, wait=wait if len(result.items) >= limit else None)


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
