"""The places that quote an item's error without belonging to the item. Each is a column of JSON."""

import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, select, true

from cronfan.model import causes
from cronfan.model.item_states import ERASED
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import alert_messages, alerts, audit, holds, items

# A quotation may be cut short, so it is known by its start.
_START_CHARS = 60


def remove(tx: Tx, job: str, errors: Collection[str], problem_hook: str) -> None:
    """Cut off each text where it begins to quote one of these errors of the job, or their patterns."""
    starts = {text[:_START_CHARS].partition("\n")[0] for error in errors for text in (error, causes.pattern(error))}
    # Without a message, there is only the name of a class.
    starts = {start for start in starts if ": " in start}
    places: list[tuple[Any, Any, ColumnElement[bool]]] = [
        (holds.c.scope, holds.c.provider, true()),
        (alerts.c.incident, alerts.c.report, true()),
        (alert_messages.c.id, alert_messages.c.report, true()),
        (audit.c.id, audit.c.filters, (audit.c.job == job) & audit.c.filters.like('%"like"%')),
        (items.c.id, items.c.payload, (items.c.job == problem_hook) & (items.c.payload != ERASED)),
    ]
    for key, column, which in places if starts else ():
        for row_key, stored in tx.execute(select(key, column).where(which, column.is_not(None))).all():
            if (without := _without(value := json.loads(stored), starts)) != value:
                update = key.table.update().where(key == row_key, column == stored)
                tx.execute(update.values({column: json.dumps(without)}))


def _without(value: Any, starts: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {name: _without(part, starts) for name, part in value.items()}
    if isinstance(value, str) and (found := [value.index(start) for start in starts if start in value]):
        return f"{value[: min(found)]}(erased)"
    return value
