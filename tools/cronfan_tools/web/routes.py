"""The dashboard's addresses, and the checks that stand before each of them."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import partial

from prometheus_client.exposition import choose_encoder
from sqlalchemy.exc import SQLAlchemyError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from cronfan import App
from cronfan.errors import ConfigError, CronfanError, InvalidItem, UsageError
from cronfan.model.masking import redact
from cronfan.settings import read_secret
from cronfan_tools.metrics import registry_for
from cronfan_tools.web import activity, downloads, keys, listings, pages, pipelines, signing_in
from cronfan_tools.web.actions import ACTIONS, confirming, picking, signalling
from cronfan_tools.web.api.routes import api_routes
from cronfan_tools.web.guard import Guard
from cronfan_tools.web.visit import PAGE, Site, Visit, asset

View = Callable[[Visit], Response]

_ASSETS = {"style.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_MOST_FORM_BYTES = 100_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Access(Enum):
    OPEN = auto()
    READ = auto()
    CHANGE = auto()


def create_app(
    app: App,
    *,
    token: str | None = None,
    view_token: str | None = None,
    public: bool = False,
    read_only: bool = False,
    allowed_hosts: Iterable[str] = (),
    user_header: str | None = None,
) -> Starlette:
    """The dashboard of `app`, to serve or to mount under a prefix.

    Visitors need `token`, by default CRONFAN_WEB_TOKEN. With `public` there may be none, and whoever reaches the
    dashboard may then use it. It answers under loopback's names and `allowed_hosts`.
    `view_token`, by default CRONFAN_WEB_VIEW_TOKEN, only reads.
    `user_header` is where a proxy in front of it names the visitor, for the audit trail.
    """
    token = read_secret("CRONFAN_WEB_TOKEN") if token is None else token
    if token is None and not public:
        raise ConfigError(
            "The dashboard shows payloads and changes jobs, so it needs a token: set CRONFAN_WEB_TOKEN, or pass "
            "`token`. If your own sign-in stands in front of it, pass public=True"
        )
    view_token = read_secret("CRONFAN_WEB_VIEW_TOKEN") if view_token is None else view_token
    site = Site(app, Guard(token, read_only, allowed_hosts, user_header, view_token), registry_for(app))

    def route(method: str, path: str, view: View, access: Access) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = Visit(site, request)
            try:
                response = await _answer(visit, view, access)
            finally:
                visit.served.set()
            for name, value in _HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return Route(path, endpoint, methods=[method], name=f"cronfan {method} {path}")

    return Starlette(
        routes=[
            Route("/healthz", _alive),
            *api_routes(site),
            route("GET", "/static/{name}", _static, Access.OPEN),
            route("POST", "/sign-in", signing_in.sign_in, Access.OPEN),
            route("GET", "/sign-in", signing_in.follow_link, Access.OPEN),
            route("POST", "/sign-out", signing_in.sign_out, Access.OPEN),
            route("GET", "/metrics", _metrics, Access.READ),
            route("GET", "/", pages.overview, Access.READ),
            route("GET", "/dead", pages.dead, Access.READ),
            route("GET", "/search", keys.search, Access.READ),
            route("GET", "/items/{item}", pages.item, Access.READ),
            route("GET", "/items/{item}/{part}", pages.download, Access.READ),
            route("GET", "/jobs/{job}", pages.job, Access.READ),
            route("GET", "/jobs/{job}/run", pages.run, Access.READ),
            route("GET", "/jobs/{job}/items", pages.items, Access.READ),
            route("GET", "/jobs/{job}/items.csv", downloads.items_as_csv, Access.READ),
            route("GET", "/jobs/{job}/pipeline", pipelines.pipeline, Access.READ),
            *(route(method, "/jobs/{job}/pick", picking.pick, Access.CHANGE) for method in ("GET", "POST")),
            *(route(method, "/signal", signalling.signal, Access.CHANGE) for method in ("GET", "POST")),
            route("GET", "/running", activity.running, Access.READ),
            route("GET", "/next", activity.upcoming, Access.READ),
            route("GET", "/limits", listings.limits, Access.READ),
            route("GET", "/groups", listings.groups, Access.READ),
            route("GET", "/schedules", listings.schedules, Access.READ),
            route("GET", "/inbox", listings.inbox, Access.READ),
            route("GET", "/audit", listings.audit, Access.READ),
            *(route("GET", path, partial(confirming.preview, each), Access.CHANGE) for path, each in ACTIONS.items()),
            *(route("POST", path, partial(confirming.confirm, each), Access.CHANGE) for path, each in ACTIONS.items()),
            route("GET", "/{anything:path}", _missing, Access.READ),
        ]
    )


async def _answer(visit: Visit, view: View, access: Access) -> Response:
    guard, request = visit.site.guard, visit.request
    try:
        guard.check_host(request)
    except HTTPException as refusal:
        return PlainTextResponse(refusal.detail, refusal.status_code)
    try:
        await run_in_threadpool(signing_in.admit, visit)
        if access is not Access.OPEN and not visit.admitted:
            return signing_in.ask(visit)
        if access is Access.CHANGE and not visit.can_change:
            raise HTTPException(403, "This dashboard is read-only." if guard.read_only else "Your token only reads.")
        if request.method == "POST":
            visit.form = await _form(request)
            guard.check_proof(request, visit.form.get("csrf", ""))
        try:
            return await run_in_threadpool(view, visit)
        finally:
            if access is Access.CHANGE and request.method == "POST":
                visit.site.answers.drop()
    except HTTPException as error:
        code, message = error.status_code, error.detail
    except CronfanError as error:
        code, message = 400 if isinstance(error, UsageError | InvalidItem) else 503, str(error)
    except SQLAlchemyError as error:
        code, message = 503, redact(f"The database says: {getattr(error, 'orig', None) or error}")
    return visit.page("problem", code, code=code, message=message)


async def _form(request: Request) -> dict[str, str]:
    length = request.headers.get("content-length", "0")
    if "transfer-encoding" in request.headers or not length.isdecimal() or int(length) > _MOST_FORM_BYTES:
        raise HTTPException(413, f"A form must state its length, of at most {_MOST_FORM_BYTES:,} bytes.")
    async with request.form(max_files=0, max_fields=PAGE + 20) as form:
        return {name: str(value) for name, value in form.items()}


async def _alive(_: Request) -> Response:
    """Probes come by any address and carry no token, so this tells nothing but that the process answers."""
    return PlainTextResponse("ok\n", headers=_HEADERS)


def _static(visit: Visit) -> Response:
    name = visit.request.path_params["name"]
    if name not in _ASSETS:
        return _missing(visit)
    return Response(asset(name)[0], media_type=_ASSETS[name], headers={"Cache-Control": "max-age=86400"})


def _metrics(visit: Visit) -> Response:
    encode, content_type = choose_encoder(visit.request.headers.get("accept", ""))
    return Response(encode(visit.site.metrics), headers={"Content-Type": content_type})


def _missing(_: Visit) -> Response:
    raise HTTPException(404, "There is no such page.")
