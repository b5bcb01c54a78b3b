"""Who may see the dashboard, and which requests may change something."""

import hmac
import re
import secrets
import threading
import time
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple
from urllib.parse import quote, unquote

from starlette.exceptions import HTTPException
from starlette.requests import Request

from cronfan.errors import ConfigError

CSRF_COOKIE = "cronfan_csrf"
SESSION_SECONDS = 12 * 3600
GUESSES_PER_MINUTE = 10
_MOST_GUESSERS = 10_000
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.*-]+))(?::\d{1,5})?")


class Role(Enum):
    VIEWER = "viewer"
    OPERATOR = "operator"


class Session(NamedTuple):
    id: str
    name: str
    role: Role


class Guard:
    def __init__(
        self,
        token: str | None,
        read_only: bool,
        allowed_hosts: Iterable[str],
        user_header: str | None = None,
        view_token: str | None = None,
    ) -> None:
        tokens = {Role.OPERATOR: token, Role.VIEWER: view_token if token is not None else None}
        self._tokens = {role: its.strip() for role, its in tokens.items() if its is not None}
        if not all(self._tokens.values()):
            raise ConfigError("The dashboard's token is empty")
        if len(set(self._tokens.values())) < len(self._tokens):
            raise ConfigError("CRONFAN_WEB_VIEW_TOKEN must differ from CRONFAN_WEB_TOKEN, or it could change jobs too")
        if user_header and not re.fullmatch(r"[\w-]+", user_header, re.ASCII):
            raise ConfigError(f"The user header is a name like X-Forwarded-User, not {user_header!r}")
        self.has_token, self.read_only, self.user_header = token is not None, read_only, user_header
        given = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._hosts = {"localhost", "127.0.0.1", "::1", *map(_allowed_name, given)}
        self._guesses: dict[str, dict[int, float]] = {}
        """By address, when each wrong token first came. One that a misconfigured client repeats counts once."""
        self._lock = threading.Lock()

    def check_host(self, request: Request) -> None:
        """Stops a site that points its own name at this address. Such a site has no token to send."""
        name = _host_name(request.headers.get("host", ""))
        suffixes = tuple(host[1:] for host in self._hosts if host == "*" or host.startswith("*."))
        if not (name and (name in self._hosts or name.endswith(suffixes))) and not self.role_of_bearer(request):
            raise HTTPException(400, "This host name is not allowed. Add it with --allowed-host, or allowed_hosts.")

    def role_of(self, request: Request, offered: str) -> Role | None:
        """While an address is throttled, even the right token is refused, or guessing could go on."""
        address, now = request.client.host if request.client else "", time.monotonic()
        with self._lock:
            recent = {guess: at for guess, at in self._guesses.pop(address, {}).items() if now - at < 60}
            throttled = len(recent) >= GUESSES_PER_MINUTE
            right = next((role for role, token in self._tokens.items() if _same(offered.strip(), token)), None)
            if self.has_token and not right and not throttled:
                recent.setdefault(hash(offered), now)
            if recent:
                self._guesses[address] = recent
            if len(self._guesses) > _MOST_GUESSERS:
                del self._guesses[next(iter(self._guesses))]
        if throttled:
            raise HTTPException(429, "Too many wrong tokens came from your address. Try again in a minute.")
        return right

    def new_session(self, name: str, role: Role) -> str:
        """Signed with the role's token, so that every replica accepts it and a new token ends it."""
        content = f"{int(time.time()) + SESSION_SECONDS}.{secrets.token_hex(16)}.{quote(name, safe='')}"
        return f"{content}.{_sign(self._tokens[role], content)}"

    def session(self, cookie: str) -> Session | None:
        """Whether it was ended by signing out is in the database."""
        content, _, signature = cookie.rpartition(".")
        role = next((role for role, token in self._tokens.items() if _same(signature, _sign(token, content))), None)
        if role is None or content.count(".") < 2:
            return None
        expires, session_id, name = content.split(".", 2)
        return Session(session_id, unquote(name), role) if int(expires) > time.time() else None

    def check_proof(self, request: Request, proof: str) -> None:
        # The cookie alone is not enough: a neighbour on another port or subdomain can plant one.
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site is not None:
            ours = site == "same-origin"
        else:
            ours = origin is None or origin.partition("://")[2] == request.headers.get("host")
        if not ours or not _same(proof, request.cookies.get(CSRF_COOKIE, "")):
            raise HTTPException(403, "This form did not come from the dashboard, or is too old. Reload and try again.")

    def role_of_bearer(self, request: Request) -> Role | None:
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        return self.role_of(request, offered.encode("latin-1").decode(errors="replace"))


def _sign(token: str, content: str) -> str:
    return hmac.new(_bytes(token), _bytes(f"session {content}"), "sha256").hexdigest()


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
