"""Serving the dashboard with uvicorn."""

import ipaddress
import logging
import secrets
import signal
import socket
import threading
from collections.abc import Iterable

import uvicorn

from cronfan import App
from cronfan.errors import CronfanError, UsageError
from cronfan_tools.web.routes import create_app

log = logging.getLogger("cronfan.web")


class CannotListen(CronfanError):
    """The port is taken, or the address is not this machine's."""


class Server:
    """Listens from the moment that it is made, so that a taken port is the caller's error and not a thread's.

    Without a token it makes one, which lasts until it stops.
    """

    def __init__(
        self,
        app: App,
        host: str,
        port: int,
        token: str | None,
        read_only: bool,
        allowed_hosts: Iterable[str],
        user_header: str | None = None,
    ) -> None:
        if token is None and not _is_loopback(host):
            raise UsageError(f"Other machines could reach {host!r}, so set a token: CRONFAN_WEB_TOKEN or --token")
        self._own_token = secrets.token_hex(24) if token is None else None
        dashboard = create_app(
            app,
            token=self._own_token or token,
            read_only=read_only,
            allowed_hosts=[*allowed_hosts, host or "::"],
            user_header=user_header,
        )
        try:
            self._socket = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, TypeError) as error:
            raise CannotListen(f"Cannot listen on {host}:{port}: {error}. Choose another --port or --host") from None
        # Accepted sockets inherit this. Without it, a response's body waits 40 ms for the ack of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}/"
        config = uvicorn.Config(
            dashboard,
            log_config=None,
            log_level="warning",
            # Addresses hold the keys that people search for, and every open page asks again every few seconds.
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=5,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM."""
        # uvicorn raises the signal again once it has stopped; with these handlers the exit code stays 0.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self.stop())
        self._serve()

    def start(self) -> threading.Thread:
        thread = threading.Thread(target=self._serve, name="dashboard", daemon=True)
        thread.start()
        return thread

    def stop(self) -> None:
        self._server.should_exit = True

    def _serve(self) -> None:
        log.info("The dashboard is at %s", self.url)
        if self._own_token:
            # Not logged, since logs are masked and sent elsewhere.
            print(f"Sign in: {self.url}sign-in?token={self._own_token}", flush=True)
        self._server.run([self._socket])


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
