"""What a run still lacks of the shorter periods that lie in its own, as a month may lack some of its days.

A period lies in the one in which it ends, so that each week belongs to exactly one month.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from cronfan.model.schedules import Period, Timetable
from cronfan.model.schedules.spans import Span, span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT
from cronfan.model.wording import command_line, period_range

Why = Literal["coming", "failed", "cancelled", "skipped", "missing", "paused"]
_IN_WORDS = {
    "coming": "has yet to finish",
    "failed": "failed for",
    "cancelled": "was cancelled for",
    "skipped": "skipped",
    "missing": "has no run for",
    "paused": "is paused, and owes",
}
_MOST_NAMED = 10


@dataclass(frozen=True)
class Lack:
    """Consecutive periods of one job. Unless they are `coming`, only an operator ends the wait for them."""

    job: str
    first: Period
    last: Period
    why: Why
    since: datetime
    run_id: int | None = None
    scheduled: bool = False
    """The job has a schedule of its own, and so can be backfilled."""

    def __str__(self) -> str:
        return f"{self.job} {_IN_WORDS[self.why]} {period_range(self.first.key, self.last.key)}"

    def is_accepted(self, approved_at: datetime | None) -> bool:
        """An approval covers what the approver was shown, and nothing that goes wrong later."""
        return self.why != "coming" and approved_at is not None and self.since <= approved_at

    @property
    def fix(self) -> str:
        period = "--period", self.first.key
        if self.why == "paused":
            return command_line("resume", self.job)
        if self.why in ("failed", "cancelled"):
            return command_line("retry", self.job, *period, *["--state", "cancelled"] * (self.why == "cancelled"))
        if self.first.key == self.last.key or not self.scheduled:
            return command_line("run", self.job, *period)
        start, end = due_at(self.first), due_at(self.last) + timedelta(seconds=1)
        return command_line("backfill", self.job, "--from", f"{start:%FT%TZ}", "--to", f"{end:%FT%TZ}")


def periods_in(timetable: Timetable, hole: Span, until: datetime) -> tuple[Period, Period] | None:
    """The first and the last of those that share time with the hole, and end no later than `until`."""
    timetable = timetable.unbounded
    first, last = timetable.reaching(hole.start), timetable.reaching(hole.end - INSTANT)
    if span_of(last).start >= hole.end or span_of(last).end > until:
        last = timetable.preceding(last)
    return (first, last) if span_of(first).end <= span_of(last).end else None


def in_words(period: str, lacks: Sequence[Lack]) -> str:
    more = f"; and {len(lacks) - _MOST_NAMED:,} more" if len(lacks) > _MOST_NAMED else ""
    return f"The run for {period} lacks a part of its period: {'; '.join(map(str, lacks[:_MOST_NAMED]))}{more}."
