"""Finding items, and what operators do to them."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import Select, func, select

from cronfan.model.item_states import ItemState, Lane
from cronfan.store import outbox
from cronfan.store.counting import AtLeast, Cap, in_index_order, item_beyond
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.outbox import OutboxRow
from cronfan.store.tables import attempts, items, runs

Position = tuple[int, int]
"""A place in a list of items: run id, item id."""


@dataclass(frozen=True)
class Filter:
    job: str
    run_id: int | None = None
    key: str | None = None
    error: str | None = None
    """Text that the last error contains, in any case."""
    exact_error: str | None = None
    """A whole last error, as `dead_groups` gives it."""
    item_id: int | None = None

    @property
    def picks_items(self) -> bool:
        """Whether it takes some items out of a run rather than the run as a whole."""
        return any(part is not None for part in (self.key, self.error, self.exact_error, self.item_id))


@dataclass(frozen=True)
class StoredItem:
    id: int
    job: str
    period: str | None
    key: str
    state: ItemState
    attempts: int
    payload: Any
    finished_at: datetime | None
    last_error: str | None
    created_at: datetime
    due_at: datetime
    first_attempt_at: datetime | None
    started_at: datetime | None
    run_id: int

    @property
    def position(self) -> Position:
        return self.run_id, self.id


@dataclass(frozen=True)
class Attempt:
    number: int
    ending: str
    worker: str
    started_at: datetime
    finished_at: datetime
    seconds: float | None
    error: str | None
    traceback: str | None
    exit_code: int | None
    output: str | None


@dataclass(frozen=True)
class ErrorGroup:
    job: str
    error: str
    count: int
    last_at: datetime
    example_id: int


def positions(tx: Tx, match: Filter, state: ItemState, limit: int, before: Position | None = None) -> list[Position]:
    """Matching items, newest first."""
    c = items.c
    query = _matching(tx, select(c.run_id, c.id), match, state)
    if before is not None:
        query = query.where(tx.dialect.beyond((c.run_id, c.id), before, descending=True))
    if match.key is not None:
        # Left to sort, a database might walk the whole index by state to find one key.
        return sorted(((run_id, item_id) for run_id, item_id in tx.execute(query)), reverse=True)[:limit]
    query = query.order_by(c.run_id.desc(), c.id.desc()).limit(tx.dialect.first(limit))
    return [
        (run_id, item_id) for run_id, item_id in tx.execute(tx.dialect.using(query, items, "cronfan_items_by_state"))
    ]


def count(tx: Tx, match: Filter, state: ItemState) -> int:
    return int(tx.execute(_matching(tx, select(func.count()).select_from(items), match, state)).scalar_one())


def ids_with_key(tx: Tx, jobs: Collection[str], key: str, limit: int) -> list[int]:
    found = tx.execute(select(items.c.id).where(items.c.job.in_(jobs), items.c.key == key)).scalars()
    return sorted(found, reverse=True)[:limit]


def load(tx: Tx, ids: Sequence[int]) -> list[StoredItem]:
    """The items that exist, in the order of the ids."""
    period = select(runs.c.period).where(runs.c.id == items.c.run_id).scalar_subquery().label("period")
    found = {}
    for start in range(0, len(ids), 1000):
        for row in tx.execute(select(items, period).where(tx.dialect.is_in(items.c.id, ids[start : start + 1000]))):
            found[row.id] = from_row(StoredItem, row, state=ItemState(row.state), payload=json.loads(row.payload))
    return [found[item_id] for item_id in ids if item_id in found]


def attempts_of(tx: Tx, item_id: int, limit: int = 100) -> list[Attempt]:
    """The last attempts, oldest first."""
    query = select(*(attempts.c[name] for name in Attempt.__annotations__)).where(attempts.c.item_id == item_id)
    return [Attempt(*row) for row in tx.execute(query.order_by(attempts.c.id.desc()).limit(limit))][::-1]


def last_tracebacks(tx: Tx, ids: Collection[int]) -> dict[int, str | None]:
    c = attempts.c
    last = (
        tx.execute(select(func.max(c.id)).where(tx.dialect.is_in(c.item_id, ids)).group_by(c.item_id)).scalars().all()
    )
    rows = tx.execute(select(c.item_id, c.output, c.traceback).where(tx.dialect.is_in(c.id, last)))
    return {item_id: output or traceback for item_id, output, traceback in rows}


def dead_groups(tx: Tx, jobs: Collection[str], limit: int, offset: int, cap: Cap | None) -> list[ErrorGroup]:
    """Dead items by job and error, the largest group first. If they are more than the cap, only some are grouped."""
    where = items.c.job.in_(jobs), items.c.state == ItemState.DEAD
    columns = items.c.id, items.c.job, items.c.last_error, items.c.finished_at
    if cap is None or tx.execute(select(item_beyond(cap, *where))).scalar() is None:
        return _groups(tx, select(*columns).where(*where), limit, offset)
    groups = _groups(tx, in_index_order(*columns).where(*where).limit(cap.most // 2), limit, offset)
    cap.reached = True
    return [replace(group, count=AtLeast(group.count)) for group in groups]


def _groups(tx: Tx, dead: Any, limit: int, offset: int) -> list[ErrorGroup]:
    c = dead.subquery().c
    query = select(c.job, func.min(c.last_error), func.count(), func.max(c.finished_at), func.max(c.id))
    query = query.group_by(c.job, tx.dialect.exactly(c.last_error))
    query = query.order_by(func.count().desc(), func.max(c.id).desc()).limit(limit).offset(offset)
    return [ErrorGroup(*row) for row in tx.execute(query)]


def deaths(tx: Tx, jobs: Collection[str]) -> dict[int, tuple[str, datetime]]:
    """Every dead item's job and time of death, by id."""
    c = items.c
    rows = tx.execute(select(c.id, c.job, c.finished_at).where(c.job.in_(jobs), c.state == ItemState.DEAD))
    return {item_id: (job, died_at) for item_id, job, died_at in rows}


def revive(tx: Tx, job: str, ids: Collection[int], state: ItemState) -> int:
    """Queue again, with a fresh set of attempts, those of the items that are still in `state`."""
    revived = [item_id for item_id, current in _lock(tx, ids) if current == state]
    fresh = items.update().values(state=ItemState.QUEUED, attempts=0, interruptions=0, alone=False, finished_at=None)
    tx.execute(fresh.values(due_at=tx.now).where(tx.dialect.is_in(items.c.id, revived)))
    outbox.add(tx, job, [OutboxRow(item_id, tx.now, Lane.WORK) for item_id in revived])
    return len(revived)


def cancel(tx: Tx, ids: Collection[int]) -> int:
    """Cancel the queued and the dead among the items. Running ones are marked, so that they never retry."""
    states = _lock(tx, ids)
    stopped = [item_id for item_id, state in states if state in (ItemState.QUEUED, ItemState.DEAD)]
    running = [item_id for item_id, state in states if state == ItemState.RUNNING]
    tx.execute(
        items.update()
        .where(tx.dialect.is_in(items.c.id, stopped))
        .values(state=ItemState.CANCELLED, finished_at=tx.now)
    )
    tx.execute(items.update().where(tx.dialect.is_in(items.c.id, running)).values(cancelling=True))
    return len(stopped)


def _lock(tx: Tx, ids: Collection[int]) -> Sequence[Any]:
    query = select(items.c.id, items.c.state).where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id)
    return list(tx.execute(tx.dialect.using(query.with_for_update(), items)).all())


def _matching(tx: Tx, query: Select[Any], match: Filter, state: ItemState) -> Select[Any]:
    c = items.c
    query = query.where(c.job == match.job)
    # With a key, the other tests are made expressions, which leaves the index by key as the only choice.
    query = (
        query.where(c.state == state) if match.key is None else query.where(c.key == match.key, c.state + "" == state)
    )
    if match.run_id is not None:
        # As a range it stays part of the order, which only the index by state can give.
        query = query.where(c.run_id.between(match.run_id, match.run_id))
    if match.item_id is not None:
        query = query.where(c.id == match.item_id)
    if match.error is not None:
        query = query.where(c.last_error.icontains(match.error, autoescape=True))
    if match.exact_error is not None:
        query = query.where(tx.dialect.exactly(c.last_error) == tx.dialect.exactly(match.exact_error))
    return query
