"""Recorded skips: one row for each gap."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from cronfan.model.planning import Gap
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import skips


@dataclass(frozen=True)
class Skip:
    first: str
    last: str
    count: int
    reason: str
    first_at: datetime
    last_at: datetime


def record(tx: Tx, job: str, gap: Gap, reason: str, *, follows: str | None) -> None:
    """`follows` is the period before the gap. If a skip for the same reason ends there, it grows."""
    c = skips.c
    end = {"last_period": gap.last.key, "last_at": gap.last.scheduled_at}
    last = tx.execute(select(skips).where(c.job == job).order_by(c.last_at.desc()).limit(1)).first()
    if last is not None and (last.last_period, last.reason) == (follows, reason):
        tx.execute(skips.update().where(c.id == last.id).values(periods=c.periods + gap.count, **end))
    else:
        start = {"first_period": gap.first.key, "first_at": gap.first.scheduled_at}
        tx.execute(skips.insert().values(job=job, reason=reason, periods=gap.count, **start, **end))


def newest(tx: Tx, job: str, limit: int) -> list[Skip]:
    c = skips.c
    query = select(c.first_period, c.last_period, c.periods, c.reason, c.first_at, c.last_at).where(c.job == job)
    return [Skip(*row) for row in tx.execute(query.order_by(c.last_at.desc()).limit(limit))]
