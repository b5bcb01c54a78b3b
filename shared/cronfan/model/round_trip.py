"""Comparing a value with what comes back when its JSON is read."""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from enum import Enum
from typing import Any, NamedTuple

from pydantic import BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_json

from cronfan.model.declared import Declared

_COLLECTIONS = (list, tuple, deque, set, frozenset)
_JSON_SCALARS = (str, int, float, bool, type(None))
_MISSING = object()


class Change(NamedTuple):
    path: tuple[object, ...]
    how: str = "changes"
    secret: bool = False
    in_union: bool = False
    """It arrives as another member of its union."""


def equal(sent: Any, arrived: Any) -> bool:
    """A quick test that most values pass. One that fails it may still have no `changes`."""
    try:
        if type(sent) is type(arrived) and hasattr(sent, "__pydantic_extra__"):
            # A model's own __eq__ is several times slower, and may compare only an id.
            return bool(sent.__dict__ == arrived.__dict__ and sent.__pydantic_extra__ == arrived.__pydantic_extra__)
        return bool(sent == arrived)
    except (TypeError, ValueError):  # arrays refuse to be compared
        return False


def changes(sent: Any, arrived: Any, declared: Declared, path: tuple[object, ...] = ()) -> Iterator[Change]:
    """Where the two differ. A part with no declared type arrives as plain JSON, such as a date as text: no change."""
    has_parts = isinstance(sent, (BaseModel, Mapping, *_COLLECTIONS)) or dataclasses.is_dataclass(sent)
    if arrived is _MISSING:
        yield Change(path, "is lost")
    elif isinstance(sent, Secret | SecretStr | SecretBytes):
        if not equal(sent, arrived):
            yield Change(path, secret=True)
    elif declared.is_union and not _keeps_type(sent, arrived):
        yield Change(path, _turns(sent, arrived), in_union=True)
    # Equal parts may still be of other types, as a StrEnum equals its text.
    elif not (declared and has_parts) and equal(sent, arrived):
        return
    elif isinstance(sent, BaseModel) and not isinstance(arrived, BaseModel):
        yield from changes(sent.model_dump(by_alias=True, round_trip=True), arrived, Declared(), path)
    elif isinstance(sent, BaseModel) or dataclasses.is_dataclass(sent):
        fields = _fields(arrived)
        for name, part in _fields(sent).items():
            its = declared if isinstance(sent, RootModel) else declared.part(name)
            yield from changes(part, fields.get(name, _MISSING), its, (*path, name))
        if not isinstance(arrived, dict) and not issubclass(_class(sent), _class(arrived)):
            yield Change(path, _turns(sent, arrived))
    elif isinstance(sent, Mapping) and isinstance(arrived, Mapping) and len(sent) == len(arrived):
        # JSON keeps the order of keys, but turns those with no declared type into text.
        keys = declared.key()
        for (name, part), new_name in zip(sent.items(), arrived, strict=True):
            if keys.is_union and not _keeps_type(name, new_name):
                yield Change((*path, name), f"has a key that {_turns(name, new_name)}", in_union=True)
            elif name in arrived or not isinstance(name, str):
                new_part = arrived[name if name in arrived else new_name]
                yield from changes(part, new_part, declared.part(name), (*path, name))
            else:
                yield Change((*path, name), "is lost")
    elif isinstance(sent, _COLLECTIONS) and isinstance(arrived, _COLLECTIONS) and len(sent) == len(arrived):
        for index, (part, new_part) in enumerate(_paired(sent, arrived)):
            yield from changes(part, new_part, declared.part(index), (*path, index))
    elif not _same_json(sent, arrived):
        yield Change(path)


def _keeps_type(sent: object, arrived: object) -> bool:
    if isinstance(sent, Enum):
        return type(sent) is type(arrived)
    # A default is not validated, and `0` is a common one for a float.
    return issubclass(_class(sent), _class(arrived)) or (type(sent), type(arrived)) == (int, float)


def _turns(sent: object, arrived: object) -> str:
    return f"turns from {type(sent).__name__} into {type(arrived).__name__}"


def _paired(sent: Any, arrived: Any) -> Iterable[tuple[object, object]]:
    """Equal sets may list their elements in different orders."""
    if not (isinstance(sent, set | frozenset) and isinstance(arrived, set | frozenset)):
        return zip(sent, arrived, strict=True)
    twins, others = {each: each for each in arrived}, iter(arrived - sent)
    return ((each, twins[each] if each in twins else next(others)) for each in sent)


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
    if isinstance(sent, datetime) and isinstance(arrived, datetime):
        # In a repeated hour, a time equals none in another zone. JSON would round an offset that has seconds.
        return (sent.replace(tzinfo=None), sent.utcoffset()) == (arrived.replace(tzinfo=None), arrived.utcoffset())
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
