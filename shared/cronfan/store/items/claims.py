"""Claiming queued items, through their outbox rows or by the ids in messages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import exists, func, select

from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.items import outbox
from cronfan.store.jobs.definitions import MAY_RUN
from cronfan.store.schema import tables
from cronfan.store.schema.tables import heartbeats, holds, items, jobs, runs

_IS_SHUT = (runs.c.state == RunState.CANCELLED) | runs.c.stopped
_SHUT_RUN = select(runs.c.id).where(runs.c.id == items.c.run_id, _IS_SHUT).scalar_subquery()


class Claimed(NamedTuple):
    id: int
    run_id: int
    attempts: int
    generation: int
    first_attempt_at: datetime
    key: str
    payload: str
    trace: str | None
    group: str | None
    own_period: str | None
    again_from: int | None
    revision: int | None = None

    @property
    def salt(self) -> int | None:
        """What its idempotency key takes in, if `again` asked for this generation."""
        return self.id if self.again_from is not None and self.generation >= self.again_from else None


@dataclass(frozen=True)
class Request:
    job: str
    worker_id: int
    token: int
    limit: int
    isolated: bool = False
    ids: Sequence[int] | None = None
    """The items that messages named. Without them, the oldest due outbox rows are taken."""
    since: datetime | None = None
    """Pass over the rows due earlier. Until a vacuum, PostgreSQL would else walk past every deleted row."""
    scope: str | None = None
    """Claim nothing while an outage holds this scope. A probe leaves it out."""
    batch: int | None = None
    """For a job with `batch`: the most items to take, all for one call. `limit` counts calls."""
    batch_wait: float = 0
    wiring: int = 0
    """Claim nothing unless the job's links are still those that the worker has found its code to agree with."""
    lead: float = 0
    """Under a shared rate: book no start sooner than in so many seconds."""


@dataclass(frozen=True)
class Claim:
    items: Sequence[Claimed] = ()
    used: int = 0
    """How many of the ids, from the front, or how many outbox rows were used up, stale ones included."""
    wait: float | None = None
    """If a limit held the claim back: the seconds after which to ask again."""
    reached: datetime | None = None
    """When the first of the outbox rows was due, if the database tells."""
    wiring: int | None = None
    """That of the job, if the claim has got as far as looking at it."""
    unfit: bool = False
    """The worker's code links the job otherwise, so it takes none of its items."""
    held: bool = False
    """An outage holds the job. If there is an item all the same, it is the probe."""
    starts: Sequence[float] = ()
    """Under a shared rate: the monotonic time before which each call must not start."""
    one_call: bool = False
    """The items are a batch."""

    @property
    def calls(self) -> int:
        return 1 if self.one_call else len(self.items)


def claim(tx: Tx, request: Request) -> Claim:
    """Mark as running what is queued and due, unless its job may not run or its run was cancelled or has stopped."""
    if request.ids is None:
        return take(tx, request) if request.limit > 0 else Claim()
    ids, used = _choose(tx, request, request.ids)
    result = take(tx, replace(request, ids=ids)) if ids else Claim()
    if result.held:
        return result
    if ids and not result.used:
        # The job may not run. Its messages are about to be acked, so the items get their outbox rows back.
        outbox.restore(tx, request.job, ids)
    return replace(result, used=used)


def _choose(tx: Tx, request: Request, ids: Sequence[int]) -> tuple[Sequence[int], int]:
    """The ids to try, and how many of the offered ones that uses up. Stale ones do not count towards the limit."""
    if len(ids) <= request.limit:
        return ids, len(ids)
    query = select(items.c.id, claimable(tx, request)).where(tx.dialect.is_in(items.c.id, ids))
    passing = {item_id for item_id, passes in tx.execute(query) if passes}
    places = [place for place, item_id in enumerate(ids) if item_id in passing]
    limit = max(request.limit, 0)
    return [ids[place] for place in places[:limit]], places[limit] if len(places) > limit else len(ids)


def take(tx: Tx, request: Request) -> Claim:
    """Try all of the ids, or else `limit` outbox rows. If the job may not run, none is used."""
    if not tx.dialect.single_statements:
        return _take_in_steps(tx, request)
    rows = tx.dialect.claim(tx, vars(request) | {"lane": outbox.lane_of(request.isolated).value})
    used, reached, wiring, held = rows[0][-4:]
    claimed = [Claimed._make(row[:-4]) for row in rows] if rows[0][0] is not None else []
    return Claim(claimed, used, reached=reached, wiring=wiring, held=bool(held))


def _take_in_steps(tx: Tx, request: Request) -> Claim:
    if_it_may_run = select(jobs.c.wiring).where(jobs.c.name == request.job, MAY_RUN).scalar_subquery()
    # The lock on the worker's row makes a rescue wait for this claim, or this claim see that the rescue took place.
    is_held = exists().where(holds.c.scope == request.scope, holds.c.held)
    gate = select(if_it_may_run, is_held).where(heartbeats.c.id == request.worker_id).with_for_update(read=True)
    wiring, held = tx.execute(gate).first() or (None, False)
    if wiring != request.wiring or held:
        return Claim(wiring=wiring, held=wiring is not None and bool(held))
    if not (ids := _take_outbox_rows(tx, request) if request.ids is None else request.ids):
        return Claim()
    c = items.c
    first_attempt_at = func.coalesce(c.first_attempt_at, tx.now_sql)
    columns: Any = c.id, c.run_id, c.attempts, c.generation, first_attempt_at, c.key, c.payload, c.trace
    columns += c.item_group, c.own_period, c.again_from, c.revision
    query = select(*columns, claimable(tx, request)).where(c.id.in_(ids)).with_for_update()
    claimed = [Claimed._make(row[:-1]) for row in tx.execute(tx.dialect.using(query, items)) if row[-1]]
    if claimed:
        update = items.update().where(c.id.in_([item.id for item in claimed]))
        update = update.values(state=ItemState.RUNNING, token=request.token, worker_id=request.worker_id)
        tx.execute(update.values(started_at=tx.now_sql, first_attempt_at=first_attempt_at))
    return Claim(claimed, len(ids), wiring=wiring)


def claimable(tx: Tx, request: Request) -> Any:
    """To be selected as a column. As a condition, it would tempt the database to walk all of the job's queued items."""
    c = items.c
    waiting = (c.job == request.job) & (c.state == ItemState.QUEUED) & (c.due_at <= tx.now_sql)
    return waiting & (c.alone == request.isolated) & _SHUT_RUN.is_(None)


def _take_outbox_rows(tx: Tx, request: Request) -> list[int]:
    query = outbox.due_query(tx, request.job, outbox.lane_of(request.isolated), request.limit)
    rows = tx.execute(query.with_for_update(skip_locked=True)).all()
    tx.delete(tables.outbox, [row.id for row in rows])
    return [row.item_id for row in rows]
