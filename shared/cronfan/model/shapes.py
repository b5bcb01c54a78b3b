"""The shape of a payload or a result: its fields, and the kinds of value that each takes."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

Shape = dict[str, list[str]]
"""By path, such as `.lines[].cents`: JSON types and literal values. The path of the whole is empty."""

_ANY = "any"
ANYTHING: Shape = {"": [_ANY]}
_TYPES_OF_LITERALS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}


def from_schema(schema: Mapping[str, Any]) -> Shape:
    """Titles, defaults and bounds are left out, since they do not change what a stored value means."""
    found = defaultdict(set)
    for path, kind in _walk(schema, "", schema.get("$defs", {})):
        found[path].add(kind)
    return {path: sorted(kinds) for path, kinds in sorted(found.items())}


def has_fields(shape: Shape) -> bool:
    return any(path.startswith(".") for path in shape)


def first_lost(written: Shape, reader: Shape) -> str | None:
    """The first field that the reader would drop, or of whose values it cannot take some. None if there is none."""
    unchecked = [path for path, kinds in reader.items() if _ANY in kinds]
    for path, kinds in written.items() if reader else ():
        known = path if path in reader else _under_any_name(path, reader)
        if any(known == above or known.startswith((f"{above}.", f"{above}[")) for above in unchecked):
            continue
        if not path.endswith(".*") and not (known in reader and all(_takes(reader[known], kind) for kind in kinds)):
            return path.removeprefix(".")
    return None


def kinds_at(shape: Shape, path: str) -> list[str]:
    return shape.get(_under_any_name(path, shape), [])


def _under_any_name(path: str, reader: Shape) -> str:
    """The path, with `*` for each name that the reader takes as a key of a dictionary."""
    found = ""
    for part in re.findall(r"\.[^.\[]*|\[\]", path):
        found += ".*" if found + part not in reader and f"{found}.*" in reader else part
    return found


def _takes(kinds: list[str], kind: str) -> bool:
    plain = kind.partition("=")[0]
    return kind == _ANY or kind in kinds or plain in kinds or (plain == "integer" and "number" in kinds)


def _walk(schema: Any, path: str, named: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """`named` has the schemas that may still be referred to. Each is used once on a path, which ends recursion."""
    if not isinstance(schema, dict):
        yield path, _ANY
    elif "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        yield from _walk(named.get(name), path, {other: each for other, each in named.items() if other != name})
    elif choices := [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]:
        for choice in choices:
            yield from _walk(choice, path, named)
    elif "enum" in schema or "const" in schema:
        for value in schema.get("enum", [schema.get("const")]):
            yield path, f"{_TYPES_OF_LITERALS.get(type(value), 'object')}={json.dumps(value)}"
    else:
        yield path, str(schema.get("type", _ANY))
        for name, field in schema.get("properties", {}).items():
            yield from _walk(field, f"{path}.{name}", named)
        if schema.get("type") == "object" and schema.get("additionalProperties", "properties" not in schema):
            yield from _walk(schema.get("additionalProperties"), f"{path}.*", named)
        if schema.get("type") == "array":
            for element in schema.get("prefixItems") or [schema.get("items")]:
                yield from _walk(element, f"{path}[]", named)
