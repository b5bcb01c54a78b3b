"""Schedules that are set at run time. Each due time becomes one item, and a stored cursor prevents repeats."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import exists, func, select

from cronfan.model import planning
from cronfan.model.definition import CatchUp, Definition
from cronfan.model.planning import Cursor, Plan
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.periods import dump_period
from cronfan.store import inserts, item_changes, skips
from cronfan.store.db.transaction import NOW, Sql, Tx
from cronfan.store.jobs import MAY_RUN
from cronfan.store.tables import jobs, schedules
from cronfan.store.upgrades import OLD_WORKER_LIVES

BATCH = 1000

_c = schedules.c
_WHICH = "WHERE job = :job AND name = :name"
_INSERT = """
INSERT INTO cronfan_schedules
    (job, name, timetable, catch_up, payload, changed_at, planned_timetable, plan_cursor, next_at)
VALUES (:job, :name, :timetable, :catch_up, :payload, :now, :timetable, :plan_cursor, :next_at) """
_FIND = f"SELECT timetable, catch_up, payload FROM cronfan_schedules {_WHICH}"
# An edited schedule is due at once, so that the leader moves its cursor to the new timetable.
# The timetable is set last, since MySQL lets each assignment see the earlier ones.
_UPDATE = f"""
UPDATE cronfan_schedules SET catch_up = :catch_up, payload = :payload,
    changed_at = CASE WHEN timetable = :timetable THEN changed_at ELSE :now END,
    next_at = CASE WHEN timetable = :timetable THEN next_at ELSE :now END,
    timetable = :timetable
{_WHICH}"""
_first_due = select(_c.next_at).where(_c.job == jobs.c.name).order_by(_c.next_at).limit(1).scalar_subquery()
# A worker of format 1 would give these items no period, so they wait for it to go.
JOBS_WITH_DUE_SCHEDULES = select(jobs.c.name).where(
    exists(select(_c.job)), ~OLD_WORKER_LIVES, MAY_RUN, ~jobs.c.orphaned, _first_due <= NOW
)


@dataclass(frozen=True)
class Stored:
    name: str
    timetable: Timetable
    catch_up: CatchUp
    payload: str
    next_at: datetime | None


def put(sql: Sql, job: str, name: str, timetable: Timetable, catch_up: CatchUp, payload: str) -> None:
    """In plain SQL, for the caller's transaction. The leader passes over a row that this has locked."""
    dialect, wanted = sql.dialect, (_dump(timetable), catch_up, payload)
    values: dict[str, Any] = dict(zip(("timetable", "catch_up", "payload"), wanted, strict=True))
    values |= {"job": job, "name": dialect.key_parameter(name)}
    if [tuple(row) for row in sql.rows(_FIND, values)] == [wanted]:
        return
    next_at = planning.next_due(cursor := Cursor(sql.now), timetable)
    assert next_at is not None
    values |= {"now": dialect.time_parameter(sql.now), "next_at": dialect.time_parameter(next_at)}
    sql.rows(_INSERT + dialect.skip_known_rows.format(column="job"), values | {"plan_cursor": _dump(cursor)})
    sql.rows(_UPDATE, values)


def remove(sql: Sql, job: str, name: str) -> bool:
    which = {"job": job, "name": sql.dialect.key_parameter(name)}
    found = bool(sql.rows(_FIND, which))
    sql.rows(f"DELETE FROM cronfan_schedules {_WHICH}", which)
    return found


def of_job(tx: Tx, job: str, limit: int | None = None, offset: int = 0) -> list[Stored]:
    def stored(row: Any) -> Stored:
        timetable = _timetable(row.timetable)
        edited = row.timetable != row.planned_timetable
        next_at = planning.next_due(_cursor(row), timetable) if edited else row.next_at
        return Stored(row.name, timetable, row.catch_up, row.payload, next_at)

    query = select(schedules).where(_c.job == job).order_by(_c.name).limit(limit).offset(offset or None)
    return [stored(row) for row in tx.execute(query)]


def count_by_job(tx: Tx) -> dict[str, int]:
    return dict(tx.execute(select(_c.job, func.count()).group_by(_c.job).order_by(_c.job)).all())


def plan(tx: Tx, job: str, definition: Definition) -> int:
    """Give a batch of due schedules their items and skips. Returns how many schedules that was."""
    query = select(schedules).where(_c.job == job, _c.next_at <= tx.now_sql).order_by(_c.next_at)
    query = tx.dialect.using(query.limit(tx.dialect.first(BATCH)), schedules, "cronfan_schedules_due")
    alike = defaultdict(list)
    for row in tx.execute(query.with_for_update(skip_locked=True)).all():
        # Most schedules share their timetable and their next time with many others, and so their plan.
        unedited = row.timetable == row.planned_timetable and not _cursor(row).retired
        alike[row.timetable, row.catch_up, row.next_at if unedited else row.name].append(row)
    for rows in alike.values():
        timetable = _timetable(rows[0].timetable)
        policy = Definition(timetable, catch_up=rows[0].catch_up, grace=definition.grace)
        _carry_out(tx, job, definition, rows, planning.plan(policy, _cursor(rows[0]), tx.now))
    return sum(map(len, alike.values()))


def _carry_out(tx: Tx, job: str, definition: Definition, rows: Sequence[Any], plan: Plan) -> None:
    for _, period in plan.runs:
        names = {f"{row.name}@{period.key}": row.name for row in rows}
        batch = inserts.Batch(job, [(key, row.payload) for key, row in zip(names, rows, strict=True)])
        added = inserts.add(tx, inserts.grouped(batch, names, definition))
        item_changes.set_periods(tx, dict.fromkeys(added.values(), dump_period(period)))
    for gap, reason in plan.skips:
        skips.record_for_schedules(tx, job, [row.name for row in rows], gap, reason)
    next_at = planning.next_due(plan.cursor, _timetable(rows[0].timetable))
    update = schedules.update().where(_c.job == job, _c.name.in_([row.name for row in rows]))
    tx.execute(update.values(planned_timetable=_c.timetable, plan_cursor=_dump(plan.cursor), next_at=next_at))


def _cursor(row: Any) -> Cursor:
    """After an edit, the old timetable still owes the times that were due by then."""
    stored = _adapter(Cursor).validate_json(row.plan_cursor)
    cursor = planning.edited(stored, _timetable(row.planned_timetable), _timetable(row.timetable), row.changed_at)
    assert cursor is not None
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
