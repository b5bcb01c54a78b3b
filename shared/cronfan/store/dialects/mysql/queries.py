"""MySQL's and MariaDB's statements."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Executable, Table, and_, func, literal, or_, text
from sqlalchemy.dialects.mysql import insert

from cronfan.runtime.processes import new_id
from cronfan.store.dialects.interface import plain_sql
from cronfan.store.dialects.interface.queries import Batch, Merge, PlainSql, Queries
from cronfan.store.types import UtcTime

_FIND = """
SELECT `key`, {column} FROM cronfan_items FORCE INDEX (cronfan_items_key)
WHERE job = :job AND run_id = :run_id AND `key` IN ({keys})"""


class MySQLQueries(Queries):
    now_function = "utc_timestamp(6)"
    identity = "SELECT concat_ws(' ', hex(database()), hex(@@hostname), @@port, @@server_id, hex(@@datadir))"
    skip_known_rows = "ON DUPLICATE KEY UPDATE {column} = {column}"
    past_snapshot = " LOCK IN SHARE MODE"
    # With IN, a DELETE scans a small table whatever the hint, and waits for rows that an app has not committed.
    delete_by_key = """
DELETE {table} FROM JSON_TABLE('[{ids}]', '$[*]' COLUMNS (number BIGINT PATH '$')) AS listed
STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {table}.{key} = listed.number"""

    def time_literal(self, moment: datetime) -> ColumnElement[datetime]:
        # PyMySQL sends a time as text, and text is what would come back.
        return literal(moment, UtcTime).cast(UtcTime)

    def key_parameter(self, key: str | None) -> object:
        return None if key is None else key.encode()

    def using(self, query: Any, table: Table, index: str = "PRIMARY") -> Any:
        # MySQL prefers to scan a small table, and then waits for rows that others have locked.
        return query.with_hint(selectable=table, text=f"FORCE INDEX ({index})")

    def beyond(self, columns: tuple[Any, Any], values: tuple[Any, Any], *, descending: bool = False) -> Any:
        (major, minor), (at, within) = columns, values
        if descending:
            return or_(major < at, and_(major == at, minor < within))
        return or_(major > at, and_(major == at, minor > within))

    def exactly(self, long_text: Any) -> Any:
        # MySQL ignores case and accents, and groups by the first kilobyte only.
        return func.sha2(long_text, 256)

    def upsert(self, table: Table, rows: list[dict[str, Any]], merge: Merge) -> tuple[Executable, Any]:
        # Given many sets of parameters, PyMySQL would leave those after the VALUES unfilled.
        new = insert(table).values(rows)
        return new.on_duplicate_key_update(list(merge(new.inserted).items())), None

    def delete(self, table: Table, ids: Collection[int]) -> Executable:
        listed = ",".join(str(int(number)) for number in sorted(ids))
        key = table.primary_key.columns[0].name
        return text(self.delete_by_key.format(table=table.name, key=key, ids=listed))

    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        # Inserting a known key would lock its item until the caller commits, and hold up the worker that has it.
        known = _find(sql, batch.job, batch.run_id, [key for key, _ in batch.rows])
        if not (new := [(key, payload) for key, payload in batch.rows if key not in known]):
            return {}
        # MySQL cannot say which rows it inserted, so they carry a random mark in the column for a claim's token.
        mark, ending = new_id(), self.skip_known_rows.format(column="run_id")
        plain_sql.insert_values(self, sql, batch, new, ending, mark)
        created = _find(sql, batch.job, batch.run_id, [key for key, _ in new], ending=f" AND token = {mark}")
        plain_sql.queue_or_park(self, sql, batch, created)
        return created

    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str], column: str) -> dict[str, Any]:
        found = _find(sql, job, run_id, keys, column)
        # Only a locking read sees what was committed after a REPEATABLE READ caller took its snapshot.
        return found | _find(sql, job, run_id, [key for key in keys if key not in found], column, self.past_snapshot)


def _find(
    sql: PlainSql, job: str, run_id: int, keys: Sequence[str], column: str = "id", ending: str = ""
) -> dict[str, Any]:
    found = plain_sql.select_by_key(sql, _FIND + ending, job, run_id, [key.encode() for key in keys], column)
    return {key.decode(): value for key, value in found}
