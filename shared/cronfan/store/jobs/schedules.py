"""Schedules that are set at run time. Each due time becomes one item, and a stored cursor prevents repeats."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Select, Text, cast, exists, func, select

from cronfan.model import planning
from cronfan.model.definition import CatchUp
from cronfan.model.planning import Cursor
from cronfan.model.schedules import Timetable
from cronfan.store.db.transaction import NOW, Sql, Tx
from cronfan.store.jobs.definitions import MAY_RUN
from cronfan.store.schema.tables import jobs, schedules

_c = schedules.c
_WHICH = "WHERE job = :job AND name = :name"
_INSERT = """
INSERT INTO cronfan_schedules (job, name, timetable, catch_up, payload, plan_cursor, next_at)
VALUES (:job, :name, :timetable, :catch_up, :payload, :plan_cursor, :next_at) """
_FIND = f"SELECT timetable, catch_up, payload, plan_cursor FROM cronfan_schedules {_WHICH}"
# Changing the row locks it, and lets a transaction with an older snapshot read it as it is now.
_TAKE = f"""
UPDATE cronfan_schedules SET catch_up = :catch_up, payload = :payload, revision = :revision, next_at = :now {_WHICH}"""
_MOVE = f"UPDATE cronfan_schedules SET timetable = :timetable, plan_cursor = :plan_cursor, next_at = :next_at {_WHICH}"
_first_due = select(_c.next_at).where(_c.job == jobs.c.name).order_by(_c.next_at).limit(1).scalar_subquery()
JOBS_WITH_DUE_SCHEDULES = select(jobs.c.name).where(
    exists(select(_c.job)), MAY_RUN, ~jobs.c.orphaned, _first_due <= NOW
)


@dataclass(frozen=True)
class Stored:
    name: str
    timetable: Timetable
    catch_up: CatchUp
    payload: str
    next_at: datetime | None


@dataclass(frozen=True)
class Due(Stored):
    cursor: Cursor
    revision: int | None


def put(sql: Sql, job: str, name: str, timetable: Timetable, catch_up: CatchUp, payload: str, revision: int) -> None:
    """In plain SQL, for the caller's transaction. The leader passes over a row that this has locked."""
    dialect, wanted = sql.dialect, (_dump(timetable), catch_up, payload)
    values: dict[str, Any] = dict(zip(("timetable", "catch_up", "payload"), wanted, strict=True))
    values |= {"job": job, "name": dialect.key_parameter(name), "revision": revision}
    if [tuple(row)[:3] for row in sql.rows(_FIND, values)] == [wanted]:
        return

    def position(cursor: Cursor | None) -> dict[str, Any]:
        next_at = planning.next_due(cursor, timetable)
        assert next_at is not None
        return values | {"plan_cursor": _dump(cursor), "next_at": dialect.time_parameter(next_at)}

    sql.rows(_INSERT + dialect.skip_known_rows.format(column="job"), position(Cursor(sql.now, looks_back=False)))
    sql.rows(_TAKE, values | {"now": dialect.time_parameter(sql.now)})
    ((old, _, _, cursor),) = sql.rows(_FIND, values)
    sql.rows(_MOVE, position(planning.edited(_cursor(cursor), _timetable(old), timetable, sql.now)))


def is_set(sql: Sql, job: str, name: str) -> bool:
    return bool(sql.rows(_FIND, {"job": job, "name": sql.dialect.key_parameter(name)}))


def remove(sql: Sql, job: str, name: str) -> bool:
    found = is_set(sql, job, name)
    sql.rows(f"DELETE FROM cronfan_schedules {_WHICH}", {"job": job, "name": sql.dialect.key_parameter(name)})
    return found


def of_job(tx: Tx, job: str, limit: int | None = None, offset: int = 0, containing: str = "") -> list[Stored]:
    query = select(schedules).where(_c.job == job).order_by(_c.name).limit(limit).offset(offset or None)
    if containing:
        # As text, since MySQL stores names as bytes, which have no case.
        query = query.where(cast(_c.name, Text).icontains(containing, autoescape=True))
    return [Stored(*_fields(row)) for row in tx.execute(query)]


def count_by_job(tx: Tx) -> dict[str, int]:
    return dict(tx.execute(select(_c.job, func.count()).group_by(_c.job).order_by(_c.job)).all())


def due(tx: Tx, job: str) -> list[Due]:
    return _read_due(tx, _due(tx, job))


def lock_due(tx: Tx, job: str, limit: int, *, wait: bool = False) -> list[Due]:
    """Without `wait`, those that an app's transaction holds are passed over."""
    query = tx.dialect.using(_due(tx, job).limit(tx.dialect.first(limit)), schedules, "cronfan_schedules_due")
    return _read_due(tx, query.with_for_update(skip_locked=not wait))


def move_cursors(tx: Tx, job: str, names: Sequence[str], cursor: Cursor, timetable: Timetable) -> None:
    position = {"plan_cursor": _dump(cursor), "next_at": planning.next_due(cursor, timetable)}
    tx.execute(schedules.update().where(_c.job == job, _c.name.in_(names)).values(position))


def _due(tx: Tx, job: str) -> Select[Any]:
    return select(schedules).where(_c.job == job, _c.next_at <= tx.now).order_by(_c.next_at)


def _read_due(tx: Tx, query: Select[Any]) -> list[Due]:
    return [Due(*_fields(row), _cursor(row.plan_cursor), row.revision) for row in tx.execute(query)]


def _fields(row: Any) -> tuple[str, Timetable, CatchUp, str, datetime]:
    return row.name, _timetable(row.timetable), row.catch_up, row.payload, row.next_at


def _cursor(stored: str) -> Cursor:
    cursor: Cursor = _adapter(Cursor).validate_json(stored)
    return cursor


@lru_cache(maxsize=4096)
def _timetable(stored: str) -> Timetable:
    timetable: Timetable = _adapter(Timetable).validate_json(stored)
    return timetable


def _dump(value: Any) -> str:
    return _adapter(value.__class__).dump_json(value).decode()


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
