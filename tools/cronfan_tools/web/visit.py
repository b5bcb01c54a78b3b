"""One request: what it asks for, the answers that it reads, and the page or redirect that it gets."""

import hashlib
import re
import secrets
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property
from importlib.resources import files
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from cronfan import App
from cronfan.admin import reports, status
from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import all_definitions, name_in_use
from cronfan.admin.status import JobStatus, Status
from cronfan.errors import ConfigError, did_you_mean
from cronfan.model.caps import AtLeast
from cronfan.model.definition import Definition
from cronfan.model.problems import ON_PURPOSE
from cronfan.model.schedules import load_zone
from cronfan.model.text import storable, utc_text
from cronfan.model.wording import skip_reason
from cronfan_tools.periods import period_key
from cronfan_tools.tracebacks import users_first
from cronfan_tools.web import remedies, waits, wording
from cronfan_tools.web.cache import Answer, Compute, LargeAnswers
from cronfan_tools.web.guard import CSRF_COOKIE, Guard, Role, Session
from cronfan_tools.web.throughput import ThroughputMeter
from cronfan_tools.wording import children_text, counted, filters_text

T = TypeVar("T")
PAGE = 25
_MOST_NOTICE_CHARS = 250
_MOST_FILTER_CHARS = 255

_templates = Environment(
    loader=PackageLoader("cronfan_tools.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=wording.visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    number=wording.number,
    amount=wording.amount,
    counted=counted,
    span=wording.span,
    relative=wording.relative,
    rate=wording.rate,
    clip=wording.clip,
    pretty=wording.pretty,
    utc=utc_text,
    spaced=wording.spaced,
    skip_reason=skip_reason,
    filters_text=filters_text,
    children_text=children_text,
    users_first=users_first,
)
_templates.globals.update(remedies=remedies.of_problem, why_waiting=waits.why_waiting)
_templates.tests["on_purpose"] = ON_PURPOSE.__contains__
_templates.tests["capped"] = lambda count: isinstance(count, AtLeast)


@cache
def asset(name: str) -> tuple[bytes, str]:
    """A static file, and a digest that lets browsers keep it until it changes."""
    content = (files("cronfan_tools.web") / "static" / name).read_bytes()
    return content, hashlib.sha256(content).hexdigest()[:12]


@dataclass(frozen=True)
class Site:
    app: App
    guard: Guard
    metrics: CollectorRegistry
    answers: LargeAnswers = field(default_factory=LargeAnswers)
    throughput_meter: ThroughputMeter = field(default_factory=ThroughputMeter)


class Visit:
    def __init__(self, site: Site, request: Request) -> None:
        self.site, self.app, self.request = site, site.app, request
        self.root = quote(request.scope.get("root_path", "").rstrip("/"))
        self.form: Mapping[str, str] = {}
        self.role: Role | None = None
        self.session: Session | None = None
        self.served = threading.Event()
        self._answers: dict[Hashable, Answer[Any]] = {}
        self._jobs: dict[str, JobStatus] | None = None
        self._job_name: str | None = None
        known = request.cookies.get(CSRF_COOKIE, "")
        self.csrf = known if re.fullmatch(r"[0-9a-f]{32}", known) else secrets.token_hex(16)

    @property
    def admitted(self) -> bool:
        return self.role is not None

    @property
    def can_change(self) -> bool:
        return self.role is not Role.VIEWER and not self.site.guard.read_only

    @property
    def job_name(self) -> str:
        self._job_name = self._job_name or name_in_use(self.app, self.request.path_params["job"])
        return self._job_name

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name) or None

    @property
    def wanted(self) -> str:
        """What is typed into the page's filter."""
        return storable((self.query("name") or "").strip(), _MOST_FILTER_CHARS)

    def matches(self, *texts: str | None) -> bool:
        return any(self.wanted.lower() in (text or "").lower() for text in texts)

    @property
    def period(self) -> str | None:
        """The key of the period in the address, which may be typed as the commands take it."""
        typed = self.query("period")
        return period_key(self.app, self.job_name, typed)

    @property
    def page_number(self) -> int:
        return min(self.whole_number("page") or 1, 10**7)

    @property
    def offset(self) -> int:
        return (self.page_number - 1) * PAGE

    def whole_number(self, name: str) -> int | None:
        text = self.request.path_params.get(name) or self.query(name)
        if text is not None and not re.fullmatch(r"[0-9]{1,18}", text):
            raise HTTPException(400, f"{name} must be a whole number of at most 18 digits.")
        return None if text is None else int(text)

    def read(self, key: Hashable, compute: Compute[T]) -> T:
        """For answers whose cost grows with the number of unfinished or dead items."""
        if key not in self._answers:
            self._answers[key] = self.site.answers.get(key, compute, self.served)
        return cast(T, self._answers[key].value)

    @property
    def age(self) -> float:
        """Of the oldest answer on the page."""
        return max((answer.age for answer in self._answers.values()), default=0)

    @property
    def counting(self) -> bool:
        """Whether the page has a count that stopped early."""
        return not all(answer.exact for answer in self._answers.values())

    @property
    def status(self) -> Status:
        return self.read("status", lambda cap: status.status(self.app, cap))

    @property
    def now(self) -> datetime:
        """By the database's clock."""
        return self.status.now + timedelta(seconds=self._answers["status"].age)

    @property
    def jobs(self) -> dict[str, JobStatus]:
        if self._jobs is None:
            self._jobs = {job.name: job for job in self.status.jobs}
        return self._jobs

    @cached_property
    def definitions(self) -> dict[str, Definition]:
        return all_definitions(self.app)

    @property
    def schedule_counts(self) -> dict[str, int]:
        """Of run-time schedules, by job."""
        return self.read("schedule counts", lambda _: reports.schedule_counts(self.app))

    @property
    def actor(self) -> Actor:
        """For the audit trail."""
        header = self.site.guard.user_header
        named = self.request.headers.get(header, "").encode("latin-1").decode(errors="replace") if header else ""
        return actor(named.strip() or (self.session.name if self.session else "web"), via="web")

    @property
    def job(self) -> JobStatus:
        if self.job_name not in self.jobs:
            raise HTTPException(404, f"There is no job {self.job_name!r}{did_you_mean(self.job_name, self.jobs)}")
        return self.jobs[self.job_name]

    def local(self, moment: datetime, job: str | None = None) -> str:
        try:
            moment = moment.astimezone(load_zone(self.jobs[job].timezone if job and job in self.jobs else "UTC"))
        except (ConfigError, OverflowError):
            return moment.isoformat(" ", "seconds")
        return f"{moment:%Y-%m-%d %H:%M:%S %Z}"

    def url(self, *path: object, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value is not None})
        return f"{self.root}/{'/'.join(quote(str(part), safe='') for part in path)}{'?' if given else ''}{given}"

    @property
    def here(self) -> str:
        """This request's address, below the dashboard's root."""
        scope = self.request.scope
        return f"{quote(scope['path']).removeprefix(self.root)}?{scope['query_string'].decode('latin-1')}".rstrip("?")

    def own_url(self, below_root: str) -> str:
        # With a single slash in front, the address cannot name another site.
        return self.url() + below_root.lstrip("/\\")

    def with_query(self, **changes: object) -> str:
        """This request's address with other parameters. None removes one."""
        wanted = {name: value for name, value in {**self.request.query_params, **changes}.items() if value is not None}
        return f"{self.own_url(self.here.partition('?')[0])}?{urlencode(wanted)}".rstrip("?")

    def asset_url(self, name: str) -> str:
        return self.url("static", name, v=asset(name)[1])

    def page(self, template: str, status_code: int = 200, **values: Any) -> Response:
        # A page that refreshes itself must not use up the notice that is meant for another tab.
        refresh, cookie = "x-cronfan-refresh" in self.request.headers, self.cookie_name("notice")
        stored = "" if refresh or not self.admitted else unquote(self.request.cookies.get(cookie, ""))
        look, _, notice = stored.partition(" ")
        html = _templates.get_template(f"{template}.html").render(
            visit=self,
            url=self.url,
            status_code=status_code,
            notice=notice,
            notice_look="succeeded" if look == "good" else "overdue",
            can_change=self.can_change,
            **values,
        )
        response = HTMLResponse(html, status_code)
        if self.csrf != self.request.cookies.get(CSRF_COOKIE):
            self.set_cookie(response, CSRF_COOKIE, self.csrf)
        if notice:
            self.set_cookie(response, cookie, "", 0)
        return response

    def redirect(self, url: str, notice: str | None = None, *, good: bool = True) -> Response:
        response = RedirectResponse(url, 303)
        if notice:
            text = f"{'good' if good else 'bad'} {wording.clip(notice, _MOST_NOTICE_CHARS)}"
            self.set_cookie(response, self.cookie_name("notice"), quote(text, safe=""), 60)
        return response

    def cookie_name(self, role: str) -> str:
        """Browsers share cookies between the ports of a host, so each dashboard's have names of their own."""
        port = self.request.headers.get("host", "").rpartition("]")[2].partition(":")[2]
        place = f"_{hashlib.sha256((port + self.root).encode()).hexdigest()[:8]}" if port or self.root else ""
        return f"cronfan_{role}{place}"

    def set_cookie(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        secure = self.request.scope["scheme"] == "https"
        response.set_cookie(name, value, seconds, path=self.root or "/", secure=secure, httponly=True, samesite="lax")
