"""Comparing a value with what comes back when its JSON is read."""

import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_json

_COLLECTIONS = (list, tuple, deque, set, frozenset)
_JSON_SCALARS = (str, int, float, bool, type(None))
_MISSING = object()


class Change(NamedTuple):
    path: tuple[object, ...]
    how: str = "changes"
    secret: bool = False


def equal(sent: Any, arrived: Any) -> bool:
    """A quick test that most values pass. One that fails it may still have no `changes`."""
    try:
        if type(sent) is type(arrived) and hasattr(sent, "__pydantic_extra__"):
            # A model's own __eq__ is several times slower, and may compare only an id.
            return bool(sent.__dict__ == arrived.__dict__ and sent.__pydantic_extra__ == arrived.__pydantic_extra__)
        return bool(sent == arrived)
    except (TypeError, ValueError):  # arrays refuse to be compared
        return False


def changes(sent: Any, arrived: Any, path: tuple[object, ...] = ()) -> Iterator[Change]:
    """Where the two differ. A part with no declared type arrives as plain JSON, such as a date as text: no change."""
    if arrived is _MISSING:
        yield Change(path, "is lost")
    elif equal(sent, arrived):
        return
    elif isinstance(sent, Secret | SecretStr | SecretBytes):
        yield Change(path, secret=True)
    elif isinstance(sent, BaseModel) and not isinstance(arrived, BaseModel):
        yield from changes(sent.model_dump(by_alias=True, round_trip=True), arrived, path)
    elif isinstance(sent, BaseModel) or dataclasses.is_dataclass(sent):
        fields = _fields(arrived)
        for name, part in _fields(sent).items():
            yield from changes(part, fields.get(name, _MISSING), (*path, name))
        if not isinstance(arrived, dict) and not issubclass(_class(sent), _class(arrived)):
            yield Change(path, f"turns from {type(sent).__name__} into {type(arrived).__name__}")
    elif isinstance(sent, Mapping) and isinstance(arrived, Mapping) and len(sent) == len(arrived):
        # JSON keeps the order of keys, but turns those with no declared type into text.
        for (name, part), new_name in zip(sent.items(), arrived, strict=True):
            if name in arrived or not isinstance(name, str):
                yield from changes(part, arrived[name if name in arrived else new_name], (*path, name))
            else:
                yield Change((*path, name), "is lost")
    elif isinstance(sent, _COLLECTIONS) and isinstance(arrived, _COLLECTIONS) and len(sent) == len(arrived):
        for index, (part, new_part) in enumerate(zip(sent, arrived, strict=True)):
            yield from changes(part, new_part, (*path, index))
    elif not _same_json(sent, arrived):
        yield Change(path)


def _fields(value: Any) -> Mapping[str, object]:
    if isinstance(value, BaseModel):
        return {name: getattr(value, name, None) for name in type(value).model_fields} | (value.model_extra or {})
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return value if isinstance(value, dict) else {}


def _class(value: object) -> type:
    """The value's class without its type arguments, so that a `Page` may arrive as a `Page[Order]`."""
    return getattr(value, "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _same_json(sent: object, arrived: object) -> bool:
    if isinstance(sent, Iterator):  # writing the JSON has used it up, so nothing is left to compare
        return True
    if not (isinstance(sent, type(arrived)) or type(sent) in _JSON_SCALARS or type(arrived) in _JSON_SCALARS):
        return False
    # An object of a class that pydantic does not know is compared by its attributes.
    sent_json, arrived_json = (
        to_json(each, bytes_mode="hex" if type(arrived) is bytes else "utf8", fallback=_attributes)
        for each in (sent, arrived)
    )
    return sent_json == arrived_json


def _attributes(value: object) -> object:
    return value.__getstate__()
