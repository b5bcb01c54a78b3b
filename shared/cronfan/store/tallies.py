"""How many items of each job were done, and how many attempts failed, in each minute of the last day."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Integer, bindparam, case, select

from cronfan.store.db.transaction import Tx
from cronfan.store.tables import tallies

MINUTES = 24 * 60

_c, _MINUTE = tallies.c, bindparam("now_minute", type_=Integer)
_ADD = (
    tallies.update()
    .where(_c.job == bindparam("of_job"), _c.slot == bindparam("now_slot"))
    # The minute comes last, since MySQL would compare with its new value.
    .ordered_values(
        (_c.done, case((_c.minute == _MINUTE, _c.done), else_=0) + bindparam("more_done", type_=Integer)),
        (_c.failed, case((_c.minute == _MINUTE, _c.failed), else_=0) + bindparam("more_failed", type_=Integer)),
        (_c.minute, _MINUTE),
    )
)


@dataclass
class Tally:
    done: int = 0
    failed: int = 0


def minute_of(moment: datetime) -> int:
    return int(moment.timestamp() // 60)


def add(tx: Tx, counted: Mapping[str, Tally]) -> None:
    minute = minute_of(tx.now)
    when = {"now_minute": minute, "now_slot": minute % MINUTES}
    # Sorted, so that two processes lock the rows in the same order.
    rows = [{"of_job": job, "more_done": its.done, "more_failed": its.failed} for job, its in sorted(counted.items())]
    if rows:
        tx.insert_missing(tallies, [{"job": row["of_job"], "slot": minute % MINUTES} for row in rows])
        tx.execute(_ADD, [row | when for row in rows])


def last_day(tx: Tx, job: str) -> dict[int, Tally]:
    """By minute."""
    query = select(_c.minute, _c.done, _c.failed).where(_c.job == job, _c.minute > minute_of(tx.now) - MINUTES)
    return {minute: Tally(done, failed) for minute, done, failed in tx.execute(query)}
