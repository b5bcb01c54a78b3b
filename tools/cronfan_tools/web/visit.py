"""One request: what it asks for, the answers that it reads, and the page or redirect that it gets."""

import hashlib
import re
import secrets
import threading
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from cronfan import App
from cronfan.admin import status
from cronfan.admin.actors import Actor, actor
from cronfan.admin.status import JobStatus, Status
from cronfan.errors import ConfigError, did_you_mean
from cronfan.model.problems import ON_PURPOSE
from cronfan.model.schedules import load_zone
from cronfan.model.text import utc_text
from cronfan.store.counting import AtLeast
from cronfan_tools.web import wording
from cronfan_tools.web.cache import Answer, Compute, LargeAnswers
from cronfan_tools.web.guard import CSRF_COOKIE, Guard
from cronfan_tools.web.throughput import ThroughputMeter
from cronfan_tools.wording import counted

T = TypeVar("T")
_NOTICE_COOKIE = "cronfan_notice"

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
)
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
        self.admitted = False
        self.served = threading.Event()
        self._answers: dict[Hashable, Answer[Any]] = {}
        self._jobs: dict[str, JobStatus] | None = None
        known = request.cookies.get(CSRF_COOKIE, "")
        self.csrf = known if re.fullmatch(r"[0-9a-f]{32}", known) else secrets.token_hex(16)

    @property
    def job_name(self) -> str:
        return str(self.request.path_params["job"])

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name) or None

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

    @property
    def actor(self) -> Actor:
        """For the audit trail. Everyone signs in with the same token, so there is no name to record."""
        return actor("web", via="web")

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

    def asset_url(self, name: str) -> str:
        return self.url("static", name, v=asset(name)[1])

    def page(self, template: str, status_code: int = 200, **values: Any) -> Response:
        # A page that refreshes itself must not use up the notice that is meant for another tab.
        refresh = "x-cronfan-refresh" in self.request.headers
        notice = "" if refresh or not self.admitted else unquote(self.request.cookies.get(_NOTICE_COOKIE, ""))
        html = _templates.get_template(f"{template}.html").render(
            visit=self, url=self.url, notice=notice, can_change=not self.site.guard.read_only, **values
        )
        response = HTMLResponse(html, status_code)
        if self.csrf != self.request.cookies.get(CSRF_COOKIE):
            self.set_cookie(response, CSRF_COOKIE, self.csrf)
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, "", 0)
        return response

    def redirect(self, url: str, notice: str | None = None) -> Response:
        response = RedirectResponse(url, 303)
        if notice:
            self.set_cookie(response, _NOTICE_COOKIE, quote(notice[:300], safe=""), 60)
        return response

    def set_cookie(self, response: Response, name: str, value: str, seconds: int | None = None) -> None:
        secure = self.request.scope["scheme"] == "https"
        response.set_cookie(name, value, seconds, path=self.root or "/", secure=secure, httponly=True, samesite="lax")
