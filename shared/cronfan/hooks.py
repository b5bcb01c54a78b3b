"""Hooks. Each is a job of its own, whose items are stored together with the transition that they report."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from inspect import iscoroutinefunction
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from cronfan.context import Context
from cronfan.model.handler import Handler
from cronfan.model.incidents import heading
from cronfan.model.names import FINISH_HOOK_SUFFIX
from cronfan.model.run_states import Counts, RunState
from cronfan.model.schedules import Period, load_zone

DEAD_HOOK = "app:on_dead"
PROBLEM_HOOK = "app:on_problem"


@dataclass(frozen=True)
class FinishedRun:
    """What `@job.on_finish` receives."""

    job: str
    period: str
    state: RunState
    counts: Counts
    error: str | None
    started_at: datetime | None
    finished_at: datetime


@dataclass(frozen=True)
class DeadItem:
    """What `@app.on_dead` receives."""

    id: int
    job: str
    period: str | None
    key: str
    payload: Any
    attempts: int
    last_error: str
    finished_at: datetime
    state: str = "dead"

    @property
    def error(self) -> str:
        return self.last_error


@dataclass(frozen=True)
class ProblemReport:
    """What `@app.on_problem` receives: once when a cause begins, and with `ended` once when it is gone."""

    kind: str
    job: str | None
    """None if it concerns every job."""
    period: str | None
    message: str
    error: str | None
    fix: str
    since: datetime | None
    holds_up: list[str]
    """The other jobs that wait for it."""
    url: str | None
    """Its page under CRONFAN_WEB_URL."""
    ended: bool = False

    @property
    def title(self) -> str:
        return heading(self.kind, self.job)


Subject = TypeVar("Subject", FinishedRun, DeadItem, ProblemReport)


class Event(BaseModel, Generic[Subject]):
    """The payload of a hook's item."""

    subject: Subject
    period: Period | None
    timezone: str


def finish_hook(job: str) -> str:
    return job + FINISH_HOOK_SUFFIX


def failure_hook(job: str) -> str:
    return f"{job}:on_failure"


def is_hook(job: str) -> bool:
    return ":" in job


def encode_event(subject: FinishedRun | DeadItem | ProblemReport, period: Period | None) -> str:
    timezone = str(period.start.tzinfo) if period else "UTC"
    return to_json({"subject": subject, "period": period, "timezone": timezone}).decode()


def hook_handler(name: str, function: Callable[[Context, Any], Any], event_type: Any, atomic: bool | None) -> Handler:
    """Wrap a hook so that it gets the subject, and a context about the subject's job and period."""

    def handle(ctx: Context, event: Event[Any]) -> Any:
        subject = ctx._names.to_shown(event.subject)
        ctx.job = subject.job or ctx.job
        ctx.period = event.period and event.period.in_zone(load_zone(event.timezone))
        return function(ctx, subject)

    async def handle_async(ctx: Context, event: Event[Any]) -> Any:
        return await handle(ctx, event)

    return Handler(name, handle_async if iscoroutinefunction(function) else handle, event_type, atomic=atomic)
