"""Unfinished items whose follower has been linked to another parent, and must get their keys from that one."""

from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import case, exists, literal, select

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import GATHERS, NO_RUN, handovers, items, runs

_c, _item = handovers.c, items.c


def _of_item(column: Any) -> Any:
    return select(column).select_from(items).where(_item.id == _c.item_id).scalar_subquery()


# One that is running feeds by the links of its worker's code, and so is looked at afterwards.
_WAITS = (_item.state == ItemState.RUNNING) | (_c.until_done & (_item.state != ItemState.DONE))
READY = select(_c.id).where(_of_item(case((_WAITS, 1))).is_(None))
FIRST_READY = select(READY.limit(1).subquery())


class Handover(NamedTuple):
    id: int
    follower: str
    key: str | None
    """None if the item has been pruned."""
    period: str | None


def add(tx: Tx, follower: str, job: str, states: Collection[ItemState], *where: Any, until_done: bool = False) -> None:
    unfinished = select(literal(follower), _item.id, literal(until_done))
    unfinished = unfinished.where(_item.job == job, _item.state.in_(states), *where)
    # A handover goes by period and key, which do not tell one parent's child from another's.
    unfinished = unfinished.where(_item.run_id < GATHERS)
    tx.execute(handovers.insert().from_select(["job", "item_id", "until_done"], unfinished))


def enqueued_and_known_to(jobs: Collection[str]) -> Any:
    """For `add`: the item is in no run, and one of these jobs has its key too."""
    other = items.alias().c
    return (_item.run_id == NO_RUN) & exists().where(
        other.job.in_(jobs), other.key == _item.key, other.run_id == NO_RUN
    )


def stop_waiting(tx: Tx, follower: str, feeders: Collection[str]) -> None:
    """For the items of jobs that are not among the follower's feeders any more."""
    waiting = handovers.update().where(_c.job == follower, _c.until_done, _of_item(_item.job).not_in(feeders))
    tx.execute(waiting.values(until_done=False))


def ready(tx: Tx, limit: int) -> list[Handover]:
    period = select(runs.c.period).where(runs.c.id == _item.run_id).scalar_subquery()
    query = READY.add_columns(_c.job, _of_item(_item.key), _of_item(period))
    return [Handover(*row) for row in tx.execute(query.order_by(_c.id).limit(limit))]


def discard(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(handovers, ids)
