"""How a whole pipeline did: a grid of periods by stages."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from starlette.responses import Response

from cronfan.admin import reports
from cronfan.admin.reports import RunReport
from cronfan.model.caps import Cap
from cronfan.model.wording import period_range, skip_reason
from cronfan_tools.web import strip
from cronfan_tools.web.stages import columns
from cronfan_tools.web.visit import Visit

_PERIODS, _MOST_PERIODS = 24, 1536


@dataclass(frozen=True)
class Cell:
    outcome: str
    run: RunReport | None = None
    note: str | None = None


def pipeline(visit: Visit) -> Response:
    periods = min(visit.whole_number("periods") or _PERIODS, _MOST_PERIODS)
    names = [name for column in columns(visit.job.name, visit.definitions) for name in column if name in visit.jobs]
    cells: defaultdict[str, dict[str, Cell]] = defaultdict(dict)
    times = {}
    for job in (visit.jobs[name] for name in names if not visit.jobs[name].error):
        for run in visit.read(("periods", job.name, periods), partial(_runs, visit, job.name, periods + 1)):
            cells[run.period][job.name] = Cell(strip.outcome(run, job, visit.now), run)
            times[run.period] = run.scheduled_at.timestamp()
        for skip in reports.skipped(visit.app, job.name, limit=periods + 1):
            period = period_range(skip.first, skip.last)
            cells[period].setdefault(job.name, Cell("skipped", note=skip_reason(skip.reason)))
            times.setdefault(period, skip.last_at.timestamp())
    for name in names:
        for wait in (wait for wait in visit.jobs[name].waiting if wait["period"] in cells):
            cells[wait["period"]].setdefault(name, Cell("pending", note=f"Waits for {' and '.join(wait['for'])}"))
    rows = sorted(cells.items(), key=lambda row: times[row[0]], reverse=True)
    older = len(rows) > periods and periods < _MOST_PERIODS and periods * 4
    return visit.page(
        "pipeline", names=names, rows=[row for row in rows[:periods] if visit.matches(row[0])], older=older
    )


def _runs(visit: Visit, job: str, limit: int, cap: Cap | None) -> list[RunReport]:
    return reports.runs(visit.app, job, limit=limit, cap=cap)
