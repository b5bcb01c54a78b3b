"""Payloads and results: checked against the handler's annotation, and stored as JSON that reads back the same."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from cronfan.errors import InvalidItem
from cronfan.model.round_trip import Change, changes, equal

MAX_PAYLOAD_BYTES = 1024 * 1024
MAX_DEPTH = 100

_UNTYPED = (Any, object, dict, dict[str, Any])
_MASKED_SECRET = "**********"


class PayloadCodec:
    """`noun` is what the errors call the value."""

    def __init__(self, annotation: Any, noun: str = "payload") -> None:
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        # The adapter's own methods would double the time that a small payload takes.
        self._validator, self._serializer = adapter.validator, adapter.serializer
        self._untyped = annotation in _UNTYPED
        self._noun = noun

    def encode(self, payload: object) -> str:
        """JSON from which `decode` gives the validated payload. If there is none, InvalidItem names the field."""
        try:
            value = self._validator.validate_python(payload)
            raw = self._serializer.to_json(value, by_alias=True, round_trip=True)
        except ValidationError as error:
            raise InvalidItem(self._mismatch(error)) from None
        except (ValueError, RecursionError) as error:
            raise InvalidItem(
                f"the {self._noun} is not JSON, or nests deeper than {MAX_DEPTH} levels: {error}"
            ) from None
        if len(raw) > 2 * MAX_DEPTH:
            self._check_size(raw, value)
        if not self._untyped:
            try:
                if equal(value, self._validator.validate_json(raw)):
                    return raw.decode()
            except Exception:
                pass  # _faithful_json meets the same error, and reports it.
        # pydantic writes NaN as null, which would change the value without a word.
        if "null" in (text := raw.decode()):
            self._check_values(self._serializer.to_python(value))
        # An untyped payload is read back as plain JSON, with no validator or alias that could change it.
        if self._untyped and _MASKED_SECRET not in text:
            return text
        return self._faithful_json(payload, value, raw).decode()

    def decode(self, stored: str) -> Any:
        try:
            return self._validator.validate_json(stored)
        except ValidationError as error:
            raise InvalidItem(self._mismatch(error)) from None

    def _faithful_json(self, payload: object, value: object, raw: bytes) -> bytes:
        """`raw` if it reads back as `value`, or else another spelling of the payload that does."""
        found = self._changes(value, raw)
        if not found:
            return raw
        # The other spellings could hold a secret in plain text, which operators would see.
        for change in found:
            if change.secret:
                raise InvalidItem(
                    f"{self._place(change)} is a secret, which would be stored as asterisks; "
                    "pass an id, and look the secret up in the handler"
                )
        for other in self._other_spellings(payload, value):
            if not self._changes(value, other):
                self._check_size(other, value)
                return other
        raise InvalidItem(
            f"{self._place(found[0])} {found[0].how} when it is read back from JSON; "
            "its type must read what it writes, so check its aliases, validators and serializers"
        )

    def _other_spellings(self, payload: object, value: object) -> Iterator[bytes]:
        with suppress(ValueError):
            # A serialization alias is not read back, but the field's name is.
            yield self._serializer.to_json(value, by_alias=False, round_trip=True)
            # Input that no validator has converted yet can be stored as it came, and is then converted only once.
            if not isinstance(payload, BaseModel) and not is_dataclass(payload):
                yield to_json(payload)

    def _changes(self, value: object, raw: bytes) -> list[Change]:
        try:
            return list(changes(value, self._validator.validate_json(raw)))
        except ValidationError as error:
            return [
                Change(problem["loc"], f"is refused ({problem['msg']})", secret=problem["input"] == _MASKED_SECRET)
                for problem in error.errors()
            ]
        except Exception as error:
            return [Change((), f"makes a validator raise {error!r}")]

    def _place(self, change: Change) -> str:
        return f"the {self._noun}'s field {_dotted(change.path)}" if change.path else f"the {self._noun}"

    def _check_size(self, raw: bytes, value: object) -> None:
        if len(raw) > MAX_PAYLOAD_BYTES:
            raise InvalidItem(
                f"a {self._noun} can have at most 1 MiB, not {len(raw):,} bytes; pass a reference instead"
            )
        if raw.count(b"[") + raw.count(b"{") > MAX_DEPTH:
            self._check_values(self._serializer.to_python(value))

    def _check_values(self, value: object, path: tuple[object, ...] = ()) -> None:
        if isinstance(value, float) and not math.isfinite(value):
            raise InvalidItem(f"{self._place(Change(path))} holds {value}, which JSON cannot express")
        if isinstance(value, dict | list | tuple | set | frozenset):
            if len(path) >= MAX_DEPTH:
                raise InvalidItem(f"the {self._noun} nests deeper than {MAX_DEPTH} levels")
            for name, part in value.items() if isinstance(value, dict) else enumerate(value):
                if part is not None and type(part) not in (str, int):
                    self._check_values(part, (*path, name))

    def _mismatch(self, error: ValidationError) -> str:
        problems = (f"{_dotted(problem['loc'])}: {problem['msg']}".removeprefix(": ") for problem in error.errors()[:5])
        return f"the {self._noun} does not fit the handler's {error.title}: {'; '.join(problems)}"


@cache
def any_json() -> PayloadCodec:
    """For a payload whose handler is not at hand. It checks only the size, the depth and the numbers."""
    return PayloadCodec(Any)


def _dotted(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
