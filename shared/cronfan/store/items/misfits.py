"""Items that are parked because the worker that claimed them would have misread their payloads."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import exists, func, select

from cronfan.model.item_states import PARKED
from cronfan.store.db.transaction import Tx
from cronfan.store.items import outbox
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.schema.tables import items, jobs, misfits, runs

_c = misfits.c
JOBS_WITH_MISFITS = select(jobs.c.name).where(exists(select(_c.item_id)), exists().where(_c.job == jobs.c.name))
IS_MISFIT = exists().where(_c.item_id == items.c.id)
"""For a query on items."""


class Stuck(NamedTuple):
    """The misfits of one revision and period that cannot be made again from their parents."""

    job: str
    revision: int
    period: str | None
    items: int
    since: datetime


def park(tx: Tx, ids: Collection[int], *, stuck: bool) -> None:
    """For locked items that are queued, and have no outbox row."""
    if not ids:
        return
    c = items.c
    tx.execute(items.update().where(tx.dialect.is_in(c.id, ids)).values(due_at=PARKED))
    rows = tx.execute(select(c.id.label("item_id"), c.job, c.run_id, c.revision).where(tx.dialect.is_in(c.id, ids)))
    state = {"since": tx.now, "check_at": tx.now, "stuck": stuck}
    tx.execute(misfits.insert(), [row._asdict() | state for row in rows])


def jobs_with_any(tx: Tx) -> set[str]:
    return set(tx.execute(JOBS_WITH_MISFITS).scalars())


def among(tx: Tx, ids: Collection[int]) -> list[int]:
    return list(tx.execute(select(_c.item_id).where(tx.dialect.is_in(_c.item_id, ids))).scalars()) if ids else []


def release(tx: Tx, ids: Collection[int], **values: object) -> int:
    """Give the workers another look at those of the locked items that are misfits. Returns how many those are."""
    if not (ids := among(tx, ids)):
        return 0
    by_job, these = defaultdict(list), tx.dialect.is_in(items.c.id, ids)
    for item_id, job, alone in tx.execute(select(*items.c["id", "job", "alone"]).where(these).order_by(items.c.id)):
        by_job[job].append(OutboxRow(item_id, tx.now, outbox.lane_of(alone)))
    tx.execute(items.update().where(these).values(due_at=tx.now, **values))
    discard(tx, ids)
    for job, rows in by_job.items():
        outbox.add(tx, job, rows)
    return len(ids)


def discard(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(misfits, ids)


def revisions_of(tx: Tx, job: str) -> list[int]:
    """One probe of the index for each, however many items there are."""
    found: list[int] = []
    query = select(_c.revision).where(_c.job == job).order_by(_c.revision).limit(1)
    while (revision := tx.execute(query.where(_c.revision > found[-1]) if found else query).scalar()) is not None:
        found.append(revision)
    return found


def parked_by(tx: Tx, job: str, revision: int, moment: datetime, limit: int) -> list[int]:
    query = select(_c.item_id).where(_c.job == job, _c.revision == revision, _c.since <= moment)
    return list(tx.execute(query.order_by(_c.check_at).limit(limit)).scalars())


def to_check(tx: Tx, job: str, revision: int, limit: int) -> list[tuple[int, int, str, datetime]]:
    """Id, run id, key, and since when it waits."""
    key = select(items.c.key).where(items.c.id == _c.item_id).scalar_subquery()
    query = select(_c.item_id, _c.run_id, key, _c.since).where(_c.job == job, _c.revision == revision)
    return list(tx.execute(query.where(_c.check_at <= tx.now).order_by(_c.check_at).limit(limit)))


def set_check(tx: Tx, ids: Collection[int], at: datetime, *, stuck: bool) -> None:
    if ids:
        tx.execute(misfits.update().where(tx.dialect.is_in(_c.item_id, ids)).values(check_at=at, stuck=stuck))


def check_all(tx: Tx, job: str) -> None:
    tx.execute(misfits.update().where(_c.job == job).values(check_at=tx.now))


def of_job(tx: Tx, job: str, run_id: int | None, limit: int) -> list[int]:
    """Those that are stuck."""
    query = select(_c.item_id).where(_c.job == job, _c.stuck, *([_c.run_id == run_id] if run_id else []))
    return list(tx.execute(query.limit(limit)).scalars())


def stuck(tx: Tx) -> list[Stuck]:
    by = _c.job, _c.revision, _c.run_id
    groups = select(*by, func.count().label("number"), func.min(_c.since).label("since")).where(_c.stuck).group_by(*by)
    c = groups.subquery().c
    period = select(runs.c.period).where(runs.c.id == c.run_id).scalar_subquery()
    return [Stuck(*row) for row in tx.execute(select(c.job, c.revision, period, c.number, c.since).order_by(c.since))]
