"""Payloads and results: checked against the handler's annotation, and stored as JSON that reads back the same."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, cached_property
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_json

from cronfan.errors import InvalidItem
from cronfan.model import shapes
from cronfan.model.declared import Declared, kinds_in
from cronfan.model.item_states import ERASED
from cronfan.model.json_text import AsWritten, JsonText, quote_decimals, read_json, same_json
from cronfan.model.privacy.fields import WHOLE, PrivateNames, texts_of
from cronfan.model.privacy.marker import private_names, private_names_in
from cronfan.model.privacy.texts import hide
from cronfan.model.round_trip import Change, changes, equal

MAX_PAYLOAD_BYTES = 1024 * 1024
MAX_DEPTH = 100

_UNTYPED = (Any, AsWritten, object, dict, dict[str, Any])
_MASKED_SECRET = "**********"


class _Shapes(GenerateJsonSchema):
    def default_schema(self, schema: Any) -> Any:
        """Defaults are no part of a shape, and one that is not JSON would bring a warning."""
        return self.generate_inner(schema["schema"])


class PayloadCodec:
    """`noun` is what the errors call the value. A value `of_job` is masked by its annotation alone."""

    def __init__(self, annotation: Any, noun: str = "payload", *, of_job: bool = False) -> None:
        self._of_job = of_job
        adapter: TypeAdapter[Any] = TypeAdapter(annotation)
        # The adapter's own methods would double the time that a small payload takes.
        self._validator, self._serializer = adapter.validator, adapter.serializer
        self._untyped = annotation in _UNTYPED
        self._as_written = annotation == AsWritten
        self._adapter, self._noun = adapter, noun

    def encode(self, payload: object) -> str:
        """JSON from which `decode` gives the validated payload. If there is none, InvalidItem names the field."""
        try:
            value = (
                self._read(payload.text) if isinstance(payload, JsonText) else self._validator.validate_python(payload)
            )
            raw = self._serializer.to_json(value, by_alias=True, round_trip=True, warnings=False)
        except ValidationError as error:
            raise InvalidItem(self._mismatch(error)) from None
        except InvalidItem:
            raise
        except (ValueError, RecursionError) as error:
            raise InvalidItem(
                f"the {self._noun} is not JSON, or nests deeper than {MAX_DEPTH} levels: {error}"
            ) from None
        if self._of_job and "any" in self._kinds and (undeclared := private_names_in(value) - self.private):
            raise InvalidItem(
                f"the {self._noun} has the private field {min(undeclared)!r}, which would be shown unmasked; "
                "name its class in the handler's annotation"
            )
        if len(raw) > 2 * MAX_DEPTH:
            self._check_size(raw, value)
        # In a union, a value may come back equal and yet of another type.
        if not self._untyped and "union" not in self._kinds:
            try:
                if equal(value, self._validator.validate_json(raw)):
                    return raw.decode()
            except Exception:
                pass  # _faithful_json meets the same error, and reports it.
        # pydantic writes NaN as null, which would change the value without a word.
        if "null" in (text := raw.decode()):
            self._check_values(self._serializer.to_python(value, warnings=False))
        # An untyped payload is read back as plain JSON, with no validator or alias that could change it.
        if self._untyped and isinstance(payload, JsonText):
            self._check_size(payload.text.encode(), value)
            return payload.text
        if self._untyped and _MASKED_SECRET not in text:
            return text
        return self._faithful_json(payload, value, raw).decode()

    @cached_property
    def shape(self) -> shapes.Shape:
        try:
            return shapes.from_schema(self._adapter.json_schema(schema_generator=_Shapes))
        except Exception:
            # Pydantic can read some types for which it has no schema.
            return shapes.ANYTHING

    @cached_property
    def private(self) -> PrivateNames:
        return private_names(self._adapter.core_schema)

    def decode(self, stored: str) -> Any:
        try:
            return read_json(stored) if self._as_written else self._read(stored)
        except ValidationError as error:
            raise InvalidItem(self._mismatch(error)) from None

    def same(self, one: str, other: str) -> bool:
        """Whether two stored payloads are one value to the handler. One that does not fit equals only itself."""
        if ERASED in (one, other):
            # Nothing is left to compare with, and the key must not run again.
            return True
        with suppress(Exception):
            if one == other or same_json(one, other):
                return True
            if not self._untyped:
                values = self.decode(one), self.decode(other)
                return not any(any(changes(*pair, self._declared)) for pair in (values, values[::-1]))
        return False

    @cached_property
    def _kinds(self) -> set[str]:
        return kinds_in(self._adapter.core_schema)

    @cached_property
    def _declared(self) -> Declared:
        return Declared.of(self._adapter.core_schema)

    def _read(self, text: str) -> Any:
        """Validate JSON, and give each Decimal every digit that its number has."""
        validate = self._validator.validate_json
        quoted, numbers = quote_decimals(text, self._try) if "decimal" in self._kinds else (text, [])
        if not numbers:
            return validate(text)
        try:
            rounded = validate(text)
        except ValidationError:
            return validate(quoted)
        # These are numbers that Python's own floats write, as into a `Decimal | float`.
        are_floats = all(to_json(float(each)).decode() == each for each in numbers)
        try:
            exact = validate(quoted)
        except ValidationError:
            if are_floats:
                return rounded
            raise
        turned = next((change for change in changes(rounded, exact, self._declared) if change.in_union), None)
        if turned and not are_floats:
            raise InvalidItem(
                f"{self._place(turned)} is a number that its union cannot read with every digit; "
                "declare it as Decimal alone, or write it in quotes"
            )
        return rounded if turned else exact

    def _try(self, value: object) -> None:
        # JSON's own spellings are not those of Python, so even a right value may fail here.
        with suppress(Exception):
            self._validator.validate_python(value, strict=False)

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
        advice = (
            "JSON cannot tell the two apart, so declare one type, or give each a field or a tagged model of its own"
            if found[0].in_union
            else "its type must read what it writes, so check its aliases, validators and serializers"
        )
        raise InvalidItem(f"{self._place(found[0])} {found[0].how} when it is read back from JSON; {advice}")

    def _other_spellings(self, payload: object, value: object) -> Iterator[bytes]:
        with suppress(ValueError):
            # A serialization alias is not read back, but the field's name is.
            yield self._serializer.to_json(value, by_alias=False, round_trip=True, warnings=False)
            # Input that no validator has converted yet can be stored as it came, and is then converted only once.
            if isinstance(payload, JsonText):
                yield payload.text.encode()
            elif not isinstance(payload, BaseModel) and not is_dataclass(payload):
                yield to_json(payload)

    def _changes(self, value: object, raw: bytes) -> list[Change]:
        try:
            return list(changes(value, self._read(raw.decode()), self._declared))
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
            self._check_values(self._serializer.to_python(value, warnings=False))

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
        problems = (self._problem(each["loc"], each["msg"], each["input"]) for each in error.errors()[:5])
        return f"the {self._noun} does not fit the handler's {error.title}: {'; '.join(problems)}"

    def _problem(self, path: tuple[object, ...], message: str, given: object) -> str:
        """A validator's message may quote what it was given, and a path the keys of a dictionary."""
        if self.private:
            steps = [WHOLE, *(str(step).lower() for step in path)]
            depth = next((index for index, step in enumerate(steps) if step in self.private), None)
            names = self.private if depth is None else frozenset([WHOLE])
            path, message = path[:depth], hide(message, texts_of(given, names))
        return f"{_dotted(path)}: {message}".removeprefix(": ")


@cache
def any_json() -> PayloadCodec:
    """For a payload whose handler is not at hand. It checks only the size, the depth and the numbers."""
    return PayloadCodec(Any)


def _dotted(path: tuple[object, ...]) -> str:
    return ".".join(map(str, path))
