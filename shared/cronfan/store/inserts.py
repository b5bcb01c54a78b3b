"""Storing new items with their outbox rows. This is plain SQL, so that it can run on Django's connection too."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from cronfan.runtime.processes import new_id
from cronfan.store.db.transaction import CHANNEL, Sql
from cronfan.store.tables import NO_RUN

Row = tuple[str, str]

# MariaDB's default packet limit is 16 MiB, and escaping can double a payload.
_CHUNK_CHARS = 1_500_000

_ADD_ON_POSTGRESQL = """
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


@dataclass(frozen=True)
class Batch:
    job: str
    rows: Sequence[Row]
    """Keys and payloads. A payload is compact JSON, so it holds no line break."""
    run_id: int = NO_RUN
    trace: str | None = None
    run_at: datetime | None = None
    delay: float = 0


def add(sql: Sql, batch: Batch) -> dict[str, int]:
    """Store the items whose keys are new, and return their ids by key."""
    store, size = (_add_on_postgresql, 5000) if sql.dialect == "postgresql" else (_add_elsewhere, 250)
    created: dict[str, int] = {}
    for chunk in _chunks(batch.rows, size):
        created |= store(sql, batch, chunk)
    return created


def add_or_find(sql: Sql, batch: Batch) -> tuple[dict[str, int], dict[str, int]]:
    """For enqueued items: the ids, by key, of those that were new, and of all."""
    created: dict[str, int] = {}
    found: dict[str, int] = {}
    # A second round is for an item that was pruned between the two statements.
    while batch.rows:
        created |= add(sql, batch)
        found |= _find(sql, batch.job, [key for key, _ in batch.rows if key not in created])
        batch = replace(batch, rows=[row for row in batch.rows if row[0] not in created and row[0] not in found])
    return created, created | found


def _find(sql: Sql, job: str, keys: Sequence[str]) -> dict[str, int]:
    """The ids of enqueued items, by key."""
    found: dict[str, int] = {}
    for start in range(0, len(keys), 250):
        chunk = keys[start : start + 250]
        found |= _select(sql, job, NO_RUN, chunk)
        if sql.dialect == "mysql" and (unseen := [key for key in chunk if key not in found]):
            # Only a locking read sees what was committed after a REPEATABLE READ caller took its snapshot.
            found |= _select(sql, job, NO_RUN, unseen, " LOCK IN SHARE MODE")
    return found


def _chunks(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    start = chars = 0
    for index, (_, payload) in enumerate(rows):
        if index - start == size or chars > _CHUNK_CHARS:
            yield rows[start:index]
            start, chars = index, 0
        chars += len(payload)
    if rows:
        yield rows[start:]


def _add_on_postgresql(sql: Sql, batch: Batch, rows: Sequence[Row]) -> dict[str, int]:
    keys, payloads = zip(*rows, strict=True)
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
    created: dict[str, int] = json.loads(sql.rows(_ADD_ON_POSTGRESQL, parameters)[0][0] or "{}")
    return created


def _add_elsewhere(sql: Sql, batch: Batch, rows: Sequence[Row]) -> dict[str, int]:
    due_at = max(batch.run_at or sql.now, sql.now + timedelta(seconds=batch.delay))
    common = {"job": batch.job, "due_at": _time_text(due_at)}
    if sql.dialect == "mysql":
        # MySQL would lock an existing item until the caller commits, and hold up the worker that has it.
        existing = _select(sql, batch.job, batch.run_id, [key for key, _ in rows])
        rows = [row for row in rows if row[0] not in existing]
        if not rows:
            return {}
    # MySQL cannot say which rows it inserted, so they carry a mark. No claim's token will ever equal it.
    mark = new_id() if sql.dialect == "mysql" else None
    parameters: dict[str, Any] = {
        "run_id": batch.run_id,
        "trace": batch.trace,
        "now": _time_text(sql.now),
        "mark": mark,
    }
    for index, (key, payload) in enumerate(rows):
        parameters[f"k{index}"], parameters[f"p{index}"] = _key_parameter(sql, key), payload
    values = ", ".join(
        f"(:job, :run_id, 'queued', :trace, :now, :due_at, :mark, :k{index}, :p{index})" for index in range(len(rows))
    )
    columns = "job, run_id, state, trace, created_at, due_at, token, `key`, payload"
    insert = f"INSERT INTO cronfan_items ({columns}) VALUES {values}"
    if mark is None:
        created = dict(sql.rows(f"{insert} ON CONFLICT DO NOTHING RETURNING `key`, id", common | parameters))
    else:
        sql.rows(f"{insert} ON DUPLICATE KEY UPDATE run_id = run_id", common | parameters)
        created = _select(sql, batch.job, batch.run_id, [key for key, _ in rows], f" AND token = {mark}")
    if created:
        ids = {f"i{index}": item_id for index, item_id in enumerate(sorted(created.values()))}
        values = ", ".join(f"(:job, 'work', :due_at, :{name})" for name in ids)
        sql.rows(f"INSERT INTO cronfan_outbox (job, lane, due_at, item_id) VALUES {values}", common | ids)
    return created


def _select(sql: Sql, job: str, run_id: int, keys: Sequence[str], suffix: str = "") -> dict[str, int]:
    parameters = {f"k{index}": _key_parameter(sql, key) for index, key in enumerate(keys)}
    column, table = {
        "postgresql": ("key", "cronfan_items"),
        "mysql": ("`key`", "cronfan_items FORCE INDEX (cronfan_items_key)"),
        "sqlite": ("`key`", "cronfan_items INDEXED BY cronfan_items_key"),
    }[sql.dialect]
    listed = ", ".join(f":{name}" for name in parameters)
    found = sql.rows(
        f"SELECT {column}, id FROM {table} WHERE job = :job AND run_id = :run_id AND {column} IN ({listed}){suffix}",
        {"job": job, "run_id": run_id, **parameters},
    )
    return {key if isinstance(key, str) else key.decode(): item_id for key, item_id in found}


def _key_parameter(sql: Sql, key: str) -> str | bytes:
    return key.encode() if sql.dialect == "mysql" else key


def _time_text(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
