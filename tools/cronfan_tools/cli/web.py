"""The `web` command, and the options with which the other services serve the dashboard or metrics."""

import logging
import os
from importlib.util import find_spec
from typing import Annotated

import typer
from pydantic import TypeAdapter, ValidationError

from cronfan import App
from cronfan.errors import ConfigError, CronfanError
from cronfan.runtime.logs import configure_logging
from cronfan.settings import read_secret
from cronfan_tools.cli.app_option import AppOption, any_app

log = logging.getLogger("cronfan.web")

LOOPBACK = "127.0.0.1"
WebPort = Annotated[int, typer.Option(min=0, max=65535, envvar="CRONFAN_WEB_PORT", help="The dashboard's port.")]
NoWeb = Annotated[bool, typer.Option("--no-web", help="Do not start the dashboard.")]
MetricsPort = Annotated[
    int | None, typer.Option(min=1, max=65535, envvar="CRONFAN_METRICS_PORT", help="Serve Prometheus metrics here.")
]
MetricsHost = Annotated[
    str, typer.Option(envvar="CRONFAN_METRICS_HOST", help="The address for --metrics-port, which asks for no token.")
]
_INSTALL = "The dashboard needs cronfan's `web` extra. In cronfan's folder, run: pip install '.[web]'"


def web(
    app: AppOption = None,
    host: Annotated[
        str, typer.Option(envvar="CRONFAN_WEB_HOST", help="The address to listen on. Beyond loopback, set a token.")
    ] = LOOPBACK,
    port: WebPort = 8000,
    token: Annotated[
        str | None,
        typer.Option(help="What visitors sign in with. Default: CRONFAN_WEB_TOKEN, its _FILE, or a new one."),
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Refuse every change. Default: CRONFAN_WEB_READ_ONLY.")
    ] = False,
    allowed_host: Annotated[
        list[str] | None,
        typer.Option(help="A name under which browsers reach it; repeatable. Default: CRONFAN_WEB_ALLOWED_HOSTS."),
    ] = None,
    user_header: Annotated[
        str | None,
        typer.Option(envvar="CRONFAN_WEB_USER_HEADER", help="The header in which your proxy names the visitor."),
    ] = None,
) -> None:
    """Serve the dashboard, the JSON API and the Prometheus metrics."""
    if not _installed():
        raise CronfanError(_INSTALL)
    from cronfan_tools.web.server import Server

    loaded = any_app(app)
    configure_logging(loaded.settings)
    token = read_secret("CRONFAN_WEB_TOKEN") if token is None else token
    Server(loaded, host, port, token, read_only or _read_only(), allowed_host or _allowed_hosts(), user_header).run()


def start_dashboard(app: App, port: int) -> None:
    """For `dev`, which goes on without the dashboard if that cannot start."""
    if not _installed():
        log.info(_INSTALL)
        return
    from cronfan_tools.web.server import CannotListen, Server

    host = os.environ.get("CRONFAN_WEB_HOST") or LOOPBACK
    user_header = os.environ.get("CRONFAN_WEB_USER_HEADER")
    try:
        access = read_secret("CRONFAN_WEB_TOKEN"), _read_only(), _allowed_hosts(), user_header
        try:
            server = Server(app, host, port, *access)
        except CannotListen:
            log.warning("Port %d is not free, so the dashboard takes another", port)
            server = Server(app, host, 0, *access)
    except CronfanError as error:
        log.warning("The dashboard is off. %s", error)
    else:
        server.start()


def start_metrics(app: App, host: str, port: int | None) -> None:
    if port is not None:
        from cronfan_tools.metrics import serve_metrics

        serve_metrics(app, host, port)


def _installed() -> bool:
    return all(map(find_spec, ("jinja2", "python_multipart", "starlette", "uvicorn")))


def _read_only() -> bool:
    try:
        return TypeAdapter(bool).validate_python(os.environ.get("CRONFAN_WEB_READ_ONLY") or False)
    except ValidationError:
        raise ConfigError("CRONFAN_WEB_READ_ONLY must be true or false") from None


def _allowed_hosts() -> list[str]:
    return os.environ.get("CRONFAN_WEB_ALLOWED_HOSTS", "").replace(",", " ").split()
