"""Stretches of time. They are in UTC, because local times in a repeated hour compare wrongly."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from cronfan.model.schedules.periods import Period


@dataclass(frozen=True, order=True)
class Span:
    """From `start` up to, but without, `end`."""

    start: datetime
    end: datetime

    @property
    def length(self) -> timedelta:
        return self.end - self.start

    def contains(self, other: "Span") -> bool:
        return self.start <= other.start and other.end <= self.end

    def shared_with(self, other: "Span") -> timedelta:
        return max(min(self.end, other.end) - max(self.start, other.start), timedelta())

    def is_under_half_of(self, other: "Span") -> bool:
        return 2 * self.length < other.length

    def without(self, taken: Iterable["Span"]) -> list["Span"]:
        parts, start = [], self.start
        for each in sorted(filter(self.shared_with, taken)):
            parts.append(Span(start, each.start))
            start = max(start, each.end)
        return [part for part in (*parts, Span(start, self.end)) if part.start < part.end]


def span_of(period: Period) -> Span:
    return Span(period.start.astimezone(UTC), period.end.astimezone(UTC))


def bounded(period: Period, span: Span) -> Period:
    """The period with its key and scheduled time, and other bounds."""
    zone = period.start.tzinfo
    return replace(period, start=span.start.astimezone(zone), end=span.end.astimezone(zone))
