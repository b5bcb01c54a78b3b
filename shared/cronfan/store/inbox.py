"""The table into which any program inserts work. The leader turns its rows into items, or marks them as rejected.

Rows are deleted as they are used and no position is kept, so the order in which they commit does not matter.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import accumulate
from typing import Any

from pydantic_core import from_json
from sqlalchemy import Text, bindparam, cast, false, func, select, true

from cronfan.errors import InvalidItem, UsageError
from cronfan.hooks import is_hook
from cronfan.model import enqueue_rules
from cronfan.model.definition import Definition
from cronfan.model.facts import RejectedInput
from cronfan.model.options import to_moment
from cronfan.model.payloads import MAX_PAYLOAD_BYTES, any_json
from cronfan.model.text import MAX_ERROR_CHARS, storable
from cronfan.sources import MAX_KEY_BYTES, key_text, random_key
from cronfan.store import intake, jobs
from cronfan.store.db.transaction import Tx
from cronfan.store.tables import inbox

BATCH = 2000
_BATCH_BYTES = 8 * 2**20
# Enough to tell that a name, key or time is too long, and to show how it begins.
_SHORT_BYTES = 1000

_c = inbox.c
_IS_REJECTED = _c.rejected == true()
_WAITING = select(_c.id).where(_c.rejected == false()).order_by(_c.id)
FIRST_WAITING = select(_WAITING.limit(1).subquery())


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


def take(tx: Tx) -> int:
    """Use the oldest rows. Returns how many those were."""
    size = func.coalesce(tx.dialect.byte_length(_c.payload), 0)
    waiting = tx.execute(_WAITING.add_columns(size).limit(tx.dialect.first(BATCH))).all()
    bytes_before = accumulate((min(size, MAX_PAYLOAD_BYTES) for _, size in waiting), initial=0)
    ids = [row.id for row, before in zip(waiting, bytes_before, strict=False) if before < _BATCH_BYTES]
    definitions = cache(lambda: jobs.definitions(tx))
    entries, used, refusals = defaultdict(list), [], []
    for row in tx.execute(_as_bytes(tx, MAX_PAYLOAD_BYTES + 1).where(tx.dialect.is_in(_c.id, ids))).all():
        try:
            job, entry = _read(row, definitions)
        except ValueError as error:
            refusals.append({"row_id": row.id, "reason": storable(str(error), MAX_ERROR_CHARS)})
        else:
            entries[job].append(entry)
            used.append(row.id)
    for job, its in entries.items():
        intake.store(tx, job, definitions()[job], its)
    tx.delete(inbox, used)
    if refusals:
        tx.execute(inbox.update().where(_c.id == bindparam("row_id")).values(rejected=True), refusals)
    return len(ids)


def oldest_waiting(tx: Tx) -> tuple[str, datetime] | None:
    """Its job, and when it was inserted."""
    row = tx.execute(_as_bytes(tx, 1).where(_c.rejected == false()).limit(1)).first()
    return (_shown(row.job) or "", row.created_at) if row else None


def rejected(tx: Tx, limit: int, row_id: int | None = None) -> list[Rejected]:
    """Newest first."""
    query = _as_bytes(tx, _SHORT_BYTES).where(*_rejected(row_id)).order_by(None).order_by(_c.id.desc()).limit(limit)
    return [
        Rejected(row.id, *map(_shown, row[1:6]), bool(row.again), row.created_at, row.reason)  # type: ignore[arg-type, call-arg]
        for row in tx.execute(query)
    ]


def summary(tx: Tx) -> RejectedInput | None:
    count, first = tx.execute(select(func.count(), func.min(_c.id)).where(_IS_REJECTED)).one()
    oldest = count and tx.execute(select(_c.created_at, _c.reason).where(_c.id == first)).first()
    return RejectedInput(count, *oldest) if oldest else None


def count_rejected(tx: Tx, row_id: int | None) -> int:
    return int(tx.execute(select(func.count()).select_from(inbox).where(*_rejected(row_id))).scalar())


def discard(tx: Tx, row_id: int | None) -> int:
    return int(tx.execute(inbox.delete().where(*_rejected(row_id))).rowcount)


def retry(tx: Tx, row_id: int | None) -> int:
    return int(tx.execute(inbox.update().where(*_rejected(row_id)).values(rejected=False, reason=None)).rowcount)


def _rejected(row_id: int | None) -> list[Any]:
    return [_IS_REJECTED] if row_id is None else [_IS_REJECTED, _c.id == row_id]


def _as_bytes(tx: Tx, payload_bytes: int) -> Any:
    """A driver would fail the whole query on one text that is not UTF-8, or on one time that Python cannot hold."""

    def start(name: str, text: Any, size: int = _SHORT_BYTES) -> Any:
        # SQLite's substr gives NULL for no bytes.
        return func.coalesce(func.substr(tx.dialect.utf8(text), 1, size), tx.dialect.utf8(text)).label(name)

    columns = [start("job", _c.job), start("item_key", _c.item_key), start("payload", _c.payload, payload_bytes)]
    columns += [start("item_group", _c.item_group), start("run_at", cast(_c.run_at, Text))]
    return select(_c.id, *columns, _c.again, _c.created_at, _c.reason).order_by(_c.id)


def _read(row: Any, definitions: Callable[[], Mapping[str, Definition]]) -> tuple[str, intake.Entry]:
    job, key, group, run_at = (_text(row, name) for name in ("job", "item_key", "item_group", "run_at"))
    if job is None or job not in definitions() or is_hook(job):
        raise UsageError(f"There is no job {job!r:.120}")
    if row.again and key is None:
        raise UsageError("again needs an item_key")
    kinds = {"delayed": run_at is not None, "again": bool(row.again), "grouped": group is not None}
    enqueue_rules.check(job, definitions()[job], definitions, **kinds)
    return job, intake.Entry(
        random_key() if key is None else key_text(key),
        _payload(row),
        None if group is None else key_text(group, "group"),
        None if run_at is None else to_moment(run_at, "UTC", "run_at"),
        bool(row.again),
    )


def _payload(row: Any) -> str:
    if row.payload is None:
        return "null"
    if len(row.payload) > MAX_PAYLOAD_BYTES:
        raise InvalidItem("a payload can have at most 1 MiB; pass a reference instead")
    text = (_text(row, "payload") or "").removeprefix("\ufeff")
    try:
        value = from_json(text)
    except ValueError as error:
        raise InvalidItem(f"the payload is not JSON: {error}") from None
    any_json().encode(value)
    # The text is kept as it was written, so that an amount loses no digit. JSON has line breaks only between values.
    return " ".join(text.strip().split("\n"))


def _text(row: Any, column: str) -> str | None:
    raw = getattr(row, column)
    if raw is not None and column != "payload" and len(raw) == _SHORT_BYTES:
        raise InvalidItem(f"the {column} has more than {MAX_KEY_BYTES} bytes")
    try:
        return None if raw is None else bytes(raw).decode()
    except UnicodeDecodeError:
        raise InvalidItem(f"the {column} is not UTF-8 text") from None


def _shown(raw: bytes | None) -> str | None:
    return None if raw is None else bytes(raw).decode(errors="backslashreplace")
