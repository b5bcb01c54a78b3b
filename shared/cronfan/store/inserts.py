"""Storing new items with their outbox rows. This takes plain SQL only, so it can run on Django's connection too."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from cronfan.model.definition import Definition
from cronfan.store.db.transaction import Sql
from cronfan.store.dialects.interface.queries import Batch, Row

__all__ = ["Batch", "add", "add_or_find", "find", "grouped"]

# MariaDB's default packet limit is 16 MiB, and escaping can double a payload.
_CHUNK_CHARS = 1_500_000
_KEYS_PER_QUERY = 250


def add(sql: Sql, batch: Batch) -> dict[str, int]:
    """Store the items whose keys are new, and return their ids by key."""
    created: dict[str, int] = {}
    for part in _by_parking(batch):
        for chunk in _chunks(part.rows, sql.dialect.rows_per_insert):
            created |= sql.dialect.insert_items(sql, replace(part, rows=chunk))
    return created


def grouped(batch: Batch, groups: Mapping[str, str], definition: Definition) -> Batch:
    return replace(batch, groups=groups, parked=definition.per_group is not None, ordered=definition.ordered)


def add_or_find(sql: Sql, batch: Batch) -> tuple[dict[str, int], dict[str, int]]:
    """The ids, by key, of the items that were new, and of all."""
    created: dict[str, int] = {}
    found: dict[str, int] = {}
    # A second round is for an item that was pruned between the two statements.
    while batch.rows:
        created |= add(sql, batch)
        found |= find(sql, batch.job, batch.run_id, [key for key, _ in batch.rows if key not in created])
        batch = replace(batch, rows=[row for row in batch.rows if row[0] not in created and row[0] not in found])
    return created, created | found


def find(sql: Sql, job: str, run_id: int, keys: Sequence[str]) -> dict[str, int]:
    """The ids, by key, of the items that exist."""
    found: dict[str, int] = {}
    for start in range(0, len(keys), _KEYS_PER_QUERY):
        found |= sql.dialect.find_items(sql, job, run_id, keys[start : start + _KEYS_PER_QUERY])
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
