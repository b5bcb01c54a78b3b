"""A source's cursor as stored text, and back in its own type."""

import json
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from cronfan.errors import InvalidItem

# datetime comes before date, of which it is a subclass.
_TYPES: dict[str, tuple[type, Callable[[str], Any]]] = {
    "uuid": (UUID, UUID),
    "datetime": (datetime, datetime.fromisoformat),
    "date": (date, date.fromisoformat),
    "decimal": (Decimal, Decimal),
}


def dump_cursor(cursor: Any) -> str:
    return json.dumps(_tagged(cursor))


def load_cursor(stored: str | None) -> Any:
    return _untagged(json.loads(stored)) if stored else None


def _tagged(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return ["dict", [_tagged(pair) for pair in value.items()]]
    if isinstance(value, list | tuple):
        return ["list" if isinstance(value, list) else "tuple", [_tagged(part) for part in value]]
    for tag, (kind, _) in _TYPES.items():
        if isinstance(value, kind):
            return [tag, str(value)]
    raise InvalidItem(f"a cursor can hold JSON values, tuples, UUIDs, dates and decimals, not {type(value).__name__}")


def _untagged(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    tag, content = value
    if tag in _TYPES:
        return _TYPES[tag][1](content)
    return {"dict": dict, "list": list, "tuple": tuple}[tag](map(_untagged, content))
