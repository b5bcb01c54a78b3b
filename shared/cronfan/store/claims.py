"""Claiming queued items, through their outbox rows or by the ids in messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import func, select

from cronfan.model.definition import Definition
from cronfan.model.item_states import ItemState, Lane
from cronfan.store import outbox as prompts
from cronfan.store.db.transaction import Tx, array_text
from cronfan.store.tables import items, jobs, outbox, workers

# How much unused rate a job may save up. It absorbs the time between claims, and is the size of a burst.
RATE_CREDIT = timedelta(seconds=0.25)
# How soon to ask again while other workers fill a job's concurrency.
_FULL_WAIT_SECONDS = 0.1


class Claimed(NamedTuple):
    id: int
    run_id: int
    attempts: int
    first_attempt_at: datetime
    key: str
    payload: str
    trace: str | None


@dataclass(frozen=True)
class Request:
    job: str
    worker_id: int
    token: int
    limit: int
    alone: bool = False
    ids: Sequence[int] | None = None
    """The items that messages named. Without them, the oldest due outbox rows are taken."""
    since: datetime | None = None
    """Pass over the rows due earlier. Until a vacuum, PostgreSQL would else walk past every deleted row."""


@dataclass(frozen=True)
class Claim:
    items: Sequence[Claimed] = ()
    used: int = 0
    """How many of the ids, from the front, or how many outbox rows were used up, stale ones included."""
    wait: float | None = None
    """If a limit held the claim back: the seconds after which to ask again."""
    reached: datetime | None = None
    """On PostgreSQL: when the first of the outbox rows was due."""


# The lock on the worker's row makes a rescue wait for this claim, or this claim see that the rescue took place.
_GATE = """
gate AS MATERIALIZED (
    SELECT NOT EXISTS (SELECT FROM cronfan_jobs WHERE name = :job AND paused)
        AND EXISTS (SELECT FROM cronfan_workers WHERE id = :worker_id FOR KEY SHARE) AS open
)"""
_NOW = "coalesce(CAST(:now AS timestamptz), statement_timestamp())"
# IS TRUE hides the test from the planner, which would else read every queued item when its statistics show none.
_MARK_RUNNING = f"""
claimed AS (
    UPDATE cronfan_items
    SET state = 'running', token = :token, worker_id = :worker_id, started_at = {_NOW},
        first_attempt_at = coalesce(first_attempt_at, {_NOW})
    WHERE id = ANY (ARRAY(SELECT item_id FROM taken))
        AND (job = :job AND state = 'queued' AND due_at <= {_NOW} AND alone = :alone) IS TRUE
    RETURNING id, run_id, attempts, first_attempt_at, key, payload, trace
)
SELECT claimed.*, total.* FROM (SELECT count(*), min(due_at) FROM taken) AS total LEFT JOIN claimed ON true
"""
_FROM_OUTBOX = f"""
WITH {_GATE}, taken AS (
    DELETE FROM cronfan_outbox WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM cronfan_outbox
        WHERE job = :job AND lane = :lane AND due_at <= {_NOW} AND (SELECT open FROM gate)
            AND due_at >= coalesce(CAST(:since AS timestamptz), '-infinity')
        ORDER BY due_at, id LIMIT (SELECT :limit) FOR UPDATE SKIP LOCKED
    )) RETURNING item_id, due_at
), {_MARK_RUNNING}"""
_BY_ID = f"""
WITH {_GATE}, taken AS (
    SELECT unnest(CAST(:ids AS bigint[])) AS item_id, CAST(NULL AS timestamptz) AS due_at
    WHERE (SELECT open FROM gate)
), {_MARK_RUNNING}"""


def claim(tx: Tx, request: Request) -> Claim:
    """Mark as running what is queued, due and not paused."""
    if request.ids is not None:
        request = replace(request, ids=request.ids[: request.limit])
    result = _claim_on_postgresql(tx, request) if tx.dialect.name == "postgresql" else _claim_elsewhere(tx, request)
    if request.ids and not result.used:
        # The job is paused. Its messages are about to be acked, so the items get their outbox rows back.
        prompts.restore(tx, request.job, request.ids)
        return Claim(used=len(request.ids))
    return result


def claim_within_limits(tx: Tx, request: Request, definition: Definition) -> Claim:
    """Claim no more than `concurrency` and `rate` allow. The lock on the job's row makes workers take turns."""
    rate_at = tx.execute(select(jobs.c.rate_at).where(jobs.c.name == request.job).with_for_update()).scalar()
    limit, wait = request.limit, None
    if definition.concurrency is not None:
        running = select(func.count()).where(items.c.job == request.job, items.c.state == ItemState.RUNNING)
        if (free := definition.concurrency - tx.execute(running).scalar_one()) <= limit:
            limit, wait = free, _FULL_WAIT_SECONDS
    if definition.rate is None:
        result = claim(tx, replace(request, limit=limit)) if limit > 0 else Claim()
        return replace(result, wait=wait if len(result.items) >= limit else None)
    spacing = 1 / definition.rate
    # The upper bound forgets a long wait that was set under an earlier, lower rate.
    ahead = min(spacing, max((rate_at - tx.now).total_seconds(), -RATE_CREDIT.total_seconds())) if rate_at else 0
    allowed = int(-ahead // spacing) + 1 if ahead <= 0 else 0
    result = claim(tx, replace(request, limit=min(limit, allowed))) if min(limit, allowed) > 0 else Claim()
    ahead += spacing * len(result.items)
    if result.items or (rate_at and rate_at > tx.now + timedelta(seconds=spacing)):
        tx.execute(jobs.update().where(jobs.c.name == request.job).values(rate_at=tx.now + timedelta(seconds=ahead)))
    if ahead > 0:
        return replace(result, wait=ahead)
    return replace(result, wait=wait if len(result.items) >= limit else None)


def _claim_on_postgresql(tx: Tx, request: Request) -> Claim:
    parameters = vars(request) | {"now": tx.set_time, "lane": prompts.lane_of(request.alone).value}
    if request.ids is None:
        rows = tx.rows(_FROM_OUTBOX, parameters)
    else:
        rows = tx.rows(_BY_ID, parameters | {"ids": array_text(request.ids)})
    used, reached = rows[0][-2:]
    return Claim([Claimed._make(row[:-2]) for row in rows if row[0] is not None], used, reached=reached)


def _claim_elsewhere(tx: Tx, request: Request) -> Claim:
    paused = select(jobs.c.paused).where(jobs.c.name == request.job).scalar_subquery()
    gate = tx.execute(select(paused).where(workers.c.id == request.worker_id).with_for_update(read=True)).first()
    if gate is None or gate[0]:
        return Claim()
    ids = _take_prompts(tx, request.job, request.alone, request.limit) if request.ids is None else request.ids
    if not ids:
        return Claim()
    c = items.c
    first_attempt_at = func.coalesce(c.first_attempt_at, tx.now_sql)
    claimable = (c.job == request.job) & (c.state == ItemState.QUEUED) & (c.due_at <= tx.now_sql)
    # Tested as a column, since as a condition it would tempt SQLite to walk all of the job's queued items.
    query = select(c.id, c.run_id, c.attempts, first_attempt_at, c.key, c.payload, c.trace, c.alone, claimable)
    rows = tx.execute(tx.dialect.using(query.where(c.id.in_(ids)).with_for_update(), items))
    claimed = [Claimed._make(row[:-2]) for row in rows if row[-1] and row[-2] == request.alone]
    if claimed:
        update = items.update().where(c.id.in_([item.id for item in claimed]))
        update = update.values(state=ItemState.RUNNING, token=request.token, worker_id=request.worker_id)
        tx.execute(update.values(started_at=tx.now_sql, first_attempt_at=first_attempt_at))
    return Claim(claimed, len(ids))


def _take_prompts(tx: Tx, job: str, alone: bool, limit: int) -> list[int]:
    query = prompts.due_query(tx, job, Lane.ISOLATED if alone else Lane.WORK, limit)
    rows = tx.execute(query.with_for_update(skip_locked=True)).all()
    tx.delete(outbox, [row.id for row in rows])
    return [row.item_id for row in rows]
