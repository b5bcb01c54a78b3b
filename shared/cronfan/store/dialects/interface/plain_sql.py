"""Pieces of SQL text from which the dialects build their statements for storing items."""

from collections.abc import Mapping, Sequence
from typing import Any

from cronfan.model.item_states import PARKED
from cronfan.store.dialects.interface.queries import BY_ID, Batch, PlainSql, Queries, Row


def select_by_key(
    sql: PlainSql, template: str, job: str, run_id: int, keys: Sequence[str] | Sequence[bytes], column: str
) -> list[tuple[Any, Any]]:
    """Run a query in which `{keys}` stands for the list of keys, and `{column}` for what to read."""
    parameters = {f"k{index}": key for index, key in enumerate(keys)}
    query = template.format(column=column, keys=", ".join(f":{name}" for name in parameters))
    return list(sql.rows(query, {"job": job, "run_id": run_id, **parameters})) if keys else []


def insert_values(
    dialect: Queries, sql: PlainSql, batch: Batch, rows: Sequence[Row], ending: str, token: int | None = None
) -> Sequence[Any]:
    """Insert items with a VALUES list, followed by `ending`."""
    due_at = PARKED if batch.parked else batch.due_at(sql.now)
    common = {"job": batch.job, "run_id": batch.run_id, "state": "queued", "trace": batch.trace, "token": token}
    common |= {"created_at": dialect.time_parameter(sql.now), "due_at": dialect.time_parameter(due_at)}
    common["revision"] = batch.revision
    varying: dict[str, Sequence[Any]] = {
        "key": [dialect.key_parameter(key) for key, _ in rows],
        "payload": [payload for _, payload in rows],
    }
    if batch.groups:
        varying["item_group"] = [dialect.key_parameter(batch.groups.get(key)) for key, _ in rows]
    return _insert(sql, "cronfan_items", common, varying, ending)


def queue_or_park(dialect: Queries, sql: PlainSql, batch: Batch, created: Mapping[str, int]) -> None:
    if not created:
        return
    common = {"job": batch.job, "due_at": dialect.time_parameter(batch.due_at(sql.now))}
    if not batch.parked:
        _insert(sql, "cronfan_outbox", common | {"lane": "work"}, {"item_id": sorted(created.values())})
        return
    groups = [dialect.key_parameter(batch.groups[key]) for key in created]
    place = common | {"due_at": dialect.time_parameter(BY_ID)} if batch.ordered else common
    _insert(sql, "cronfan_group_items", place, {"item_id": list(created.values()), "item_group": groups})
    _insert(sql, "cronfan_group_checks", common, {"item_group": list(dict.fromkeys(groups))})


def _insert(
    sql: PlainSql, table: str, common: Mapping[str, Any], varying: Mapping[str, Sequence[Any]], ending: str = ""
) -> Sequence[Any]:
    """`common` has the values that all rows share, and `varying` a list for each other column."""
    parameters = {f"{name}{index}": value for name, values in varying.items() for index, value in enumerate(values)}
    row = ", ".join([*(f":{name}" for name in common), *(f":{name}{{0}}" for name in varying)])
    values = ", ".join(f"({row.format(index)})" for index in range(len(parameters) // len(varying)))
    columns = ", ".join(f"`{name}`" for name in (*common, *varying))
    return sql.rows(f"INSERT INTO {table} ({columns}) VALUES {values} {ending}", {**common, **parameters})
