"""The rows of limits. Each is a lock, and holds the limit's clock and who waits at it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import case, func, select

from cronfan.model.definition import Definition
from cronfan.model.item_states import ItemState
from cronfan.model.turns import Mark
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import items, limits


class LockedLimit(NamedTuple):
    name: str
    rate_at: datetime | None
    """When the rate next allows a start."""
    marks: list[Mark]


def locked(tx: Tx, name: str) -> LockedLimit:
    query = select(limits.c.rate_at, limits.c.marks).where(limits.c.name == name).with_for_update()
    if (row := tx.execute(query).first()) is None:
        tx.insert_missing(limits, [{"name": name}])
        row = tx.execute(query).one()
    return LockedLimit(name, row.rate_at, _marks().validate_json(row.marks or "[]"))


def save(tx: Tx, name: str, rate_at: datetime, marks: Sequence[Mark] = ()) -> None:
    stored_marks = _marks().dump_json(list(marks)).decode()
    tx.execute(limits.update().where(limits.c.name == name).values(rate_at=rate_at, marks=stored_marks))


def lock(tx: Tx, name: str, *, wait: bool = False) -> bool:
    """Use a row as a plain lock. Without `wait`, it returns False if someone else holds it."""
    row = select(limits.c.name).where(limits.c.name == name)
    if tx.execute(locking := row.with_for_update(skip_locked=not wait)).first():
        return True
    if tx.execute(row).first():
        return False
    tx.insert_missing(limits, [{"name": name}])
    return tx.execute(locking).first() is not None


def calls_under_way(tx: Tx, of_jobs: Mapping[str, Definition]) -> int:
    """The items of a batch share their token."""
    c, batched = items.c, [name for name, definition in of_jobs.items() if definition.batch]
    count = func.count(case((c.job.in_(batched), c.token), else_=c.id).distinct()) if batched else func.count()
    return int(tx.execute(select(count).where(c.job.in_(list(of_jobs)), c.state == ItemState.RUNNING)).scalar_one())


@cache
def _marks() -> TypeAdapter[list[Mark]]:
    return TypeAdapter(list[Mark])
