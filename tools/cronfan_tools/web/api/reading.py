"""From an HTTP request to the arguments of an operation."""

from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json
from starlette.requests import Request

from cronfan.model.json_text import read_json
from cronfan_tools.web.api import requests
from cronfan_tools.web.api.errors import Refusal
from cronfan_tools.web.api.operations import Operation

MOST_BODY_BYTES = 8 * 2**20
_FIRST_LOOK_BYTES = 2**14
_NO_BODY = object()


async def read_arguments(operation: Operation, request: Request) -> dict[str, Any]:
    types = operation.types
    arguments = {name: _checked(types[name], text, name) for name, text in request.path_params.items()}
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        # Ignoring `?dry_run=true` would carry out what was meant as a trial.
        if count > 1 or "query" not in types:
            raise Refusal(400, "It is given twice" if count > 1 else "This route takes no query parameter", name)
    if "query" in types:
        arguments["query"] = _checked(types["query"], dict(request.query_params))
    if "body" in types:
        body, kind = await _json_body(request), types["body"]
        if kind == requests.NewItem | requests.NewItems:
            if body is _NO_BODY:
                raise Refusal(400, 'The body is empty. Send the item, as in {"payload": 7}, or {} if it has no payload')
            kind = requests.NewItems if isinstance(body, list) else requests.NewItem
        elif kind is requests.Signal and body is _NO_BODY:
            raise Refusal(400, 'The body is empty. Send it as in {"payload": 7}, or {} if the signal has no payload')
        arguments["body"] = _checked(kind, {} if body is _NO_BODY else body, strict=True)
    return arguments


async def _json_body(request: Request) -> Any:
    too_large = Refusal(413, f"A body can have at most {MOST_BODY_BYTES // 2**20} MiB")
    if (length := request.headers.get("content-length", "")).isdecimal() and int(length) > MOST_BODY_BYTES:
        raise too_large
    body, next_look = bytearray(), _FIRST_LOOK_BYTES
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise too_large
        # Each look waits until the body has doubled, so all of them together cost two readings at most.
        if len(body) >= next_look:
            next_look = 2 * len(body)
            with suppress(ValueError):
                _check_lengths(from_json(body, allow_partial=True))
    if not body:
        return _NO_BODY
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Send the body with Content-Type: application/json")
    try:
        # This reading refuses what Python's lets pass, such as NaN, but it rounds the numbers.
        _check_lengths(from_json(text := body.decode("utf-8-sig"), allow_inf_nan=False))
        return read_json(text)
    except ValueError as error:
        raise Refusal(400, f"The body is not JSON in UTF-8: {error}") from None


def _check_lengths(body: Any) -> Any:
    listed, field = (body.get("keys"), "keys") if isinstance(body, dict) else (body, None)
    if isinstance(listed, list) and len(listed) > requests.MOST_IN_A_LIST:
        raise Refusal(413, f"A list can have at most {requests.MOST_IN_A_LIST:,} entries; send it in parts", field)
    return body


def _checked(kind: Any, value: Any, *place: str, strict: bool = False) -> Any:
    try:
        return _adapter(kind).validate_python(value, strict=strict)
    except ValidationError as error:
        problem = error.errors()[0]
    # pydantic also names the member of a union that it tried, which is no part of the request.
    for part in problem["loc"]:
        if isinstance(value, list) and isinstance(part, int):
            place, value = (*place, str(part)), value[part]
        elif isinstance(value, dict) and (part in value or problem["type"] == "missing"):
            place, value = (*place, str(part)), value.get(part)
    raise Refusal(400, problem["msg"].removeprefix("Value error, "), ".".join(place) or None)


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
