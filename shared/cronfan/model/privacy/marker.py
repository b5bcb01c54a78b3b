"""The annotation `Private`, and finding it in a type."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from typing import Annotated, Any, TypeAlias, TypeVar, cast

from pydantic import AfterValidator, BaseModel, PydanticUserError, TypeAdapter

from cronfan.model.privacy.fields import WHOLE, PrivateNames
from cronfan.model.privacy.texts import note

T = TypeVar("T")

Private: TypeAlias = Annotated[T, AfterValidator(note)]
"""Marks a field that operators must not see, as in `iban: Private[str]`. To your code it is a plain `T`."""

_PLAIN = {str, int, float, bool, type(None)}
_WRITTEN_AS_OBJECTS = {"model-fields", "typed-dict", "dataclass-args"}
_NO_SCHEMAS = {"metadata", "serialization", "default", "config", "definitions", "expected", "members"}


def private_names(core_schema: Mapping[str, Any]) -> PrivateNames:
    """Every name under which JSON can hold a private value of this pydantic schema."""
    named = {each["ref"]: each for each in core_schema.get("definitions", ())}
    seen: set[tuple[str, tuple[str, ...]]] = set()

    def walk(node: Any, field: tuple[str, ...]) -> Iterator[str]:
        """`field` has the names of the innermost field that holds the node."""
        if isinstance(node, list | tuple):
            for each in node:
                yield from walk(each, field)
        elif not isinstance(node, dict):
            return
        elif node.get("type") == "function-after" and node["function"]["function"] is note:
            yield from field
        elif node.get("type") == "definition-ref":
            if (visit := (node["schema_ref"], field)) not in seen:
                seen.add(visit)
                yield from walk(named.get(node["schema_ref"]), field)
        else:
            for key, part in node.items():
                if key == "fields" and node["type"] in _WRITTEN_AS_OBJECTS:
                    for name, each in part.items() if isinstance(part, dict) else ((f["name"], f) for f in part):
                        yield from walk(each, (name, *_aliases(each)))
                elif key == "choices" and isinstance(part, dict):
                    yield from walk(list(part.values()), field)
                elif key not in _NO_SCHEMAS:
                    yield from walk(part, field)

    return frozenset(name.lower() for name in walk(core_schema, (WHOLE,)))


def private_names_in(value: object) -> PrivateNames:
    """Those of the models and dataclasses in a value whose type nobody has declared."""
    names, parts, seen = set[str](), [value], set[int]()
    while parts:
        if type(part := parts.pop()) in _PLAIN or id(part) in seen:
            continue
        seen.add(id(part))
        if isinstance(part, dict | list | tuple | set | frozenset):
            parts += part.values() if isinstance(part, dict) else part
        elif isinstance(part, BaseModel) or is_dataclass(part):
            names |= _of_class(cast("Hashable", type(part)))
            parts += getattr(part, "__dict__", {}).values()
    return frozenset(names)


@lru_cache(maxsize=1024)
def _of_class(kind: Any) -> PrivateNames:
    with suppress(PydanticUserError):
        return private_names(TypeAdapter(kind).core_schema)
    return frozenset()


def _aliases(field: Mapping[str, Any]) -> Iterator[str]:
    """An alias is a name, a path to one, or a list of such paths."""
    for alias in filter(None, map(field.get, ("validation_alias", "serialization_alias"))):
        paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        yield from ([step for step in path if isinstance(step, str)][-1] for path in paths)
