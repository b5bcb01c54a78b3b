"""The one line of work that is not an item yet: other programs' rows, changes, and what must not overtake those.

Rows are deleted as they are used and no position is kept, so none is missed, in whichever order they commit.
A row that cannot be used is set aside, as `rejected`. If it has `waits_for`, it comes back by itself.
"""

from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, case, exists, false, func, literal, or_, select, true, union_all

from cronfan.model.facts import RejectedInput
from cronfan.model.payloads import MAX_PAYLOAD_BYTES
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.intake.inbox_columns import as_bytes, flag, moment, shown
from cronfan.store.items.inserts import Batch
from cronfan.store.schema.tables import aliases, inbox, jobs

_APPEND = """
INSERT INTO cronfan_inbox (job, item_key, item_group, payload, run_at, again, on_conflict, created_at, trace, revision)
VALUES (:job, :key, :item_group, :payload, :run_at, :again, :on_conflict, :now, :trace, :revision)"""
_ANY_OF_JOB = """
SELECT id FROM cronfan_inbox
WHERE (job = :job OR job IN (SELECT name FROM cronfan_aliases WHERE job = :alias_of)) {and_group} LIMIT 1"""
_IDS_PER_STATEMENT = 5000
_NO_REASON = "It was inserted with a value for `rejected`, which is cronfan's own column"

_c, _front = inbox.c, inbox.alias("front").c
# SQLite and MySQL store more values than two here. Unlike `<>`, this uses the index.
_IS_ASIDE = (_c.rejected > literal(False)) | (_c.rejected < literal(False))
_HAS_FRONT = exists().where(_front.id == _c.behind, _front.id < _c.id, _front.rejected != false()).correlate(inbox)
_IS_IN_LINE = _c.behind.is_not(None) & exists().where(jobs.c.name == _c.waits_for)
_WAITING = select(_c.id).where(_c.rejected == false()).order_by(_c.id)
_NAME = union_all(select(jobs.c.name), select(aliases.c.name)).subquery("names").c.name
_JOBS_WITH_RETURNS = select(_NAME).where(
    exists().where(_c.waits_for.is_not(None)), exists().where(_c.waits_for == _NAME, ~_HAS_FRONT)
)
READY = select(true()).where(exists(select(_WAITING.limit(1).subquery())) | _JOBS_WITH_RETURNS.exists())
"""Has a row if the leader has something to do."""
_BACK_IN = {"rejected": False, "reason": None, "waits_for": None, "behind": None}


class Row(NamedTuple):
    """A row that waits. Its values are bytes, which may not be UTF-8, and are cut where they are too long."""

    id: int
    payload: bytes | None
    job: bytes | None
    signal: bytes | None
    item_key: bytes | None
    item_group: bytes | None
    run_at: bytes | None
    again: bytes | None
    on_conflict: bytes | None
    created_at: bytes
    cancelled: bytes
    trace: bytes | None
    revision: bytes | None


class Aside(NamedTuple):
    reason: str
    waits_for: str | None = None
    """A job. The row comes back once that is stored, and the row that it is `behind` has been settled."""
    behind: int | None = None


@dataclass(frozen=True)
class Rejected:
    """A row as it was inserted. Each text is cut after 1,000 bytes."""

    id: int
    job: str
    key: str | None
    payload: str | None
    group: str | None
    run_at: str | None
    again: bool
    created_at: datetime
    reason: str
    signal: str | None
    """The name that it has in place of a job."""


def append(sql: Sql, batch: Batch, *, again: bool = False, on_conflict: str | None = None) -> None:
    """This takes plain SQL only, and locks no item."""
    dialect = sql.dialect
    run_at = dialect.time_parameter(batch.due_at(sql.now)) if batch.run_at or batch.delay else None
    common = {"job": batch.job, "run_at": run_at, "again": again, "on_conflict": on_conflict}
    common |= {"now": dialect.time_parameter(sql.now), "trace": batch.trace, "revision": batch.revision}
    for key, payload in batch.rows:
        names = {"key": dialect.key_parameter(key), "item_group": dialect.key_parameter(batch.groups.get(key))}
        sql.rows(_APPEND, {**common, **names, "payload": payload})


def may_hold(sql: Sql, job: str, groups: Collection[str]) -> bool:
    """Whether a row of these groups is here. Many groups count as the whole job."""
    names = {f"g{index}": sql.dialect.key_parameter(group) for index, group in enumerate(groups) if len(groups) <= 250}
    and_group = f"AND item_group IN ({', '.join(f':{name}' for name in names)})" if names else ""
    return bool(sql.rows(_ANY_OF_JOB.format(and_group=and_group), {"job": job, "alias_of": job, **names}))


def lock_oldest(tx: Tx, limit: int, most_bytes: int) -> list[Row]:
    """The first rows that wait, until their payloads have that many bytes. A cancel waits to see what they become."""
    size = func.coalesce(tx.dialect.byte_length(_c.payload), 0)
    waiting = tx.execute(_WAITING.add_columns(size).limit(tx.dialect.first(limit))).all()
    bytes_before = accumulate((min(size, MAX_PAYLOAD_BYTES) for _, size in waiting), initial=0)
    ids = [row.id for row, before in zip(waiting, bytes_before, strict=False) if before < most_bytes]
    query = select(_c.id, *as_bytes(tx, "payload", size=MAX_PAYLOAD_BYTES + 1), *as_bytes(tx, *Row._fields[2:]))
    query = query.where(tx.dialect.is_in(_c.id, ids)).order_by(_c.id).with_for_update()
    return [Row._make(row) for row in tx.execute(tx.dialect.using(query, inbox))]


def remove(tx: Tx, ids: Collection[int]) -> None:
    tx.delete(inbox, ids)


def set_aside(tx: Tx, rows: Mapping[int, Aside]) -> None:
    if values := [{"row_id": row_id, **aside._asdict()} for row_id, aside in rows.items()]:
        tx.execute(inbox.update().where(_c.id == bindparam("row_id")).values(rejected=True), values)


def bring_back(tx: Tx, known_jobs: Container[str]) -> None:
    """The rows that have nothing to wait for any more."""
    if names := [name for name in tx.execute(_JOBS_WITH_RETURNS).scalars() if name in known_jobs]:
        ids = tx.execute(select(_c.id).where(_c.waits_for.in_(names), ~_HAS_FRONT).order_by(_c.id)).scalars().all()
        for start in range(0, len(ids), _IDS_PER_STATEMENT):
            update = inbox.update().where(tx.dialect.is_in(_c.id, ids[start : start + _IDS_PER_STATEMENT]))
            tx.execute(tx.dialect.using(update.values(_BACK_IN), inbox))


def is_of(tx: Tx, stored_names: Collection[str]) -> ColumnElement[bool]:
    """Whether a row has any name of these jobs. Compared as bytes, since MySQL's text ignores case."""
    given, later = (
        tx.dialect.utf8(_c.job),
        select(tx.dialect.utf8(aliases.c.name)).where(aliases.c.job.in_(stored_names)),
    )
    return or_(given.in_([*map(str.encode, stored_names)]), given.in_(later))


def fronts(tx: Tx, job: str) -> dict[str, int]:
    """For each of the job's groups that has rows set aside: the id of the row behind which they all wait."""
    group, front = tx.dialect.utf8(_c.item_group), case((_c.behind < _c.id, _c.behind), else_=_c.id)
    rows = select(group.label("name"), front.label("front")).where(_IS_ASIDE, is_of(tx, [job]))
    c = rows.subquery().c
    return {
        shown(name) or "": first
        for name, first in tx.execute(select(c.name, func.min(c.front)).group_by(c.name))
        if name
    }


def oldest_waiting(tx: Tx) -> tuple[str, datetime] | None:
    """Its job, and when it was inserted."""
    row = tx.execute(_WAITING.add_columns(*as_bytes(tx, "job", "created_at")).limit(1)).first()
    return (shown(row.job) or "", moment(row.created_at) or tx.now) if row else None


def rejected(tx: Tx, limit: int, row_id: int | None = None) -> list[Rejected]:
    """Newest first."""
    texts = "job", "item_key", "payload", "item_group", "run_at"
    query = select(_c.id, *as_bytes(tx, *texts, "again", "created_at", "reason", "signal")).where(*_rejected(row_id))
    return [
        Rejected(
            row.id,
            shown(row.job) or "",
            *(shown(row.item_key), shown(row.payload), shown(row.item_group), shown(row.run_at)),
            bool(flag(row.again)),
            moment(row.created_at) or tx.now,
            shown(row.reason) or _NO_REASON,
            shown(row.signal),
        )
        for row in tx.execute(query.order_by(_c.id.desc()).limit(limit))
    ]


def summary(tx: Tx) -> RejectedInput | None:
    count, first = tx.execute(select(func.count(), func.min(_c.id)).where(*_rejected(None))).one()
    oldest = rejected(tx, 1, first) if count else None
    return RejectedInput(count, oldest[0].created_at, oldest[0].reason) if oldest else None


def count_rejected(tx: Tx, row_id: int | None) -> int:
    return int(tx.execute(select(func.count()).select_from(inbox).where(*_rejected(row_id))).scalar())


def discard(tx: Tx, row_id: int | None) -> int:
    return int(tx.execute(inbox.delete().where(*_rejected(row_id))).rowcount)


def retry(tx: Tx, row_id: int | None) -> int:
    return int(tx.execute(inbox.update().where(*_rejected(row_id)).values(_BACK_IN)).rowcount)


def _rejected(row_id: int | None) -> list[Any]:
    """Nothing is wrong with a row that waits behind another, so it is neither listed nor discarded."""
    return [_IS_ASIDE, ~_IS_IN_LINE, *([] if row_id is None else [_c.id == row_id])]
