"""The JSON that the commands print and the API answers with, where that is more than one of cronfan's reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from cronfan import Amendment, App, Backfill, Erasure, Gap, Repair, RunReport, StoredItem
from cronfan.admin import reports, steps
from cronfan.admin.steps import Relative, Step
from cronfan.store.items.query import Attempt

Shape = TypeVar("Shape")
MOST_GROUPS = 5
"""How many of a job's largest groups the status lists."""


@dataclass(frozen=True)
class ListedItem(StoredItem):
    stale: bool


@dataclass(frozen=True)
class FullItem(ListedItem):
    history: list[Attempt]
    steps: list[Step]
    parent: Relative | None


@dataclass(frozen=True, kw_only=True)
class StartedRun(RunReport):
    id: int
    created: bool


@dataclass(frozen=True)
class EnqueuedItem:
    id: int
    created: bool


@dataclass(frozen=True, kw_only=True)
class Backfilled(Backfill):
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Repaired(Repair):
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Amended(Amendment):
    dry_run: bool


@dataclass(frozen=True, kw_only=True)
class Erased(Erasure):
    dry_run: bool


@dataclass(frozen=True)
class Paused:
    job: str
    paused: Literal[True] = True


@dataclass(frozen=True)
class Missed:
    first: str
    last: str
    count: int


@dataclass(frozen=True)
class Resumed:
    job: str
    missed: Missed | None
    skipped: bool
    dry_run: bool


@dataclass(frozen=True)
class Dismissed:
    job: str
    period: str | None
    dismissed: list[str] = field(default_factory=list)


def extended(shape: type[Shape], report: object, **more: Any) -> Shape:
    return shape(**vars(report), **more)


def resumed(job: str, gap: Gap | None, skip_missed: bool, dry_run: bool) -> Resumed:
    missed = Missed(gap.first.key, gap.last.key, gap.count) if gap else None
    return Resumed(job, missed, bool(gap) and skip_missed, dry_run)


def listed_items(app: App, found: Sequence[StoredItem]) -> list[ListedItem]:
    stale_ids = reports.stale_ids(app, list(found))
    return [extended(ListedItem, item, stale=item.id in stale_ids) for item in found]


def full_item(app: App, item_id: int, *, reveal: bool = False) -> FullItem | None:
    if (found := reports.item(app, item_id, reveal=reveal)) is None:
        return None
    course = steps.of_item(app, found[0], reveal=reveal)
    return extended(FullItem, listed_items(app, found[:1])[0], history=found[1], **vars(course))
