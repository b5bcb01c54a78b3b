"""A job's recent periods as one row of cells, oldest first."""

from dataclasses import dataclass
from datetime import datetime

from cronfan.admin.reports import RunReport
from cronfan.admin.status import JobStatus
from cronfan.model.problems import Kind
from cronfan.model.run_states import RunState
from cronfan.model.schedules import Period
from cronfan.model.wording import skip_reason
from cronfan.store.runs.skips import Skip

CELLS = 20
OWED_CELLS = 5
UNFINISHED = (RunState.PENDING, RunState.FANNING_OUT, RunState.RUNNING)
_OF_A_RUN = (Kind.FAILED_RUN, Kind.STALLED, Kind.FAILING, Kind.MISMATCH, Kind.NEEDS_APPROVAL)


@dataclass(frozen=True)
class Cell:
    at: float
    outcome: str
    label: str
    period: str | None = None
    """Set if the cell has a run to link to."""


def outcome(run: RunReport, job: JobStatus, now: datetime) -> str:
    """A run that has a problem is never shown as running or succeeded."""
    if run.state in UNFINISHED and _late(run.scheduled_at, job, now):
        return "overdue"
    if run.state is RunState.FAILED:
        return "dismissed" if run.dismissed else "failed"
    kinds = (problem.kind for problem in job.problems if problem.period == run.period and problem.kind in _OF_A_RUN)
    return "stale" if run.stale else next(kinds, run.state).value


def cells(job: JobStatus, runs: list[RunReport], skips: list[Skip], owed: list[Period], now: datetime) -> list[Cell]:
    """A recorded skip is one cell however long it is, and so are the owed periods beyond those given."""
    row = [Cell(run.scheduled_at.timestamp(), outcome(run, job, now), run.period, run.period) for run in runs[::-1]]
    for skip in skips:
        span = skip.first if skip.count == 1 else f"{skip.count:,} periods from {skip.first} to {skip.last}"
        row.append(Cell(skip.last_at.timestamp(), "skipped", f"{span} ({skip_reason(skip.reason).replace('`', '')})"))
    for number, period in enumerate(owed, 1):
        more = job.owed_periods - number if number == len(owed) else 0
        label = f"{period.key} and {more:,} more" if more > 0 else period.key
        late = _late(period.scheduled_at, job, now)
        row.append(Cell(period.scheduled_at.timestamp(), "overdue" if late else "owed", f"{label} (no run yet)"))
    return sorted(row, key=lambda cell: cell.at)[-CELLS:]


def _late(scheduled_at: datetime, job: JobStatus, now: datetime) -> bool:
    return job.overdue and now.timestamp() - scheduled_at.timestamp() > (job.deadline_seconds or 0)
