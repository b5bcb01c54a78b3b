"""Stored jobs: their definitions, their cursors, and whether they are paused."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import bindparam, select

from cronfan.errors import ConfigError
from cronfan.model import planning
from cronfan.model.definition import Definition, read_definition
from cronfan.model.planning import Cursor
from cronfan.model.schedules import Timetable
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.schema.tables import jobs

MAY_RUN = ~jobs.c.paused
"""For a query on jobs: whether the job's runs may be planned, started and scanned, and its items sent and claimed."""
_COLUMNS = select(*jobs.c["name", "definition", "plan_cursor", "orphaned", "paused", "next_at", "revision", "swap"])


class Busy(Exception):
    """Someone else holds the job's lock. The leader rolls back, goes on with other jobs, and comes back later."""


_DEFINITION = select(jobs.c.definition).where(jobs.c.name == bindparam("name"))
_NAMED = _COLUMNS.where(jobs.c.name == bindparam("name"))
_SEVERAL = _COLUMNS.where(jobs.c.name.in_(bindparam("names", expanding=True))).order_by(jobs.c.name)
_LOCKED = {wait: _NAMED.with_for_update(skip_locked=not wait) for wait in (True, False)}
_UPDATE = jobs.update().where(jobs.c.name == bindparam("job"))
_UPDATE_SEVERAL = jobs.update().where(jobs.c.name.in_(bindparam("names", expanding=True)))
DUE = select(jobs.c.name).where(jobs.c.next_at <= NOW, MAY_RUN, ~jobs.c.orphaned).order_by(jobs.c.next_at)


@dataclass(frozen=True)
class StoredJob:
    """The JSON is read on use, so that one broken job cannot spoil a list of them."""

    name: str
    definition_json: str
    cursor_json: str | None
    orphaned: bool
    paused: bool
    next_at: datetime | None
    revision: int | None = None
    """The fingerprint of the current one."""
    swap: int | None = None
    """Equal for the jobs that one deploy removed and added."""

    @property
    def definition(self) -> Definition:
        return read_definition(self.definition_json)

    @property
    def cursor(self) -> Cursor | None:
        try:
            return _cursors().validate_json(self.cursor_json) if self.cursor_json else None
        except ValidationError:
            raise ConfigError("its stored cursor cannot be read; set cronfan_jobs.plan_cursor to NULL") from None


def everything(tx: Tx) -> list[StoredJob]:
    return [StoredJob(*row) for row in tx.execute(_COLUMNS.order_by(jobs.c.name))]


def get(tx: Tx, name: str) -> StoredJob | None:
    row = tx.execute(_NAMED, {"name": name}).first()
    return StoredJob(*row) if row else None


def locked(tx: Tx, name: str, *, wait: bool = True) -> StoredJob:
    """Whoever creates or starts a job's runs, or stores a repair, holds this lock. Jobs are never deleted."""
    row = tx.execute(_LOCKED[wait], {"name": name}).first()
    if row is None:
        raise Busy(name)
    return StoredJob(*row)


def lock_free_ones(tx: Tx, names: Collection[str]) -> list[StoredJob]:
    """`locked`, for those of the jobs whose locks nobody else holds."""
    query = tx.dialect.using(_SEVERAL, jobs).with_for_update(skip_locked=True)
    return [StoredJob(*row) for row in tx.execute(query, {"names": list(names)})]


def definitions_of(tx: Tx, names: Collection[str]) -> dict[str, Definition]:
    """`definition_or_default` for each."""
    found = {row.name: read_or_default(row.definition) for row in tx.execute(_SEVERAL, {"names": list(names)})}
    return {name: found.get(name) or Definition() for name in names}


def definition_or_default(tx: Tx, name: str) -> Definition:
    """For work that has to go on even if the definition is unreadable."""
    stored = tx.execute(_DEFINITION, {"name": name}).scalar()
    return read_or_default(stored) if stored else Definition()


def read_or_default(stored: str) -> Definition:
    try:
        return read_definition(stored)
    except ConfigError:
        return Definition()


def definitions(tx: Tx) -> dict[str, Definition]:
    return {name: read_or_default(stored) for name, stored in tx.execute(select(jobs.c.name, jobs.c.definition))}


def due(tx: Tx) -> list[str]:
    return list(tx.timed(DUE).scalars())


def introduce(tx: Tx, definitions: Mapping[str, Definition]) -> None:
    """Give new jobs a row, so that they can be paused, limited and relayed. They are not scheduled yet."""
    if new := sorted(definitions.keys() - names(tx)):
        tx.insert_missing(
            jobs, [{"name": name, "definition": definitions[name].to_json(), "orphaned": True} for name in new]
        )


def names(tx: Tx) -> set[str]:
    return set(tx.execute(select(jobs.c.name)).scalars())


def is_defined_as(stored: StoredJob, definition: Definition, cursor: Cursor | None) -> bool:
    found = stored.definition_json, stored.orphaned, stored.cursor_json, stored.next_at
    return found == tuple(_defined(definition, cursor).values())


def save(tx: Tx, name: str, definition: Definition, cursor: Cursor | None) -> None:
    tx.execute(_UPDATE, {"job": name, **_defined(definition, cursor)})


def orphan(tx: Tx, name: str) -> None:
    tx.execute(_UPDATE, {"job": name, "orphaned": True})


def set_swap(tx: Tx, names: Collection[str], swap: int | None) -> None:
    tx.execute(_UPDATE, [{"job": name, "swap": swap} for name in sorted(names)])


def removed_in(tx: Tx, swap: int) -> list[str]:
    query = select(jobs.c.name).where(jobs.c.swap == swap, jobs.c.orphaned)
    return list(tx.execute(query.order_by(jobs.c.name)).scalars())


def stop_expecting(tx: Tx, name: str) -> None:
    """For an orphan, whose missed periods are then no problem. It keeps its cursor, and owes them if it comes back."""
    tx.execute(_UPDATE, {"job": name, "next_at": None})


def move_cursors(tx: Tx, names: Collection[str], cursor: Cursor, timetable: Timetable | None) -> None:
    tx.execute(_UPDATE_SEVERAL, {"names": list(names), **_position(cursor, timetable)})


def set_paused(tx: Tx, name: str, paused: bool) -> None:
    tx.execute(_UPDATE, {"job": name, "paused": paused})
    tx.wake(name)


def _defined(definition: Definition, cursor: Cursor | None) -> dict[str, object]:
    return {"definition": definition.to_json(), "orphaned": False} | _position(cursor, definition.timetable)


def _position(cursor: Cursor | None, timetable: Timetable | None) -> dict[str, object]:
    text = _cursors().dump_json(cursor).decode() if cursor else None
    return {"plan_cursor": text, "next_at": planning.next_due(cursor, timetable)}


@cache
def _cursors() -> TypeAdapter[Cursor]:
    return TypeAdapter(Cursor)
