"""How many items of each job were done, and how many attempts failed, in each minute of the last day."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import case, select

from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import throughput

MINUTES = 24 * 60

_c = throughput.c


@dataclass
class Tally:
    done: int = 0
    failed: int = 0


def minute_of(moment: datetime) -> int:
    return int(moment.timestamp() // 60)


def add(tx: Tx, counted: Mapping[str, Tally]) -> None:
    minute = minute_of(tx.now)
    # Sorted, so that two processes lock the rows in the same order.
    rows = [
        {"job": job, "slot": minute % MINUTES, "minute": minute, **vars(its)} for job, its in sorted(counted.items())
    ]
    tx.upsert(throughput, rows, _merge)


def _merge(new: Any) -> dict[str, Any]:
    sums = {name: case((_c.minute == new.minute, _c[name]), else_=0) + new[name] for name in ("done", "failed")}
    # The minute comes last, since MySQL would compare with its new value.
    return sums | {"minute": new.minute}


def last_day(tx: Tx, job: str) -> dict[int, Tally]:
    """By minute."""
    query = select(_c.minute, _c.done, _c.failed).where(_c.job == job, _c.minute > minute_of(tx.now) - MINUTES)
    return {minute: Tally(done, failed) for minute, done, failed in tx.execute(query)}
