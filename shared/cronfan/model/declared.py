"""What an annotation declares for each place in a value, read from pydantic's core schema."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Schema = Mapping[str, Any]

_ANY: Schema = {"type": "any"}


class Declared:
    """The types that may stand at one place. There are none if any JSON may."""

    def __init__(self, schemas: Iterable[Schema] = (), by_ref: Mapping[str, Schema] | None = None) -> None:
        self._by_ref = by_ref or {}
        found = {id(member): member for schema in schemas for member in self._members(schema)}.values()
        self._types = [] if any(member["type"] == "any" for member in found) else list(found)

    @classmethod
    def of(cls, schema: Schema) -> "Declared":
        return cls([schema], {node["ref"]: node for node in _nodes(schema) if "ref" in node})

    def __bool__(self) -> bool:
        return bool(self._types)

    @property
    def is_union(self) -> bool:
        return len(self._types) > 1

    def part(self, name: object) -> "Declared":
        """For the field, entry or element with this name, key or index."""
        return Declared((part for each in self._types for part in _parts(each, name)), self._by_ref)

    def key(self) -> "Declared":
        return Declared((each["keys_schema"] for each in self._types if "keys_schema" in each), self._by_ref)

    def _members(self, schema: Schema) -> Iterator[Schema]:
        if schema["type"] == "definition-ref":
            yield from self._members(self._by_ref.get(schema["schema_ref"], _ANY))
        elif choices := schema.get("choices"):
            for choice in choices.values() if isinstance(choices, dict) else choices:
                yield from self._members(choice[0] if isinstance(choice, tuple) else choice)
        elif inner := schema.get("schema") or schema.get("json_schema") or schema.get("lax_schema"):
            yield from self._members(inner)
        else:
            yield schema


def kinds_in(schema: Schema) -> set[str]:
    """pydantic's names for all that the schema holds, such as `union` and `decimal`."""
    return {node["type"] for node in _nodes(schema)}


def _nodes(part: object) -> Iterator[Schema]:
    if isinstance(part, Mapping):
        is_schema = isinstance(part.get("type"), str)
        if is_schema:
            yield part
        for name, each in part.items():
            if not is_schema or name not in ("default", "metadata"):
                yield from _nodes(each)
    elif isinstance(part, list | tuple):
        for each in part:
            yield from _nodes(each)


def _parts(schema: Schema, name: object) -> Iterator[Schema]:
    fields = schema.get("fields") or schema.get("arguments_schema", {}).get("arguments_schema")
    elements = schema.get("items_schema") or schema.get("values_schema")
    if isinstance(fields, dict):
        yield from (fields[name]["schema"],) if name in fields else filter(None, [schema.get("extras_schema")])
    elif fields:  # of a dataclass, which go by name, or of a named tuple, which go by index
        yield from (field["schema"] for index, field in enumerate(fields) if name in (field["name"], index))
    elif isinstance(elements, list):  # of a tuple, whose last may repeat
        yield from elements[min(name, len(elements) - 1) :][:1] if isinstance(name, int) else ()
    elif elements:
        yield elements
