"""SQLite's statements."""

from collections.abc import Sequence

from cronfan.store.dialects.interface import plain_sql
from cronfan.store.dialects.interface.queries import Batch, PlainSql, Queries

_FIND = """
SELECT `key`, id FROM cronfan_items INDEXED BY cronfan_items_key
WHERE job = :job AND run_id = :run_id AND `key` IN ({keys})"""


class SQLiteQueries(Queries):
    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        created = dict(
            plain_sql.insert_values(self, sql, batch, batch.rows, "ON CONFLICT DO NOTHING RETURNING `key`, id")
        )
        plain_sql.queue_or_park(self, sql, batch, created)
        return created

    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str]) -> dict[str, int]:
        return dict(plain_sql.select_ids(sql, _FIND, job, run_id, keys))
