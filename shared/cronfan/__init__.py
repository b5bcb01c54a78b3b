"""Scheduled and enqueued work that survives crashes. The names here are the public API."""

from cronfan.app import App
from cronfan.context import Context
from cronfan.errors import ConfigError, CronfanError, InvalidItem, Reject, Snooze
from cronfan.hooks import DeadItem, FinishedRun
from cronfan.job import Enqueued, Job
from cronfan.model.schedules import Period
from cronfan.retry import Retry
from cronfan.sources import Item, Scan
from cronfan.store.schema import include_name

__all__ = [
    "App",
    "ConfigError",
    "Context",
    "CronfanError",
    "DeadItem",
    "Enqueued",
    "FinishedRun",
    "InvalidItem",
    "Item",
    "Job",
    "Period",
    "Reject",
    "Retry",
    "Scan",
    "Snooze",
    "include_name",
]
