"""Which fields are private, and masking them in plain JSON.

They go by name, at any depth. So a mask needs no code, and also fits values that older code or a wrong sender made.
"""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cronfan.model.json_text import Number

MASK = "***"
WHOLE = ""
"""Stands among the names if the value itself is private, and not some field of it."""

PrivateNames = frozenset[str]
"""In lower case."""


class PrivateFields(NamedTuple):
    """Those of one job."""

    payload: PrivateNames = frozenset()
    result: PrivateNames = frozenset()


def dump_names(names: PrivateNames) -> str | None:
    return json.dumps(sorted(names)) if names else None


def load_names(stored: str | None) -> PrivateNames:
    return frozenset(json.loads(stored) if stored else ())


def masked(value: Any, names: PrivateNames) -> Any:
    """Text in the place of the fields may hold them, as when a sender has encoded its JSON twice."""
    if not names:
        return value
    return MASK if isinstance(value, str) else _masked(value, names)


def _masked(value: Any, names: PrivateNames) -> Any:
    if value is None:
        return None
    if WHOLE in names:
        return MASK
    if isinstance(value, dict):
        return {name: _masked(part, _within(name, names)) for name, part in value.items()}
    return [_masked(part, names) for part in value] if isinstance(value, list) else value


def texts_of(value: Any, names: PrivateNames) -> Iterator[str]:
    """Each text and number that `masked` hides."""
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from texts_of(part, _within(name, names))
    elif isinstance(value, list | tuple):
        for part in value:
            yield from texts_of(part, names)
    elif WHOLE in names and value is not None and not isinstance(value, bool):
        yield from {str(value), value.text} if isinstance(value, Number) else [str(value)]


def _within(field: object, names: PrivateNames) -> PrivateNames:
    return names | {WHOLE} if str(field).lower() in names else names
