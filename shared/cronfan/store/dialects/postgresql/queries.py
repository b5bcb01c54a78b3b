"""PostgreSQL's statements. Those on an item's way take arrays, so that a whole batch costs one round trip."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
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
from sqlalchemy.dialects.postgresql import ARRAY, Insert, insert

from cronfan.model.item_states import PARKED
from cronfan.store.dialects.interface import plain_sql
from cronfan.store.dialects.interface.queries import BY_ID, Batch, Completion, Feed, Merge, PlainSql, Queries

CHANNEL = "cronfan"
_FIND = "SELECT key, {column} FROM cronfan_items WHERE job = :job AND run_id = :run_id AND key IN ({keys})"
_INSERT = """
WITH clock AS (
    SELECT coalesce(CAST(:now AS timestamptz), statement_timestamp()) AS now
), timing AS MATERIALIZED (
    SELECT now, greatest(CAST(:run_at AS timestamptz), now + make_interval(secs => :delay)) AS due_at FROM clock
), stored AS (
    INSERT INTO cronfan_items (job, run_id, state, key, payload, item_group, trace, created_at, revision, due_at)
    SELECT CAST(:job AS text), CAST(:run_id AS bigint), 'queued', key, payload, item_group, CAST(:trace AS text), now,
        CAST(:revision AS bigint), {due_at}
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
_PAGE_ITEMS = 100
# Consecutive ids are the same distance from their places. Known keys and other sessions' inserts leave gaps.
_QUEUE_PAGES = f"""queued AS (
    INSERT INTO cronfan_outbox (job, lane, item_id, more, due_at)
    SELECT CAST(:job AS text), 'work', min(id), count(*) - 1, min(due_at)
    FROM (SELECT id, due_at, row_number() OVER (ORDER BY id) - 1 AS place FROM stored) AS numbered
    GROUP BY id - place, place / {_PAGE_ITEMS} ORDER BY min(id)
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
_INSERT_PAGED = _INSERT.format(due_at="due_at", queue_or_place=_QUEUE_PAGES)
_INSERT_PLACED = _INSERT.format(due_at=_DUE_IF_ADMITTED, queue_or_place=_PLACE)

_NOW = "coalesce(CAST(:now AS timestamptz), statement_timestamp())"
# The lock on the worker's row makes a rescue wait for this claim, or this claim see that the rescue took place.
_GATE = """
gate AS MATERIALIZED (
    SELECT wiring, EXISTS (SELECT FROM cronfan_holds WHERE scope = :scope AND held) AS held FROM cronfan_jobs
    WHERE name = :job AND NOT paused AND EXISTS (SELECT FROM cronfan_heartbeats WHERE id = :worker_id FOR KEY SHARE)
)"""
_IS_OPEN = "NOT held AND wiring = :wiring"
# A claim from the table takes only the first item of a page.
_SPLIT_PAGES = """split AS (
    INSERT INTO cronfan_outbox (job, lane, item_id, due_at)
    SELECT job, 'work', generate_series(item_id + 1, item_id + more), due_at FROM taken WHERE more > 0
)"""
_TAKE_FROM_OUTBOX = f"""taken AS (
DELETE FROM cronfan_outbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM cronfan_outbox
    WHERE job = :job AND lane = :lane AND due_at <= {_NOW} AND EXISTS (SELECT FROM gate WHERE {_IS_OPEN})
        AND due_at >= coalesce(CAST(:since AS timestamptz), '-infinity')
    ORDER BY due_at, id LIMIT (SELECT :limit) FOR UPDATE SKIP LOCKED
)) RETURNING item_id, job, due_at, more
), {_SPLIT_PAGES}"""
_TAKE_BY_ID = f"""taken AS (
    SELECT unnest(CAST(:ids AS bigint[])) AS item_id, CAST(NULL AS timestamptz) AS due_at FROM gate WHERE {_IS_OPEN}
)"""
# IS TRUE hides the tests from the planner, which would else read every queued item when its statistics show none.
_MARK_RUNNING = f"""
claimed AS (
    UPDATE cronfan_items
    SET state = 'running', token = :token, worker_id = :worker_id, started_at = {_NOW},
        first_attempt_at = coalesce(first_attempt_at, {_NOW})
    WHERE id = ANY (ARRAY(SELECT item_id FROM taken)) AND (
        job = {{job}} AND state = 'queued' AND due_at <= {_NOW} AND alone = :isolated AND run_id <> ALL (ARRAY(
            SELECT id FROM cronfan_runs WHERE job = {{job}} AND phase = 'open' AND (state = 'cancelled' OR stopped)
        ))
    ) IS TRUE
    RETURNING id, run_id, attempts, generation, first_attempt_at, key, payload, trace,
        item_group, own_period, again_from, revision{{also}}
)"""
_CLAIM_OF_ONE_JOB = f"""{_MARK_RUNNING.format(job=":job", also="")}
SELECT claimed.*, total.*
FROM (SELECT count(*), min(due_at), (SELECT wiring FROM gate), (SELECT held FROM gate) FROM taken) AS total
LEFT JOIN claimed ON true
"""
_DUE_ROW = f"cronfan_outbox WHERE job = wanted.job AND lane = 'work' AND due_at <= {_NOW}"
# The jobs are visited in their order, and those beyond the limit not at all.
_CLAIM_FIRST_ITEMS = f"""
WITH wanted AS MATERIALIZED (
    SELECT * FROM json_to_recordset(CAST(CAST(:jobs AS text) AS json))
        AS listed (job text, scope text, wiring bigint, place integer)
), picked AS MATERIALIZED (
    SELECT place, address FROM wanted, LATERAL (
        SELECT ctid AS address FROM {_DUE_ROW}
            AND (SELECT wiring FROM cronfan_jobs WHERE name = wanted.job AND NOT paused) = wanted.wiring
            AND (SELECT held FROM cronfan_holds WHERE scope = wanted.scope) IS NOT TRUE
        ORDER BY due_at, id LIMIT 1 FOR UPDATE SKIP LOCKED
    ) AS first_row
    WHERE EXISTS (SELECT FROM cronfan_heartbeats WHERE id = :worker_id FOR KEY SHARE)
    LIMIT :limit
), taken AS (
    DELETE FROM cronfan_outbox WHERE ctid = ANY (ARRAY(SELECT address FROM picked)) RETURNING item_id, job, due_at, more
), {_SPLIT_PAGES}, {_MARK_RUNNING.format(job="ANY (ARRAY(SELECT job FROM taken))", also=", job")},
reached AS MATERIALIZED (
    SELECT CASE WHEN count(*) = :limit THEN max(place) ELSE (SELECT max(place) FROM wanted) END AS place FROM picked
)
SELECT claimed.*, reached.place, ARRAY(
    SELECT place FROM wanted WHERE place <= (SELECT place FROM reached) AND (
        SELECT true FROM {_DUE_ROW} AND ctid <> ALL (ARRAY(SELECT address FROM picked)) ORDER BY due_at, id LIMIT 1
    )
)
FROM reached LEFT JOIN claimed ON true
"""

_SET_DONE = f"state = 'done', token = NULL, attempts = attempts + 1, finished_at = {_NOW}"
_MARK_ONE_DONE = f"""
WITH completed AS (
    UPDATE cronfan_items SET {_SET_DONE}, result = CAST(:result AS text)
    WHERE id = CAST(:item_id AS bigint) AND token = CAST(:token AS bigint) AND NOT stopping
    RETURNING id
)"""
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
)"""
_THEIR_IDS = " SELECT array_agg(id) FROM completed"
CLAIM_LOST = "cronfan rolls back, since the item was stopped or given to another worker"
# SQL has no statement that raises an error, but a cast can. The COMMIT in the same message is then not reached.
_ALL_OR_FAIL = f"""
SELECT CAST(CASE WHEN count(*) = CAST(:count AS integer) THEN '0' ELSE '{CLAIM_LOST}' END AS integer) FROM completed"""
CALLED_OFF = "cronfan goes the longer way to feed the followers of this item"
# It covers a first completion whose follower has no item yet, and has an open run if the parent has a run. An empty
# payload is an erased one, and a result of null passes nothing on.
_FEED = f"""
WITH parent AS MATERIALIZED (
    SELECT run_id, key, trace, {{input}} AS input,
        generation = 0 AND payload <> '' AND {{input}} IS NOT NULL
        AND num_nonnulls(redo_followers, item_group, own_period, again_from) = 0 AS is_usual
    FROM cronfan_items WHERE id = ANY (CAST((SELECT CAST(:ids AS bigint[])) AS bigint[])) ORDER BY id
), open_run AS MATERIALIZED (
    SELECT id FROM cronfan_runs
    WHERE job = CAST(:job AS text)
        AND period = (SELECT period FROM cronfan_runs WHERE id = (SELECT min(run_id) FROM parent))
        AND (parent_run_id IS NOT NULL AND phase = 'open' AND NOT cancelling) IS TRUE
    FOR SHARE
), target AS MATERIALIZED (
    SELECT CASE WHEN bool_and(is_usual) AND min(run_id) = max(run_id)
        THEN CASE WHEN max(run_id) = 0 THEN 0 ELSE (SELECT id FROM open_run) END END AS run_id
    FROM parent
), stored AS (
    INSERT INTO cronfan_items (job, run_id, state, key, payload, trace, revision, created_at, due_at)
    SELECT CAST(:job AS text), target.run_id, 'queued', key, input, trace, CAST(:revision AS bigint), {_NOW}, {_NOW}
    FROM parent, target WHERE target.run_id IS NOT NULL AND {{passes}}
    ON CONFLICT (job, key, run_id) DO NOTHING
    RETURNING id, job, due_at
), {_QUEUE}
SELECT
    CAST(CASE WHEN (SELECT run_id FROM target) IS NOT NULL AND count(*) = (SELECT count(*) FROM parent WHERE {{passes}})
        THEN '0' ELSE '{CALLED_OFF}' END AS integer),
    CASE WHEN CAST(:notify AS boolean) AND count(*) > 0
        THEN CAST(pg_notify('{CHANNEL}', CAST(:job AS text)) AS text) END
FROM stored"""
_FEED_PAYLOADS = _FEED.format(input="payload", passes="true")
_FEED_RESULTS = _FEED.format(input="result", passes="input <> 'null'")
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
    identity = "SELECT concat(current_database(), ' ', extract(epoch FROM pg_postmaster_start_time()))"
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

    def series(self, first: Any, more: Any) -> Any:
        return func.generate_series(first, first + more)

    def byte_length(self, long_text: Any) -> Any:
        return func.octet_length(long_text)

    def utf8(self, text: Any) -> Any:
        return func.convert_to(text, "UTF8")

    def insert(self, table: Table, rows: list[dict[str, Any]]) -> tuple[Insert, Any]:
        # The driver would send a statement for each row.
        return _insert_from_json(table, tuple(rows[0])), {"rows": json.dumps(rows, default=datetime.isoformat)}

    def upsert(self, table: Table, rows: list[dict[str, Any]], merge: Merge) -> tuple[Executable, Any]:
        new, parameters = self.insert(table, rows)
        return new.on_conflict_do_update(index_elements=list(table.primary_key), set_=merge(new.excluded)), parameters

    def claim(self, sql: PlainSql, parameters: Mapping[str, Any]) -> Sequence[Any]:
        ids = parameters["ids"]
        take = _TAKE_FROM_OUTBOX if ids is None else _TAKE_BY_ID
        statement = f"WITH {_GATE}, {take}, {_CLAIM_OF_ONE_JOB}"
        return sql.rows(statement, {**parameters, "ids": _array(ids or ()), "now": sql.set_time})

    def claim_first_items(
        self, sql: PlainSql, jobs: Sequence[Mapping[str, Any]], parameters: Mapping[str, Any]
    ) -> Sequence[Any]:
        return sql.rows(
            _CLAIM_FIRST_ITEMS, {**parameters, "jobs": json.dumps(jobs), "isolated": False, "now": sql.set_time}
        )

    def mark_done(self, sql: PlainSql, completions: Sequence[Completion]) -> list[int]:
        ids, tokens, results = zip(*completions, strict=True)
        if len(completions) == 1:
            statement, parameters = _MARK_ONE_DONE, completions[0]._asdict()
        else:
            lines = "\n".join(result or "" for result in results) if any(results) else None
            statement, parameters = _MARK_DONE, {"ids": _array(ids), "tokens": _array(tokens), "results": lines}
        parameters |= {"now": sql.set_time, "count": len(ids)}
        if not sql.defers:
            return list(sql.rows(statement + _THEIR_IDS, parameters)[0][0] or ())
        sql.defer(statement + _ALL_OR_FAIL, parameters)
        return list(ids)

    def feed_at_commit(
        self, sql: PlainSql, feeds: Sequence[Feed], ids: Collection[int], otherwise: Callable[[], None]
    ) -> None:
        common = {"ids": _array(ids), "now": sql.set_time, "notify": sql.notify}
        statements = [
            (_FEED_RESULTS if by_result else _FEED_PAYLOADS, common | {"job": follower, "revision": revision})
            for follower, revision, by_result in feeds
        ]
        sql.attempt(statements, otherwise)

    def leave_groups(self, sql: PlainSql, ids: Collection[int]) -> None:
        sql.defer(_LEAVE_GROUPS, {"ids": _array(ids), "now": sql.set_time})

    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        keys, payloads = zip(*batch.rows, strict=True)
        parameters = {
            "job": batch.job,
            "run_id": batch.run_id,
            "trace": batch.trace,
            "revision": batch.revision,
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
        paged = batch.relayed and len(keys) >= _PAGE_ITEMS
        statement = _INSERT_PLACED if batch.parked else _INSERT_PAGED if paged else _INSERT_QUEUED
        created: dict[str, int] = json.loads(sql.rows(statement, parameters)[0][0] or "{}")
        return created

    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str], column: str) -> dict[str, Any]:
        return dict(plain_sql.select_by_key(sql, _FIND, job, run_id, keys, column))


@cache
def _insert_from_json(table: Table, names: tuple[str, ...]) -> Insert:
    records = func.json_to_recordset(cast(bindparam("rows", type_=Text), JSON))
    typed = records.table_valued(*(column(name, table.c[name].type) for name in names)).render_derived(with_types=True)
    return insert(table).from_select(names, select(typed))


def _array(numbers: Collection[int]) -> str:
    """An array as text, which is built many times faster than the driver adapts a list."""
    return "{" + ",".join(map(str, numbers)) + "}"
