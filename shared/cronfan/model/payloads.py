"""Payloads: checked against the handler's annotation, and stored as JSON."""

import math
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cronfan.errors import InvalidItem

MAX_PAYLOAD_BYTES = 1024 * 1024
MAX_DEPTH = 100


class PayloadCodec:
    def __init__(self, annotation: Any) -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        # The adapter's own methods would double the time that a small payload takes.
        self._validator, self._serializer = adapter.validator, adapter.serializer

    def encode(self, payload: object) -> str:
        try:
            value = self._validator.validate_python(payload)
            raw = self._serializer.to_json(value, by_alias=True, round_trip=True)
        except ValidationError as error:
            raise InvalidItem(_mismatch(error)) from None
        except (ValueError, RecursionError) as error:
            raise InvalidItem(f"the payload is not JSON, or nests deeper than {MAX_DEPTH} levels: {error}") from None
        if len(raw) > MAX_PAYLOAD_BYTES:
            raise InvalidItem(f"a payload can have at most 1 MiB, not {len(raw):,} bytes; pass a reference instead")
        # pydantic writes NaN as null, which would change the value without a word.
        if b"null" in raw or (len(raw) > 2 * MAX_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DEPTH):
            _check_values(self._serializer.to_python(value), 0)
        return raw.decode()

    def decode(self, stored: str) -> Any:
        try:
            return self._validator.validate_json(stored)
        except ValidationError as error:
            raise InvalidItem(_mismatch(error)) from None


def _check_values(value: object, depth: int) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidItem(f"the payload holds {value}, which JSON cannot express")
    if isinstance(value, dict | list | tuple | set | frozenset):
        if depth >= MAX_DEPTH:
            raise InvalidItem(f"the payload nests deeper than {MAX_DEPTH} levels")
        for part in value.values() if isinstance(value, dict) else value:
            _check_values(part, depth + 1)


def _mismatch(error: ValidationError) -> str:
    problems = (
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ") for problem in error.errors()[:5]
    )
    return f"the payload does not fit the handler's {error.title}: {'; '.join(problems)}"
