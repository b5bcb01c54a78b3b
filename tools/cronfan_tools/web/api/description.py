"""The OpenAPI document, made from the operations' annotations."""

import inspect
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from cronfan_tools.web.api.errors import MEANINGS, Refusal
from cronfan_tools.web.api.operations import CREATING, OPERATIONS, Operation

_ONLY_FOR_CHANGES = (403, 413, 415)


@cache
def description() -> dict[str, Any]:
    types: list[tuple[Any, JsonSchemaMode, Any]] = [(None, "serialization", Refusal)]
    for each in OPERATIONS:
        types += [((each, name), _mode(name), kind) for name, kind in each.types.items()]
    found, shared = TypeAdapter.json_schemas(
        [(key, mode, TypeAdapter(kind)) for key, mode, kind in types], ref_template="#/components/schemas/{model}"
    )
    schemas = {key: schema for (key, _), schema in found.items()}
    paths: dict[str, dict[str, Any]] = {}
    for each in OPERATIONS:
        its = {name: schemas[each, name] for name in each.types}
        path = paths.setdefault(each.path.replace(":path", ""), {})
        path[each.method.lower()] = _describe(each, its, schemas[None], shared["$defs"])
    return {
        "openapi": "3.1.0",
        "info": {"title": "cronfan", "version": version("cronfan")},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": shared["$defs"], "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _describe(operation: Operation, schemas: dict[str, Any], refusal: Any, shared: dict[str, Any]) -> dict[str, Any]:
    answer, query, body = schemas.pop("return"), schemas.pop("query", None), schemas.pop("body", None)
    parameters = [{"name": name, "in": "path", "required": True, "schema": schema} for name, schema in schemas.items()]
    for name, schema in _resolved(query, shared)["properties"].items() if query else ():
        # A query has no way to say null, which is the last choice of an optional field.
        parameters.append({"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]})
    responses = {"200": {"description": "Done.", **_content(answer)}}
    if operation.function in CREATING:
        responses["201"] = {"description": "A key or signal was new.", **_content(answer)}
    for code, meaning in MEANINGS.items():
        if body or code not in _ONLY_FOR_CHANGES:
            responses[str(code)] = {"description": meaning, **_content(refusal)}
    needs_body = body and (operation.function in CREATING or "required" in _resolved(body, shared))
    return {
        "operationId": operation.function.__name__,
        "summary": inspect.getdoc(operation.function),
        "parameters": parameters,
        **({"requestBody": {"required": needs_body, **_content(body)}} if body else {}),
        "responses": responses,
    }


def _mode(name: str) -> JsonSchemaMode:
    return "serialization" if name == "return" else "validation"


def _resolved(schema: dict[str, Any], shared: dict[str, Any]) -> Any:
    return shared[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _content(schema: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
