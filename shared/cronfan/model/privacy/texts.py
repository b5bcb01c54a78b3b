"""Masking private values in errors and logs, where no field name gives them away.

So each call of users' code collects the values that it has met.
"""

import json
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus
from weakref import WeakValueDictionary

from pydantic_core import to_jsonable_python

from cronfan.model.json_text import read_json
from cronfan.model.privacy.fields import MASK, WHOLE, PrivateFields, PrivateNames, texts_of

T = TypeVar("T")

_LATEST = 10_000
# Anything shorter cannot be told from the text around it, and below the second length only as a whole word.
_SHORTEST, _SHORTEST_INSIDE_WORDS = 3, 6
# pydantic cuts the middle out of a long input, which then no longer equals any value.
_PYDANTIC_INPUT = re.compile(r"(\binput_value=).*(?=, input_type=)")
_ALL = frozenset([WHOLE])


class PrivateValues:
    """Those of the payloads that a call was given, and the latest that were validated during it."""

    _of_payloads: list[str] | None = None
    _noted: deque[object] | None = None

    def __init__(self, fields: PrivateFields, payloads: Iterable[str] = ()) -> None:
        self._names, self._payloads = fields.payload, list(payloads) if fields.payload else []
        if any(fields):
            _in_use[id(self)] = self

    def collect(self) -> None:
        """From now on, in this thread or task and in those that inherit its context."""
        _current.set(self)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def add(self, value: object) -> None:
        if self._noted is None:
            self._noted = deque(maxlen=_LATEST)
            _in_use[id(self)] = self
        self._noted.append(value)

    def texts(self) -> list[str]:
        if self._of_payloads is None:
            self._of_payloads = [text for each in self._payloads for text in texts_of(read_json(each), self._names)]
        return [*self._of_payloads, *(text for value in list(self._noted or ()) for text in _texts(value))]


_current: ContextVar[PrivateValues | None] = ContextVar("private_values", default=None)
_in_use: WeakValueDictionary[int, PrivateValues] = WeakValueDictionary()


def note(value: T) -> T:
    """The validator of every private field."""
    if values := _current.get():
        values.add(value)
    return value


def note_stored(stored: str, names: PrivateNames) -> None:
    """For JSON that the call is given, perhaps with no type that says what is private."""
    if names:
        note(list(texts_of(read_json(stored), names)))


def hide_private(text: str) -> str:
    """A thread that belongs to no call may work for any of them."""
    if not _in_use:
        return text
    if (own := _current.get()) and id(own) not in _in_use:
        return text
    # Unlike `values`, this is safe while other threads add theirs.
    calls = [own] if own else filter(None, (reference() for reference in _in_use.valuerefs()))
    return hide(_PYDANTIC_INPUT.sub(rf"\1{MASK}", text), (each for call in calls for each in call.texts()))


def hide(text: str, values: Iterable[str]) -> str:
    """In any case, and also as Python, JSON and URLs escape them."""
    lowered = text.lower()
    found = {
        each for value in values if len(value) >= _SHORTEST for each in _spellings(value) if each.lower() in lowered
    }
    for each in sorted(found, key=len, reverse=True):
        pattern = re.escape(each) if len(each) >= _SHORTEST_INSIDE_WORDS else rf"(?<!\w){re.escape(each)}(?!\w)"
        text = re.sub(pattern, MASK, text, flags=re.IGNORECASE)
    return text


def hide_in_json(value: Any, values: Collection[str]) -> Any:
    if isinstance(value, dict):
        return {hide(name, values): hide_in_json(part, values) for name, part in value.items()}
    if isinstance(value, list):
        return [hide_in_json(part, values) for part in value]
    return hide(value, values) if isinstance(value, str) else value


def _spellings(value: str) -> Iterable[str]:
    if value.isascii() and value.isalnum():
        return (value,)
    raw = value.encode(errors="replace")
    escaped = repr(value)[1:-1], repr(raw)[2:-1], json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]
    return {value, *escaped, quote(raw), quote(raw, safe=""), quote_plus(raw)}


def _texts(value: object) -> list[str]:
    if isinstance(value, str):
        return [value]
    with suppress(ValueError):
        return [str(value), *texts_of(to_jsonable_python(value, fallback=str), _ALL)] if value is not None else []
    return [str(value)]
