"""PostgreSQL's statements. Those on an item's way take arrays, so that a whole batch costs one round trip."""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    ColumnElement,
    Executable,
    Integer,
    Table,
    Text,
    any_,
    bindparam,
    cast,
    column,
    func,
    literal,
    select,
    type_coerce,
)
from sqlalchemy.dialects.postgresql import ARRAY

from cronfan.model.item_states import PARKED
from cronfan.store.dialects.interface import plain_sql
from cronfan.store.dialects.interface.queries import BY_ID, Batch, Completion, PlainSql, Queries

CHANNEL = "cronfan"
_FIND = "SELECT key, id FROM cronfan_items WHERE job = :job AND run_id = :run_id AND key IN ({keys})"
_INSERT = """
WITH clock AS (
    SELECT coalesce(CAST(:now AS timestamptz), statement_timestamp()) AS now
), timing AS MATERIALIZED (
    SELECT now, greatest(CAST(:run_at AS timestamptz), now + make_interval(secs => :delay)) AS due_at FROM clock
), stored AS (
    INSERT INTO cronfan_items (job, run_id, state, key, payload, item_group, trace, created_at, due_at)
    SELECT CAST(:job AS text), CAST(:run_id AS bigint), 'queued', key, payload, item_group, CAST(:trace AS text), now,
        {due_at}
    FROM timing, ROWS FROM (
        json_array_elements_text(CAST(CAST(:keys AS text) AS json)),
        unnest(string_to_array(CAST(:payloads AS text), chr(10))),
        json_array_elements_text(CAST(CAST(:groups AS text) AS json)),
        unnest(string_to_array(CAST(:heads AS text), NULL))
    ) AS page (key, payload, item_group, head)
    ON CONFLICT (job, key, run_id) DO NOTHING
    RETURNING id, job, key, item_group, due_at
), {queue_or_place}
SELECT
    CAST(json_object_agg(key, id) AS text),
    CASE WHEN CAST(:notify AS boolean) AND count(*) > 0 THEN CAST(pg_notify(:channel, CAST(:job AS text)) AS text) END
FROM stored
"""
_QUEUE = """queued AS (
    INSERT INTO cronfan_outbox (job, lane, item_id, due_at) SELECT job, 'work', id, due_at FROM stored
)"""
# The order makes the planner use the index, even while one group has nearly all the places.
_DUE_IF_ADMITTED = """CASE WHEN head = 'y' AND (
            SELECT true FROM cronfan_group_items AS place WHERE place.job = :job AND place.item_group = page.item_group
            ORDER BY place.admitted, place.due_at LIMIT 1
        ) IS NULL THEN due_at ELSE CAST(:parked AS timestamptz) END"""
_PLACE = """placed AS (
    INSERT INTO cronfan_group_items (item_id, job, item_group, admitted, due_at)
    SELECT id, job, item_group, stored.due_at <> :parked, coalesce(CAST(:by_id AS timestamptz), timing.due_at)
    FROM stored, timing
), queued AS (
    INSERT INTO cronfan_outbox (job, lane, item_id, due_at)
    SELECT job, 'work', id, due_at FROM stored WHERE due_at <> :parked
), checked AS (
    INSERT INTO cronfan_group_checks (job, item_group, due_at)
    SELECT job, item_group, timing.due_at FROM stored, timing WHERE stored.due_at = :parked
    GROUP BY job, item_group, timing.due_at ORDER BY min(id)
)"""
_INSERT_QUEUED = _INSERT.format(due_at="due_at", queue_or_place=_QUEUE)
_INSERT_PLACED = _INSERT.format(due_at=_DUE_IF_ADMITTED, queue_or_place=_PLACE)

_NOW = "coalesce(CAST(:now AS timestamptz), statement_timestamp())"
# The lock on the worker's row makes a rescue wait for this claim, or this claim see that the rescue took place.
_GATE = """
gate AS MATERIALIZED (
    SELECT feeds, EXISTS (SELECT FROM cronfan_holds WHERE scope = :scope AND held) AS held FROM cronfan_jobs
    WHERE name = :job AND {may_run} AND EXISTS (SELECT FROM cronfan_workers WHERE id = :worker_id FOR KEY SHARE)
)"""
_TAKE_FROM_OUTBOX = f"""
DELETE FROM cronfan_outbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM cronfan_outbox
    WHERE job = :job AND lane = :lane AND due_at <= {_NOW} AND EXISTS (SELECT FROM gate WHERE NOT held)
        AND due_at >= coalesce(CAST(:since AS timestamptz), '-infinity')
    ORDER BY due_at, id LIMIT (SELECT :limit) FOR UPDATE SKIP LOCKED
)) RETURNING item_id, due_at"""
_TAKE_BY_ID = """
SELECT unnest(CAST(:ids AS bigint[])) AS item_id, CAST(NULL AS timestamptz) AS due_at FROM gate WHERE NOT held"""
# IS TRUE hides the tests from the planner, which would else read every queued item when its statistics show none.
_MARK_RUNNING = f"""
claimed AS (
    UPDATE cronfan_items
    SET state = 'running', token = :token, worker_id = :worker_id, started_at = {_NOW},
        first_attempt_at = coalesce(first_attempt_at, {_NOW})
    WHERE id = ANY (ARRAY(SELECT item_id FROM taken)) AND (
        job = :job AND state = 'queued' AND due_at <= {_NOW} AND alone = :isolated AND run_id <> ALL (ARRAY(
            SELECT id FROM cronfan_runs WHERE job = :job AND phase = 'open' AND state = 'cancelled'
        ))
    ) IS TRUE
    RETURNING id, run_id, attempts, generation, first_attempt_at, key, payload, trace,
        item_group, own_period, again_from
)
SELECT claimed.*, total.*
FROM (SELECT count(*), min(due_at), (SELECT feeds FROM gate), (SELECT held FROM gate) FROM taken) AS total
LEFT JOIN claimed ON true
"""

_SET_DONE = f"state = 'done', token = NULL, attempts = attempts + 1, finished_at = {_NOW}"
_MARK_ONE_DONE = f"""
UPDATE cronfan_items SET {_SET_DONE}, result = :result WHERE id = :item_id AND token = :token AND NOT stopping
RETURNING id"""
# Behind subqueries the arrays' sizes are hidden, so the planner always goes by the primary key.
_MARK_DONE = f"""
WITH completed AS (
    UPDATE cronfan_items AS item SET {_SET_DONE}, result = claim.result
    FROM unnest(
        (SELECT CAST(:ids AS bigint[])),
        (SELECT CAST(:tokens AS bigint[])),
        (SELECT string_to_array(CAST(:results AS text), chr(10), ''))
    ) AS claim (id, token, result)
    WHERE item.id = claim.id AND item.token = claim.token AND NOT item.stopping
    RETURNING item.id
)
SELECT array_agg(id) FROM completed
"""
_LEAVE_GROUPS = f"""
WITH gone AS (
    DELETE FROM cronfan_group_items WHERE item_id = ANY (CAST((SELECT CAST(:ids AS bigint[])) AS bigint[]))
    RETURNING item_id, job, item_group
)
INSERT INTO cronfan_group_checks (job, item_group, due_at)
SELECT job, item_group, {_NOW} FROM gone GROUP BY job, item_group ORDER BY min(item_id)
"""


class PostgreSQLQueries(Queries):
    now_function = "statement_timestamp()"
    rows_per_insert = 5000
    single_statements = True

    def time_parameter(self, moment: datetime) -> object:
        return moment

    def is_in(self, column: ColumnElement[int], numbers: Collection[int]) -> ColumnElement[bool]:
        # Behind a subquery the planner cannot see how many there are, and never prefers to read the whole table.
        array, listed = ARRAY(BigInteger), _array(numbers)
        return column == any_(select(cast(literal(listed, Text), array)).scalar_subquery().cast(array))

    def first(self, count: Any) -> Any:
        # With a limit that it cannot see, the planner walks the index even if its statistics are of an empty table.
        return select(type_coerce(count, Integer)).scalar_subquery()

    def byte_length(self, long_text: Any) -> Any:
        return func.octet_length(long_text)

    def utf8(self, text: Any) -> Any:
        return func.convert_to(text, "UTF8")

    def insert(self, table: Table, rows: list[dict[str, Any]]) -> tuple[Executable, Any]:
        # The driver would send a statement for each row.
        return _insert_from_json(table, tuple(rows[0])), {"rows": json.dumps(rows, default=datetime.isoformat)}

    def claim(self, sql: PlainSql, may_run: str, parameters: Mapping[str, Any]) -> Sequence[Any]:
        ids = parameters["ids"]
        take = _TAKE_FROM_OUTBOX if ids is None else _TAKE_BY_ID
        statement = f"WITH {_GATE.format(may_run=may_run)}, taken AS ({take}), {_MARK_RUNNING}"
        return sql.rows(statement, {**parameters, "ids": _array(ids or ()), "now": sql.set_time})

    def mark_done(self, sql: PlainSql, completions: Sequence[Completion]) -> list[int]:
        if len(completions) == 1:
            # Each ctx.session transaction ends with this, which the server plans faster.
            (only,) = completions
            return [only.item_id] if sql.finds_a_row(_MARK_ONE_DONE, only._asdict() | {"now": sql.set_time}) else []
        ids, tokens, results = zip(*completions, strict=True)
        lines = "\n".join(result or "" for result in results) if any(results) else None
        parameters = {"ids": _array(ids), "tokens": _array(tokens), "results": lines, "now": sql.set_time}
        return list(sql.rows(_MARK_DONE, parameters)[0][0] or ())

    def leave_groups(self, sql: PlainSql, ids: Collection[int]) -> None:
        sql.rows(_LEAVE_GROUPS, {"ids": _array(ids), "now": sql.set_time})

    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        keys, payloads = zip(*batch.rows, strict=True)
        parameters = {
            "job": batch.job,
            "run_id": batch.run_id,
            "trace": batch.trace,
            "keys": json.dumps(keys, ensure_ascii=False),
            "payloads": "\n".join(payloads),
            "groups": json.dumps([batch.groups.get(key) for key in keys], ensure_ascii=False) if batch.groups else None,
            "heads": "".join(["y" if key in batch.heads else "n" for key in keys]) if batch.heads else None,
            "parked": PARKED,
            "by_id": BY_ID if batch.ordered else None,
            "now": sql.set_time,
            "run_at": batch.run_at,
            "delay": float(batch.delay),
            "notify": sql.notify,
            "channel": CHANNEL,
        }
        statement = _INSERT_PLACED if batch.parked else _INSERT_QUEUED
        created: dict[str, int] = json.loads(sql.rows(statement, parameters)[0][0] or "{}")
        return created

    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str]) -> dict[str, int]:
        return dict(plain_sql.select_ids(sql, _FIND, job, run_id, keys))


@cache
def _insert_from_json(table: Table, names: tuple[str, ...]) -> Executable:
    records = func.json_to_recordset(cast(bindparam("rows", type_=Text), JSON))
    typed = records.table_valued(*(column(name, table.c[name].type) for name in names)).render_derived(with_types=True)
    return table.insert().from_select(names, select(typed))


def _array(numbers: Collection[int]) -> str:
    """An array as text, which is built many times faster than the driver adapts a list."""
    return "{" + ",".join(map(str, numbers)) + "}"
