"""Stored jobs: their definitions, their cursors, and whether they are paused."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import select

from cronfan.errors import ConfigError
from cronfan.model import planning
from cronfan.model.definition import Definition, read_definition
from cronfan.model.planning import Cursor
from cronfan.model.schedules import Timetable
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import jobs

_COLUMNS = select(jobs.c.name, jobs.c.definition, jobs.c.plan_cursor, jobs.c.orphaned, jobs.c.paused, jobs.c.next_at)


@dataclass(frozen=True)
class StoredJob:
    """The JSON is read on use, so that one broken job cannot spoil a list of them."""

    name: str
    definition_json: str
    cursor_json: str | None
    orphaned: bool
    paused: bool
    next_at: datetime | None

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


def get(tx: Tx, name: str, *, lock: bool = False) -> StoredJob | None:
    query = _COLUMNS.where(jobs.c.name == name)
    row = tx.execute(query.with_for_update() if lock else query).first()
    return StoredJob(*row) if row else None


def locked(tx: Tx, name: str) -> StoredJob:
    """Whoever creates or starts a job's runs holds this lock. Jobs are never deleted."""
    return StoredJob(*tx.execute(_COLUMNS.where(jobs.c.name == name).with_for_update()).one())


def definition_or_default(tx: Tx, name: str) -> Definition:
    """For work that has to go on even if the definition is unreadable."""
    stored = get(tx, name)
    try:
        return stored.definition if stored else Definition()
    except ConfigError:
        return Definition()


def due(tx: Tx) -> list[str]:
    query = select(jobs.c.name).where(jobs.c.next_at <= tx.now_sql, ~jobs.c.paused, ~jobs.c.orphaned)
    return list(tx.execute(query.order_by(jobs.c.next_at)).scalars())


def followers(tx: Tx, name: str) -> list[str]:
    """The jobs whose `after` is this one."""
    mentions = jobs.c.definition.contains(f'"after":"{name}"', autoescape=True)
    found = tx.execute(select(jobs.c.name).where(mentions, ~jobs.c.orphaned).order_by(jobs.c.name)).scalars().all()
    return [follower for follower in found if definition_or_default(tx, follower).after == name]


def introduce(tx: Tx, definitions: Mapping[str, Definition]) -> None:
    """Give new jobs a row, so that they can be paused, limited and relayed. Only `define` makes them scheduled."""
    known = set(tx.execute(select(jobs.c.name)).scalars())
    if new := sorted(definitions.keys() - known):
        tx.insert_missing(
            jobs, [{"name": name, "definition": definitions[name].to_json(), "orphaned": True} for name in new]
        )


def define(tx: Tx, definitions: Mapping[str, Definition]) -> None:
    """Make these the jobs that the leader plans. All others become orphans."""
    introduce(tx, definitions)
    for row in tx.execute(_COLUMNS.order_by(jobs.c.name).with_for_update()).all():
        stored = StoredJob(*row)
        update = jobs.update().where(jobs.c.name == stored.name)
        if (definition := definitions.get(stored.name)) is None:
            if not stored.orphaned:
                tx.execute(update.values(orphaned=True))
            continue
        try:
            cursor = cursor_under(stored, definition, tx.now)
        except ConfigError:
            cursor = planning.edited(None, None, definition.timetable, tx.now)
        values = {"definition": definition.to_json(), "orphaned": False} | _position(cursor, definition.timetable)
        if (stored.definition_json, stored.orphaned, stored.cursor_json, stored.next_at) != tuple(values.values()):
            tx.execute(update.values(values))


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
    tx.execute(jobs.update().where(jobs.c.name == name).values(_position(cursor, timetable)))


def set_paused(tx: Tx, name: str, paused: bool) -> None:
    tx.execute(jobs.update().where(jobs.c.name == name).values(paused=paused))
    tx.wake(name)


def _position(cursor: Cursor | None, timetable: Timetable | None) -> dict[str, object]:
    text = _cursors().dump_json(cursor).decode() if cursor else None
    return {"plan_cursor": text, "next_at": planning.next_due(cursor, timetable)}


@cache
def _cursors() -> TypeAdapter[Cursor]:
    return TypeAdapter(Cursor)
