"""The API's addresses, and the checks that stand before each of them."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, request_response
from starlette.types import Receive, Scope, Send

from cronfan.admin.reports import plain
from cronfan.errors import ConfigError, CronfanError, InvalidItem, KeyConflict, NotFound, UsageError
from cronfan.model.json_text import write_json
from cronfan.model.masking import redact
from cronfan_tools.web.api.description import description
from cronfan_tools.web.api.errors import Refusal
from cronfan_tools.web.api.operations import CREATING, OPERATIONS, Operation
from cronfan_tools.web.api.reading import read_arguments
from cronfan_tools.web.guard import Role
from cronfan_tools.web.visit import Site

PREFIX = "/api/v1"
View = Callable[[Site, Request], Awaitable[Response]]

_STATUSES = {NotFound: 404, KeyConflict: 409, InvalidItem: 400, UsageError: 409, ConfigError: 409, CronfanError: 503}


def api_routes(site: Site) -> list[Route]:
    views: defaultdict[str, dict[str, View]] = defaultdict(dict)
    views[f"{PREFIX}/openapi.json"]["GET"] = _description
    for operation in OPERATIONS:
        views[PREFIX + operation.path][operation.method] = partial(_carry_out, operation)
    return [Route(path, _Endpoint(site, its)) for path, its in [*views.items(), ("/api/{anything:path}", {})]]


class _Endpoint:
    """Takes every method, so that a wrong one also gets its answer in JSON, and only with the token."""

    def __init__(self, site: Site, views: Mapping[str, View]) -> None:
        self._site, self._views = site, views

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await request_response(self._answer)(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        try:
            return await self._view_for(request)(self._site, request)
        except Refusal as error:
            refusal = error
        except HTTPException as error:
            refusal = Refusal(error.status_code, error.detail)
        except CronfanError as error:
            refusal = Refusal(next(code for kind, code in _STATUSES.items() if isinstance(error, kind)), str(error))
        except SQLAlchemyError as error:
            refusal = Refusal(503, f"The database says: {getattr(error, 'orig', None) or error}")
        except ClientDisconnect:
            refusal = Refusal(400, "The body was cut short")
        headers = {401: {"WWW-Authenticate": 'Bearer realm="cronfan"'}, 405: {"Allow": ", ".join(self._views)}}
        refusal.error = redact(refusal.error)
        return _json(refusal, refusal.status, headers.get(refusal.status))

    def _view_for(self, request: Request) -> View:
        guard = self._site.guard
        guard.check_host(request)
        # The dashboard's cookie is not enough, or a page of another site could have a browser send it.
        role = guard.role_of_bearer(request)
        if guard.has_token and role is None:
            raise Refusal(401, "Send the token, as in Authorization: Bearer <token>")
        if not self._views:
            raise Refusal(404, f"There is no such route; {PREFIX}/openapi.json lists them")
        if request.method not in self._views:
            raise Refusal(405, f"This route takes {' and '.join(self._views)}")
        if request.method != "GET" and role is Role.VIEWER:
            raise Refusal(403, "This token only reads")
        if request.method == "POST" and guard.read_only:
            raise Refusal(403, "This server is read-only")
        if request.method == "POST" and not guard.has_token:
            raise Refusal(403, "Changes need a token, even on loopback: set CRONFAN_WEB_TOKEN")
        return self._views[request.method]


async def _carry_out(operation: Operation, site: Site, request: Request) -> Response:
    arguments = await read_arguments(operation, request)

    def answer() -> Response:
        done = operation.function(site.app, **arguments)
        if operation.function in CREATING:
            return _json(
                done, 201 if any(each.created for each in (done if isinstance(done, list) else [done])) else 200
            )
        if operation.method == "POST":
            site.answers.drop()
        return _json(done)

    return await run_in_threadpool(answer)


async def _description(_: Site, request: Request) -> Response:
    return _json(description() | {"servers": [{"url": request.scope.get("root_path", "").rstrip("/") + PREFIX}]})


def _json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(write_json(plain(value)), status, headers, "application/json")
