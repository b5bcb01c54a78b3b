"""A job's checked options, in the form in which they are stored."""

from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from cronfan.errors import ConfigError
from cronfan.model.budgets import Budget
from cronfan.model.schedules import Timetable
from cronfan.retry import Retry

CatchUp = Literal["all", "latest", "none"]
Overlap = Literal["queue", "skip", "allow"]


@dataclass(frozen=True)
class Limit:
    """What `app.limit` returns. The jobs that name it share its rate, its concurrency and its outages."""

    name: str
    rate: float | None = None
    concurrency: int | None = None


@dataclass(frozen=True)
class Definition:
    """Durations are in seconds, and `rate` is in starts per second."""

    timetable: Timetable | None = None
    timezone: str = "UTC"
    catch_up: CatchUp = "all"
    catch_up_window: float | None = None
    grace: float = 60
    after: tuple[str, ...] = ()
    awaits: tuple[str, ...] = ()
    """`after` on a job with a schedule of its own. These jobs are not its parents: it has other periods."""
    awaited_by: tuple[str, ...] = ()
    each: str | None = None
    result: bool = False
    canary: int | None = None
    approve: bool = False
    stop_at: Budget | None = None
    tolerate: Budget | None = None
    overlap: Overlap = "queue"
    retry: Retry = field(default_factory=Retry)
    timeout: float | None = None
    concurrency: int | None = None
    rate: float | None = None
    limit: Limit | None = None
    priority: int = 0
    outage: tuple[str, ...] = ()
    """The names of the exceptions. A worker has the classes."""
    max_outage: float = 86400
    per_group: int | None = None
    ordered: bool = False
    batch: int | None = None
    """The most items that one call gets."""
    batch_wait: float = 0
    deadline: float | None = None
    keep: float | None = None
    """If it is not given, `retention.keep` says."""
    was: str | None = None
    has_source: bool = False
    source_timeout: float | None = None
    finish_hook: str | None = None
    """The job that takes an item whenever a run of this one finishes."""
    dead_hook: str | None = None
    """The job that takes an item whenever an item of this one dies."""
    failure_hook: str | None = None
    """The job that is given the key of each item of this one that ends dead or cancelled, for django.tasks."""

    @property
    def limited(self) -> bool:
        return any(each.concurrency or each.rate for each in (self, self.limit) if each)

    @cached_property
    def limits_concurrency(self) -> bool:
        return bool(self.concurrency or self.per_group or (self.limit and self.limit.concurrency))

    def scope(self, job: str) -> str:
        """What an outage holds: the job, or all jobs of its shared limit."""
        return f"limit:{self.limit.name}" if self.limit else f"job:{job}"

    @property
    def parents(self) -> tuple[str, ...]:
        return (self.each,) if self.each else self.after

    def to_json(self) -> str:
        return _adapter().dump_json(self).decode()


@lru_cache(maxsize=4096)
def read_definition(stored: str) -> Definition:
    try:
        return _adapter().validate_json(stored)
    except ValidationError:
        raise ConfigError("its stored definition cannot be read; restart a scheduler to write it again") from None


@cache
def _adapter() -> TypeAdapter[Definition]:
    return TypeAdapter(Definition)
