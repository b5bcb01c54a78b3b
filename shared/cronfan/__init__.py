"""Scheduled and enqueued work that survives crashes. The names here are the public API."""

from cronfan.admin.amendments import Amendment, Consequence
from cronfan.admin.controls import Backfill, Started
from cronfan.admin.erasing import Erasure
from cronfan.admin.history import HistoryEntry
from cronfan.admin.repairs import Repair
from cronfan.admin.reports import RunReport, Schedule
from cronfan.app import App
from cronfan.context import BatchItem, Context
from cronfan.durations import Duration
from cronfan.errors import (
    ConfigError,
    CronfanError,
    InvalidItem,
    KeyConflict,
    Reject,
    SetupError,
    Snooze,
    Unavailable,
    UsageError,
)
from cronfan.hooks import DeadItem, FinishedRun, ProblemReport
from cronfan.job import Enqueued, ItemInfo, Job
from cronfan.model.checkpoints import ChildCancelled, Signal
from cronfan.model.definition import Limit
from cronfan.model.gaps import Gap
from cronfan.model.item_states import ItemState
from cronfan.model.privacy.marker import Private
from cronfan.model.run_states import Counts, RunState
from cronfan.model.schedules import Period
from cronfan.model.schedules.business_days import BusinessDay
from cronfan.model.schedules.calendars import Calendar
from cronfan.retry import Retry
from cronfan.sources import Item, Scan
from cronfan.store.items.query import Progress, StoredItem
from cronfan.store.schema.formats import include_name

__all__ = [
    "Amendment",
    "App",
    "Backfill",
    "BatchItem",
    "BusinessDay",
    "Calendar",
    "ChildCancelled",
    "ConfigError",
    "Consequence",
    "Context",
    "Counts",
    "CronfanError",
    "DeadItem",
    "Duration",
    "Enqueued",
    "Erasure",
    "FinishedRun",
    "Gap",
    "HistoryEntry",
    "InvalidItem",
    "Item",
    "ItemInfo",
    "ItemState",
    "Job",
    "KeyConflict",
    "Limit",
    "Period",
    "Private",
    "ProblemReport",
    "Progress",
    "Reject",
    "Repair",
    "Retry",
    "RunReport",
    "RunState",
    "Scan",
    "Schedule",
    "SetupError",
    "Signal",
    "Snooze",
    "Started",
    "StoredItem",
    "Unavailable",
    "UsageError",
    "include_name",
]
