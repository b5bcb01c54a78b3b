"""The places of items in their groups. An item is parked until `admission` lets it in, and leaves when it ends.

Whoever changes a group only appends a check for it, and takes no lock on it. So an app's open transaction holds up
nobody, and the check commits with the change, which leaves no group stuck after a crash.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import func, select

from cronfan.model.facts import BlockedGroup
from cronfan.model.item_states import PARKED, ItemState
from cronfan.store import jobs
from cronfan.store.counting import AtLeast, Cap
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.queries import BY_ID
from cronfan.store.tables import group_checks, group_items, items


class Place(NamedTuple):
    group: str
    due_at: datetime


def leave(tx: Tx, ids: Collection[int]) -> None:
    """For locked items. Those that have no place are passed over."""
    if not ids:
        return
    if tx.dialect.single_statements:
        tx.dialect.leave_groups(tx, ids)
        return
    c = group_items.c
    found = tx.execute(select(c.item_id, c.job, c.item_group).where(tx.dialect.is_in(c.item_id, ids))).all()
    if found:
        tx.delete(group_items, [row.item_id for row in found])
        _check(tx, [(row.job, row.item_group, tx.now) for row in found])


def park(tx: Tx, job: str, places: Mapping[int, Place], *, ordered: bool = False) -> None:
    """Put locked items at the back of their groups, or in ordered ones back where their ids belong."""
    if not places:
        return
    leave(tx, places)
    tx.execute(items.update().where(tx.dialect.is_in(items.c.id, places)).values(due_at=PARKED))
    rows = [
        {"item_id": item_id, "job": job, "item_group": place.group, "due_at": BY_ID if ordered else place.due_at}
        for item_id, place in places.items()
    ]
    tx.insert(group_items, rows)
    _check(tx, [(job, *place) for place in places.values()])


def park_revived(tx: Tx, job: str, ids: Collection[int], due_at: datetime) -> Collection[int]:
    """Of items that a repair has queued, park those that must wait for their groups, and return their ids."""
    query = select(items.c.id, items.c.item_group).where(tx.dialect.is_in(items.c.id, ids))
    places = {item_id: Place(group, due_at) for item_id, group in tx.execute(query) if group is not None}
    if not places:
        return ()
    if (definition := jobs.definition_or_default(tx, job)).per_group is None:
        leave(tx, places)
        return ()
    park(tx, job, places, ordered=definition.ordered)
    return places.keys()


def largest(tx: Tx, job: str, limit: int, cap: Cap | None = None) -> list[tuple[str, int]]:
    """The groups with the most parked items, and how many. If they are more than the cap, only some are counted."""
    c = group_items.c
    parked = select(c.item_group).where(c.job == job, ~c.admitted)
    capped = cap is not None and tx.execute(parked.offset(cap.most).limit(1)).first() is not None
    if cap and capped:
        cap.reached, parked = True, parked.limit(cap.most)
    group = parked.subquery().c.item_group
    query = select(group, func.count()).group_by(group).order_by(func.count().desc(), group).limit(limit)
    return [(name, AtLeast(count) if capped else count) for name, count in tx.execute(query)]


def blocked(tx: Tx, job: str, limit: int) -> list[BlockedGroup]:
    c = items.c
    has_place = select(group_items.c.item_id).where(group_items.c.item_id == c.id).scalar_subquery().is_not(None)
    query = select(c.item_group, c.key, c.finished_at).where(c.job == job, c.state == ItemState.DEAD, has_place)
    return [BlockedGroup(*row) for row in tx.execute(query.order_by(c.run_id, c.id).limit(limit))]


def _check(tx: Tx, checks: Iterable[tuple[str, str, datetime]]) -> None:
    rows = [{"job": job, "item_group": group, "due_at": due_at} for job, group, due_at in dict.fromkeys(checks)]
    tx.insert(group_checks, rows)
