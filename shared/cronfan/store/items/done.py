"""Reading done items, for the jobs that follow them."""

from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select

from cronfan.model.item_states import ERASED, ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import items, runs

RunOfJob = tuple[str, int]


class Parent(NamedTuple):
    """What an item hands on to its followers."""

    id: int
    job: str
    run_id: int
    key: str
    state: str
    generation: int
    payload: str
    result: str | None
    trace: str | None
    redo_followers: str | None
    item_group: str | None
    own_period: str | None
    again_from: int | None
    started_at: datetime | None
    revision: int | None
    period: str | None


_period = select(runs.c.period).where(runs.c.id == items.c.run_id).scalar_subquery()
_PARENTS = select(*items.c[Parent._fields[:-1]], _period)
_ONE_PARENT = _PARENTS.where(items.c.id == bindparam("item_id"))


def parents(tx: Tx, ids: Collection[int]) -> list[Parent]:
    if not ids:
        return []
    if len(ids) == 1:
        # Each ctx.session transaction comes here, and building a statement costs more than running it.
        found = tx.execute(_ONE_PARENT, {"item_id": next(iter(ids))})
    else:
        found = tx.execute(_PARENTS.where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id))
    return [Parent._make(row) for row in found]


def owed_to(
    tx: Tx, parent: RunOfJob, follower: RunOfJob, after: int, limit: int, *, by_result: bool
) -> list[tuple[int, bool]]:
    """A page of the parent's done items: each id, and whether the follower lacks an item for it."""
    c, other = items.c, items.alias("follower").c
    fed = select(other.id).where(other.job == follower[0], other.key == c.key, other.run_id == follower[1])
    owed: Any = fed.scalar_subquery().is_(None) & (c.payload != ERASED)
    if by_result:
        owed &= c.result.is_(None) | (c.result != "null")
    return _page(tx, select(c.id, owed), parent, after, limit)


def _page(tx: Tx, query: Any, run: RunOfJob, after: int, limit: int) -> list[Any]:
    c, (job, run_id) = items.c, run
    query = query.where(c.job == job, c.state == ItemState.DONE, c.run_id <= run_id)
    query = query.where(tx.dialect.beyond((c.run_id, c.id), (run_id, after))).order_by(c.run_id, c.id)
    return list(tx.execute(tx.dialect.using(query.limit(tx.dialect.first(limit)), items, "cronfan_items_by_state")))
