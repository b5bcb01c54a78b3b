"""Who may see the dashboard, and which requests may change something."""

import hmac
import re
import time
from collections.abc import Iterable

from starlette.exceptions import HTTPException
from starlette.requests import Request

from cronfan.errors import ConfigError

SESSION_COOKIE, CSRF_COOKIE = "cronfan_session", "cronfan_csrf"
SESSION_SECONDS = 12 * 3600
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.*-]+))(?::\d{1,5})?")


class Guard:
    def __init__(self, token: str | None, read_only: bool, allowed_hosts: Iterable[str]) -> None:
        if token is not None and not token.strip():
            raise ConfigError("The dashboard's token is empty")
        self._token = token and token.strip()
        self.has_token, self.read_only = token is not None, read_only
        given = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._hosts = {"localhost", "127.0.0.1", "::1", *map(_allowed_name, given)}

    def check_host(self, request: Request) -> None:
        """Stops a site that points its own name at this address. Such a site has no token to send."""
        name = _host_name(request.headers.get("host", ""))
        suffixes = tuple(host[1:] for host in self._hosts if host == "*" or host.startswith("*."))
        if not (name and (name in self._hosts or name.endswith(suffixes))) and not self.has_bearer(request):
            raise HTTPException(400, "This host name is not allowed. Add it with --allowed-host, or allowed_hosts.")

    def admits(self, request: Request) -> bool:
        if not self.has_token or self.has_bearer(request):
            return True
        expires, _, signature = request.cookies.get(SESSION_COOKIE, "").partition(".")
        return _same(signature, self._sign(expires)) and int(expires) > time.time()

    def is_token(self, offered: str) -> bool:
        return _same(offered.strip(), self._token or "")

    def new_session(self) -> str:
        """Signed with the token, so that every replica accepts it and a new token ends it."""
        expires = str(int(time.time()) + SESSION_SECONDS)
        return f"{expires}.{self._sign(expires)}"

    def check_proof(self, request: Request, proof: str) -> None:
        # The cookie alone is not enough: a neighbour on another port or subdomain can plant one.
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site is not None:
            ours = site == "same-origin"
        else:
            ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
        if not ours or not _same(proof, request.cookies.get(CSRF_COOKIE, "")):
            raise HTTPException(403, "This form did not come from the dashboard, or is too old. Reload and try again.")

    def has_bearer(self, request: Request) -> bool:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(offered.encode("latin-1").decode(errors="replace"))

    def _sign(self, expires: str) -> str:
        return hmac.new(_bytes(self._token or ""), _bytes(f"session {expires}"), "sha256").hexdigest()


def _host_name(header: str) -> str | None:
    found = _HOST.fullmatch(header.lower())
    return found[1] or found[2] if found else None


def _allowed_name(host: str) -> str:
    if name := _host_name(host) or _host_name(f"[{host}]"):
        return name
    raise ConfigError(f"An allowed host is a name like jobs.example.com or *.example.com, not {host!r}")


def _same(offered: str, wanted: str) -> bool:
    return bool(wanted) and hmac.compare_digest(_bytes(offered), _bytes(wanted))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
