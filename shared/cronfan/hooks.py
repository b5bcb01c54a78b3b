"""Hooks. Each is a job of its own, whose items are stored together with the transition that they report."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from cronfan.context import Context
from cronfan.model.run_states import Counts, RunState
from cronfan.model.schedules import Period, load_zone

DEAD_HOOK = "app:on_dead"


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


Subject = TypeVar("Subject", FinishedRun, DeadItem)


class Event(BaseModel, Generic[Subject]):
    """The payload of a hook's item."""

    subject: Subject
    period: Period | None
    timezone: str


def finish_hook(job: str) -> str:
    return f"{job}:on_finish"


def is_hook(job: str) -> bool:
    return ":" in job


def encode_event(subject: FinishedRun | DeadItem, period: Period | None) -> str:
    timezone = str(period.start.tzinfo) if period else "UTC"
    return to_json({"subject": subject, "period": period, "timezone": timezone}).decode()


def hook_handler(function: Callable[[Context, Any], Any]) -> Callable[[Context, Any], Any]:
    """Wrap a hook so that it gets the subject, and a context about the subject's job and period."""

    def handle(ctx: Context, event: Event[Any]) -> Any:
        ctx.job = event.subject.job
        ctx.period = event.period and event.period.in_zone(load_zone(event.timezone))
        return function(ctx, event.subject)

    return handle
