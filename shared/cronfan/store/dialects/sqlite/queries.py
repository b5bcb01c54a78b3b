"""SQLite's statements."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Executable, Table
from sqlalchemy.dialects.sqlite import insert

from cronfan.store.dialects.interface import plain_sql
from cronfan.store.dialects.interface.queries import Batch, Merge, PlainSql, Queries

_FIND = """
SELECT `key`, {column} FROM cronfan_items INDEXED BY cronfan_items_key
WHERE job = :job AND run_id = :run_id AND `key` IN ({keys})"""


class SQLiteQueries(Queries):
    def upsert(self, table: Table, rows: list[dict[str, Any]], merge: Merge) -> tuple[Executable, Any]:
        new = insert(table)
        return new.on_conflict_do_update(index_elements=list(table.primary_key), set_=merge(new.excluded)), rows

    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        created = dict(
            plain_sql.insert_values(self, sql, batch, batch.rows, "ON CONFLICT DO NOTHING RETURNING `key`, id")
        )
        plain_sql.queue_or_park(self, sql, batch, created)
        return created

    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str], column: str) -> dict[str, Any]:
        return dict(plain_sql.select_by_key(sql, _FIND, job, run_id, keys, column))
