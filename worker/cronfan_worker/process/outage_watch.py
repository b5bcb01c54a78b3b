"""Noticing an outage in this process, so that the items which it has claimed ahead do not all call the provider."""

import math
import time

from cronfan import Unavailable
from cronfan.durations import to_seconds
from cronfan.model.outages import SUSPECTS, Symptom
from cronfan.model.text import error_text
from cronfan_worker.process.tasks import Task


class OutageWatch:
    """It only hands items back. Whether the job is held is decided when their outcomes are stored."""

    def __init__(self) -> None:
        self.alarms: dict[str, float] = {}
        """By scope: when failures last looked like an outage. It stays empty until then, which is cheap to test."""
        self.suspects: dict[str, set[object]] = {}
        """By scope: the groups, or ungrouped items, that have failed since the last success or alarm."""

    def symptom(self, task: Task, error: BaseException) -> Symptom | None:
        """Returns None unless the error may be the provider's fault."""
        job, certain = task.origin.job, isinstance(error, Unavailable)
        if not certain and not isinstance(error, task.origin.handler.outage):
            return None
        suspects = self.suspects.setdefault(scope := job.definition.scope(job.name), set())
        suspects.add(task.item.group or task.item.id)
        if certain or len(suspects) >= SUSPECTS:
            suspects.clear()
            self.alarms[scope] = time.monotonic()
        # Checked again, since a subclass can set the attribute to anything.
        retry_after = getattr(error, "retry_after", None) if certain else None
        seconds = None if retry_after is None else to_seconds(retry_after, "retry_after", allow_zero=True)
        return Symptom(error_text(error), certain, seconds)

    def succeeded(self, task: Task) -> None:
        self.suspects.pop(task.origin.job.definition.scope(task.origin.job.name), None)

    def was_claimed_before_an_alarm(self, task: Task) -> bool:
        scope = task.origin.job.definition.scope(task.origin.job.name)
        return not task.origin.probe and task.origin.claimed_at < self.alarms.get(scope, -math.inf)
