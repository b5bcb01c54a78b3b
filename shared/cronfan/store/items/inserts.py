"""Storing new items with their outbox rows. This takes plain SQL only, so it can run on Django's connection too."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from cronfan.model.definition import Definition
from cronfan.store.db.transaction import Sql
from cronfan.store.dialects.interface.queries import Batch, Row

__all__ = [
    "Batch",
    "Stored",
    "add",
    "add_or_find",
    "find",
    "grouped",
    "payloads",
    "visible_id",
    "with_groups",
    "withdraw",
]

# MariaDB's default packet limit is 16 MiB, and escaping can double a payload.
_CHUNK_CHARS = 1_500_000
_KEYS_PER_QUERY = 250
_FIND_ONE = "SELECT id FROM cronfan_items WHERE job = :job AND run_id = 0 AND cronfan_items.key = :key"
# A page stays, since it may stand for other items too.
_OUTBOX_ROWS = "SELECT id, item_id FROM cronfan_outbox WHERE job = :job AND more = 0 AND item_id BETWEEN :low AND :high"


class Stored(NamedTuple):
    """What became of one row of a batch."""

    id: int
    created: bool


def add(sql: Sql, batch: Batch) -> dict[str, int]:
    """Store the items whose keys are new, and return their ids by key."""
    created: dict[str, int] = {}
    for part in _by_parking(batch):
        for chunk in _chunks(part.rows, sql.dialect.rows_per_insert):
            created |= sql.dialect.insert_items(sql, replace(part, rows=chunk))
    return created


def grouped(batch: Batch, groups: Mapping[str, str], definition: Definition) -> Batch:
    return replace(batch, groups=groups, parked=definition.per_group is not None, ordered=definition.ordered)


def with_groups(batch: Batch, groups: Sequence[str | None], definition: Definition) -> Batch:
    """Given a group or None for each row."""
    # Backwards, since the first of two rows with one key is the one that is stored.
    firsts = {key: group for (key, _), group in zip(reversed(batch.rows), reversed(groups), strict=True)}
    named = {key: group for key, group in firsts.items() if group is not None}
    return grouped(batch, named, definition) if named else batch


def add_or_find(sql: Sql, batch: Batch) -> list[Stored]:
    """For each row. Of two with one key, the first is the one that is stored."""
    created: dict[str, int] = {}
    ids: dict[str, int] = {}
    # A second round is for an item that was pruned between the two statements.
    while rest := [row for row in batch.rows if row[0] not in ids]:
        created |= add(sql, replace(batch, rows=rest))
        ids |= created | find(sql, batch.job, batch.run_id, [key for key, _ in rest if key not in created])
    return [Stored(ids[key], created.pop(key, None) is not None) for key, _ in batch.rows]


def find(sql: Sql, job: str, run_id: int, keys: Sequence[str]) -> dict[str, int]:
    """The ids, by key, of the items that exist."""
    return _by_key(sql, job, run_id, keys, "id")


def visible_id(sql: Sql, job: str, key: str) -> int | None:
    """Of an enqueued item, as far as the transaction sees. Unlike `find`, this never locks."""
    rows = sql.rows(_FIND_ONE, {"job": job, "key": sql.dialect.key_parameter(key)})
    return next((item_id for (item_id,) in rows), None)


def payloads(sql: Sql, job: str, run_id: int, keys: Sequence[str]) -> dict[str, str]:
    """By key, of the items that exist."""
    return _by_key(sql, job, run_id, keys, "payload")


def withdraw(sql: Sql, job: str, ids: Collection[int]) -> None:
    """Delete items that this transaction has just added. A savepoint would cost every batch two statements."""
    if not ids:
        return
    ids, between = set(ids), {"job": job, "low": min(ids), "high": max(ids)}
    queued = [row_id for row_id, item_id in sql.rows(_OUTBOX_ROWS, between) if item_id in ids]
    for table, key, numbers in ("items", "id", ids), ("group_items", "item_id", ids), ("outbox", "id", queued):
        if listed := ",".join(map(str, numbers)):
            sql.rows(sql.dialect.delete_by_key.format(table=f"cronfan_{table}", key=key, ids=listed))


def _by_key(sql: Sql, job: str, run_id: int, keys: Sequence[str], column: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        found |= sql.dialect.find_items(sql, job, run_id, keys[start : start + _KEYS_PER_QUERY], column)
    return found


def _by_parking(batch: Batch) -> list[Batch]:
    """Items without a group are never parked."""
    if not batch.parked:
        return [batch]
    parked = replace(batch, rows=[row for row in batch.rows if row[0] in batch.groups])
    return [parked, replace(batch, rows=[row for row in batch.rows if row[0] not in batch.groups], parked=False)]


def _chunks(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    start = chars = 0
    for index, (_, payload) in enumerate(rows):
        if index - start == size or chars > _CHUNK_CHARS:
            yield rows[start:index]
            start, chars = index, 0
        chars += len(payload)
    if rows:
        yield rows[start:]
