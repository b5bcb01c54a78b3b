"""Whose turn it is at a shared limit. A job that is refused leaves a mark, which keeps its place for a moment."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple


class Mark(NamedTuple):
    job: str
    priority: int
    expires_at: datetime


def is_next(marks: Sequence[Mark], job: str, priority: int, now: datetime) -> bool:
    """The highest priority goes first, and among equals the one that has waited longest."""
    line = [(mark.job, priority if mark.job == job else mark.priority) for mark in marks if mark.expires_at > now]
    return max([*line, (job, priority)], key=lambda waiting: waiting[1])[0] == job


def with_mark(marks: Sequence[Mark], new: Mark, now: datetime) -> list[Mark]:
    """A job that was already waiting keeps its place."""
    line = [new if mark.job == new.job else mark for mark in marks if mark.expires_at > now]
    return line if new in line else [*line, new]


def without_mark(marks: Sequence[Mark], job: str, now: datetime) -> list[Mark]:
    return [mark for mark in marks if mark.job != job and mark.expires_at > now]


def threads_for_one_job(threads: int, jobs: int) -> int:
    """In a worker process that serves so many jobs. Its last thread is for the others, unless it has only one."""
    return threads - 1 if threads > 1 and jobs > 1 else threads
