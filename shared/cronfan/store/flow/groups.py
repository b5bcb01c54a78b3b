"""The places of items in their groups. An item is parked until `engine.admitting` lets it in, and leaves when it ends.

Whoever changes a group only appends a check for it, and takes no lock on it. So an app's open transaction holds up
nobody, and the check commits with the change, which leaves no group stuck after a crash.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import bindparam, case, exists, false, func, select, true

from cronfan.model.caps import AtLeast, Cap
from cronfan.model.facts import BlockedGroup
from cronfan.model.item_states import PARKED, ItemState
from cronfan.store.db.hints import unindexed
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.dialects.interface.queries import BY_ID
from cronfan.store.jobs import definitions
from cronfan.store.schema.tables import group_checks, group_items, items, jobs, repairs

_c, _check = group_items.c, group_checks.c
_first_due = select(_check.due_at).where(_check.job == jobs.c.name).order_by(_check.due_at).limit(1).scalar_subquery()
JOBS_WITH_DUE_CHECKS = select(jobs.c.name).where(exists(select(_check.id)), _first_due <= NOW)


class Check(NamedTuple):
    """A group that has changed."""

    id: int
    group: str
    first_parked: int | None
    second_parked: int | None
    admitted: int
    """How many of its items are let in. They are counted only if any is parked."""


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
        _add_checks(tx, [(row.job, row.item_group, tx.now) for row in found])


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
    _add_checks(tx, [(job, *place) for place in places.values()])


def park_revived(tx: Tx, job: str, ids: Collection[int], due_at: datetime) -> Collection[int]:
    """Of items that a repair has queued, park those that must wait for their groups, and return their ids."""
    query = select(items.c.id, items.c.item_group).where(tx.dialect.is_in(items.c.id, ids))
    places = {item_id: Place(group, due_at) for item_id, group in tx.execute(query) if group is not None}
    if not places:
        return ()
    if (definition := definitions.definition_or_default(tx, job)).per_group is None:
        leave(tx, places)
        return ()
    park(tx, job, places, ordered=definition.ordered)
    return places.keys()


def rename(tx: Tx, wanted: Mapping[int, str | None]) -> dict[int, str]:
    """Give locked items these groups, where one is named. Returns the new groups of those that had another."""
    if not (named := {item_id: group for item_id, group in wanted.items() if group is not None}):
        return {}
    present = tx.execute(select(items.c.id, items.c.item_group).where(tx.dialect.is_in(items.c.id, named)))
    if moved := {id_: named[id_] for id_, group in present if group != named[id_]}:
        rows = [{"moved": id_, "item_group": group} for id_, group in moved.items()]
        tx.execute(items.update().where(items.c.id == bindparam("moved")), rows)
    return moved


def line_up(tx: Tx, job: str, moved: Mapping[int, str]) -> None:
    """Those of the locked items that are queued go to the back of their new groups."""
    c = items.c
    due_in_group = select(_c.due_at).where(_c.item_id == c.id).scalar_subquery()
    query = select(c.id, c.due_at, due_in_group)
    queued = tx.execute(query.where(tx.dialect.is_in(c.id, moved), unindexed(c.state) == ItemState.QUEUED))
    park(tx, job, {id_: Place(moved[id_], in_group if own == PARKED else own) for id_, own, in_group in queued})


def due_checks(tx: Tx, job: str, limit: int, *, unless_under_repair: bool) -> list[Check]:
    # Asked in a statement of its own, a repair could have ended since the line was read.
    conditions = [~exists().where(repairs.c.job == job)] if unless_under_repair else []
    first = _in_line(job, _check.item_group).limit(1).scalar_subquery().label("first_parked")
    query = select(_check.id, _check.item_group, _check.due_at, first)
    query = query.where(_check.job == job, _check.due_at <= tx.now_sql, *conditions)
    query = query.order_by(_check.due_at, _check.id).limit(tx.dialect.first(limit))
    due = tx.dialect.using(query, group_checks, "cronfan_group_checks_due").subquery().c
    second = _in_line(job, due.item_group).limit(1).offset(1)
    admitted = select(func.count()).where(_c.job == job, _c.item_group == due.item_group, _c.admitted == true())
    figures = (case((due.first_parked.is_not(None), each.scalar_subquery())) for each in (second, admitted))
    rows = tx.execute(select(due.id, due.item_group, due.first_parked, *figures).order_by(due.due_at, due.id))
    return [Check._make(row) for row in rows]


def discard_checks(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(group_checks, ids)


def first_in_line(tx: Tx, job: str, group: str, limit: int) -> list[int]:
    return list(tx.execute(_in_line(job, group).limit(tx.dialect.first(limit))).scalars())


def admit_due(tx: Tx, ids: Collection[int]) -> set[int]:
    """Of locked items that are parked, let in those that are due, and return their ids."""
    places = select(_c.item_id, _c.due_at <= tx.now_sql).where(tx.dialect.is_in(_c.item_id, ids))
    if due := {item_id for item_id, is_due in tx.execute(places) if is_due}:
        tx.execute(group_items.update().where(tx.dialect.is_in(_c.item_id, due)).values(admitted=True))
    return due


def _in_line(job: str, group: Any) -> Any:
    query = select(_c.item_id).where(_c.job == job, _c.item_group == group, _c.admitted == false())
    return query.order_by(_c.due_at, _c.item_id)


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


def _add_checks(tx: Tx, checks: Iterable[tuple[str, str, datetime]]) -> None:
    rows = [{"job": job, "item_group": group, "due_at": due_at} for job, group, due_at in dict.fromkeys(checks)]
    tx.insert(group_checks, rows)
