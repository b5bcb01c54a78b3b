"""PostgreSQL's statements. Those on an item's way take arrays, so that a whole batch costs one round trip."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Text, any_, cast, literal, select
from sqlalchemy.dialects.postgresql import ARRAY

from cronfan.store.dialects.interface import plain_sql
from cronfan.store.dialects.interface.queries import Batch, PlainSql, Queries

CHANNEL = "cronfan"
_FIND = "SELECT key, id FROM cronfan_items WHERE job = :job AND run_id = :run_id AND key IN ({keys})"
_INSERT = """
WITH clock AS (
    SELECT coalesce(CAST(:now AS timestamptz), statement_timestamp()) AS now
), timing AS MATERIALIZED (
    SELECT now, greatest(CAST(:run_at AS timestamptz), now + make_interval(secs => :delay)) AS due_at FROM clock
), stored AS (
    INSERT INTO cronfan_items (job, run_id, state, key, payload, trace, created_at, due_at)
    SELECT CAST(:job AS text), CAST(:run_id AS bigint), 'queued', key, payload, CAST(:trace AS text), now, due_at
    FROM timing, ROWS FROM (
        json_array_elements_text(CAST(CAST(:keys AS text) AS json)),
        unnest(string_to_array(CAST(:payloads AS text), chr(10)))
    ) AS page (key, payload)
    ON CONFLICT (job, key, run_id) DO NOTHING
    RETURNING id, job, key, due_at
), prompted AS (
    INSERT INTO cronfan_outbox (job, lane, item_id, due_at) SELECT job, 'work', id, due_at FROM stored
)
SELECT
    CAST(json_object_agg(key, id) AS text),
    CASE WHEN CAST(:notify AS boolean) AND count(*) > 0 THEN CAST(pg_notify(:channel, CAST(:job AS text)) AS text) END
FROM stored
"""


class PostgreSQLQueries(Queries):
    now_function = "statement_timestamp()"
    rows_per_insert = 5000

    def is_in(self, column: ColumnElement[int], numbers: Collection[int]) -> ColumnElement[bool]:
        # Behind a subquery the planner cannot see how many there are, and never prefers to read the whole table.
        # An array as text is built many times faster than the driver adapts a list.
        array, listed = ARRAY(BigInteger), "{" + ",".join(map(str, numbers)) + "}"
        return column == any_(select(cast(literal(listed, Text), array)).scalar_subquery().cast(array))

    def first(self, count: int) -> Any:
        # With a limit that it cannot see, the planner walks the index even if its statistics are of an empty table.
        return select(literal(count)).scalar_subquery()

    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        keys, payloads = zip(*batch.rows, strict=True)
        parameters = {
            "job": batch.job,
            "run_id": batch.run_id,
            "trace": batch.trace,
            "keys": json.dumps(keys, ensure_ascii=False),
            "payloads": "\n".join(payloads),
            "now": sql.set_time,
            "run_at": batch.run_at,
            "delay": float(batch.delay),
            "notify": sql.notify,
            "channel": CHANNEL,
        }
        created: dict[str, int] = json.loads(sql.rows(_INSERT, parameters)[0][0] or "{}")
        return created

    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str]) -> dict[str, int]:
        return dict(plain_sql.select_ids(sql, _FIND, job, run_id, keys))
