"""Scheduled and enqueued work that survives crashes. The names here are the public API."""

from cronfan.admin.amendments import Amendment, Consequence
from cronfan.admin.controls import Backfill, Started
from cronfan.admin.history import HistoryEntry
from cronfan.admin.repairs import Repair
from cronfan.admin.reports import RunReport, Schedule
from cronfan.app import App
from cronfan.context import BatchItem, Context
from cronfan.durations import Duration
from cronfan.errors import ConfigError, CronfanError, InvalidItem, Reject, SetupError, Snooze, Unavailable, UsageError
from cronfan.hooks import DeadItem, FinishedRun
from cronfan.job import Enqueued, ItemInfo, Job
from cronfan.model.definition import Limit
from cronfan.model.gaps import Gap
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import Counts, RunState
from cronfan.model.schedules import Period
from cronfan.retry import Retry
from cronfan.sources import Item, Scan
from cronfan.store.items import Progress, StoredItem
from cronfan.store.schema import include_name

__all__ = [
    "Amendment",
    "App",
    "Backfill",
    "BatchItem",
    "ConfigError",
    "Consequence",
    "Context",
    "Counts",
    "CronfanError",
    "DeadItem",
    "Duration",
    "Enqueued",
    "FinishedRun",
    "Gap",
    "HistoryEntry",
    "InvalidItem",
    "Item",
    "ItemInfo",
    "ItemState",
    "Job",
    "Limit",
    "Period",
    "Progress",
    "Reject",
    "Repair",
    "Retry",
    "RunReport",
    "RunState",
    "Scan",
    "Schedule",
    "SetupError",
    "Snooze",
    "Started",
    "StoredItem",
    "Unavailable",
    "UsageError",
    "include_name",
]
