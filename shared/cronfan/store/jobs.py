"""Stored jobs: their definitions, their cursors, and whether they are paused."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Boolean, bindparam, literal_column, select

from cronfan.errors import ConfigError
from cronfan.model import followers, planning
from cronfan.model.definition import Definition, read_definition
from cronfan.model.planning import Cursor
from cronfan.model.schedules import Timetable
from cronfan.store import links, upgrades
from cronfan.store.db.transaction import NOW, Tx
from cronfan.store.tables import jobs

MAY_RUN = literal_column("((NOT paused OR fenced) AND NOT awaits_upgrade)", Boolean)
"""For a query on jobs: whether the job's runs may be planned, started and scanned, and its items sent and claimed."""
_COLUMNS = select(
    *jobs.c["name", "definition", "plan_cursor", "orphaned"],
    jobs.c.paused & ~jobs.c.fenced,
    jobs.c.next_at,
    # A leader of format 1 does not set the flag.
    jobs.c.awaits_upgrade | upgrades.MUST_WAIT,
    MAY_RUN,
)


class Busy(Exception):
    """Someone else holds the job's lock. The leader rolls back, goes on with other jobs, and comes back later."""


_DEFINITION = select(jobs.c.definition).where(jobs.c.name == bindparam("name"))
_NAMED = _COLUMNS.where(jobs.c.name == bindparam("name"))
_LOCKED = {wait: _NAMED.with_for_update(skip_locked=not wait) for wait in (True, False)}
_UPDATE = jobs.update().where(jobs.c.name == bindparam("job"))
DUE = select(jobs.c.name).where(jobs.c.next_at <= NOW, MAY_RUN, ~jobs.c.orphaned).order_by(jobs.c.next_at)


@dataclass(frozen=True)
class StoredJob:
    """The JSON is read on use, so that one broken job cannot spoil a list of them."""

    name: str
    definition_json: str
    cursor_json: str | None
    orphaned: bool
    paused: bool
    """By an operator."""
    next_at: datetime | None
    awaits_upgrade: bool
    """It needs options that a living process of the previous release lacks."""
    may_run: bool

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
    """Give new jobs a row, so that they can be paused, limited and relayed. Only `define` makes them scheduled."""
    known = set(tx.execute(select(jobs.c.name)).scalars())
    if new := sorted(definitions.keys() - known):
        tx.insert_missing(
            jobs, [{"name": name, "definition": definitions[name].to_json(), "orphaned": True} for name in new]
        )


def introduce_with_followers(tx: Tx, names: Collection[str], definitions: Mapping[str, Definition]) -> None:
    """For a worker, which may start before any scheduler has seen its code, and must feed new followers even so."""
    wanted = followers.fed_by(names, definitions)
    new = {name for name in wanted - set(tx.execute(select(jobs.c.name)).scalars()) if definitions[name].each}
    introduce(tx, {name: definitions[name] for name in wanted})
    if new:
        links.define(tx, definitions, new)
    # A worker with earlier code must not unmark a job, so only those with new options are passed.
    if marked := {name: definitions[name] for name in wanted if definitions[name].needs_format_2}:
        upgrades.define(tx, marked)


def define(tx: Tx, definitions: Mapping[str, Definition]) -> None:
    """Make these the jobs that the leader plans. All others become orphans."""
    introduce(tx, definitions)
    for seen in everything(tx):
        # Only a job that changes is locked, so that one stuck lock keeps no scheduler from starting.
        if _changes(seen, definitions.get(seen.name), tx.now):
            stored = locked(tx, seen.name)
            if changes := _changes(stored, definitions.get(seen.name), tx.now):
                tx.execute(jobs.update().where(jobs.c.name == seen.name).values(changes))
    links.define(tx, definitions, definitions.keys())
    upgrades.define(tx, definitions)


def _changes(stored: StoredJob, definition: Definition | None, now: datetime) -> dict[str, object]:
    if definition is None:
        return {} if stored.orphaned else {"orphaned": True}
    try:
        cursor = cursor_under(stored, definition, now)
    except ConfigError:
        cursor = planning.edited(None, None, definition.timetable, now)
    values = {"definition": definition.to_json(), "orphaned": False} | _position(cursor, definition.timetable)
    same = (stored.definition_json, stored.orphaned, stored.cursor_json, stored.next_at) == tuple(values.values())
    return {} if same else values


def cursor_under(stored: StoredJob | None, definition: Definition, now: datetime) -> Cursor | None:
    """The job's cursor as it would be if a scheduler with this definition started now."""
    old = definition.timetable
    if stored is not None:
        try:
            old = stored.definition.timetable
            if old is not None:
                old.describe()
        except ConfigError:
            # What the broken schedule owes is best guessed by the new one.
            old = definition.timetable
    return planning.edited(stored.cursor if stored else None, old, definition.timetable, now)


def move_cursor(tx: Tx, name: str, cursor: Cursor, timetable: Timetable | None) -> None:
    tx.execute(_UPDATE, {"job": name, **_position(cursor, timetable)})


def set_paused(tx: Tx, name: str, paused: bool) -> None:
    tx.execute(jobs.update().where(jobs.c.name == name).values(paused=paused, fenced=False))
    upgrades.hold_or_release(tx, name)


def _position(cursor: Cursor | None, timetable: Timetable | None) -> dict[str, object]:
    text = _cursors().dump_json(cursor).decode() if cursor else None
    return {"plan_cursor": text, "next_at": planning.next_due(cursor, timetable)}


@cache
def _cursors() -> TypeAdapter[Cursor]:
    return TypeAdapter(Cursor)
