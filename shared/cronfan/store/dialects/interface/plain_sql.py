"""Pieces of SQL text from which the dialects build their statements for storing items."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from cronfan.store.dialects.interface.queries import Batch, PlainSql


def select_ids(
    sql: PlainSql, template: str, job: str, run_id: int, keys: Sequence[str] | Sequence[bytes]
) -> list[tuple[Any, int]]:
    """Run a query in which `{keys}` stands for the list of keys."""
    parameters = {f"k{index}": key for index, key in enumerate(keys)}
    query = template.format(keys=", ".join(f":{name}" for name in parameters))
    return list(sql.rows(query, {"job": job, "run_id": run_id, **parameters})) if keys else []


def insert_values(
    sql: PlainSql, batch: Batch, rows: Sequence[tuple[str | bytes, str]], ending: str, token: int | None = None
) -> Sequence[Any]:
    """Insert keys and payloads with a VALUES list, followed by `ending`."""
    parameters: dict[str, Any] = {
        "run_id": batch.run_id,
        "trace": batch.trace,
        "now": _time_text(sql.now),
        "token": token,
    }
    for index, (key, payload) in enumerate(rows):
        parameters[f"k{index}"], parameters[f"p{index}"] = key, payload
    values = ", ".join(
        f"(:job, :run_id, 'queued', :trace, :now, :due_at, :token, :k{index}, :p{index})" for index in range(len(rows))
    )
    columns = "job, run_id, state, trace, created_at, due_at, token, `key`, payload"
    return sql.rows(f"INSERT INTO cronfan_items ({columns}) VALUES {values} {ending}", _common(sql, batch) | parameters)


def insert_outbox_rows(sql: PlainSql, batch: Batch, item_ids: Iterable[int]) -> None:
    if ids := {f"i{index}": item_id for index, item_id in enumerate(sorted(item_ids))}:
        values = ", ".join(f"(:job, 'work', :due_at, :{name})" for name in ids)
        sql.rows(f"INSERT INTO cronfan_outbox (job, lane, due_at, item_id) VALUES {values}", _common(sql, batch) | ids)


def _common(sql: PlainSql, batch: Batch) -> dict[str, Any]:
    due_at = max(batch.run_at or sql.now, sql.now + timedelta(seconds=batch.delay))
    return {"job": batch.job, "due_at": _time_text(due_at)}


def _time_text(moment: datetime) -> str:
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")
