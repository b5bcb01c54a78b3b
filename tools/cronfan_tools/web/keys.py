"""The search: a grid of what became of a key in every period and job, and all else that is named like it."""

from collections import defaultdict
from dataclasses import dataclass

from starlette.responses import Response

from cronfan.admin import browsing, history, reports
from cronfan.admin.history import HistoryEntry
from cronfan.hooks import is_hook
from cronfan.store.items.query import StoredItem
from cronfan_tools.web.stages import columns
from cronfan_tools.web.visit import Visit

_PERIODS = 24
_PIPELINES = 10
_MATCHES = 12


@dataclass(frozen=True)
class Grid:
    jobs: list[str]
    rows: list[tuple[str | None, dict[str, HistoryEntry]]]
    """Newest first: the period, and the entries by job."""
    has_older: bool


def readings(typed: str | None) -> list[str | None]:
    """A key may have spaces around it, but more often they came with a paste."""
    return [typed, typed.strip()] if typed and typed.strip() not in ("", typed) else [typed]


def search(visit: Visit) -> Response:
    found = list[StoredItem]()
    for key in readings(visit.query("key")):
        if key and (found := reports.search(visit.app, key, limit=history.DEFAULT_LIMIT)):
            break
    periods = min(visit.whole_number("periods") or _PERIODS, history.DEFAULT_LIMIT)
    pipelines, first = (
        _pipelines(visit, {item.job for item in found}) if key else [],
        (visit.page_number - 1) * _PIPELINES,
    )
    grids = [_grid(visit, jobs, key or "", periods) for jobs in pipelines[first : first + _PIPELINES]]
    start = (visit.query("key") or "").strip()
    return visit.page(
        "search",
        key=key,
        jobs=[job for job in visit.status.jobs if start and start.lower() in job.name.lower()][:_MATCHES],
        grouped=[name for name, its in visit.definitions.items() if its.per_group][:_MATCHES],
        near=browsing.beginning_with(visit.app, start=start, limit=_MATCHES) if start else None,
        grids=[grid for grid in grids if _says_something(grid)],
        items={item.id: item for item in found},
        more_periods=periods < history.DEFAULT_LIMIT and periods * 4,
        more=len(pipelines) > first + _PIPELINES,
    )


def _pipelines(visit: Visit, with_key: set[str]) -> list[list[str]]:
    """Those that have the key come first. Any other job that lists keys may have skipped or pruned it."""
    listing = {name for name, its in visit.definitions.items() if its.has_source or its.each}
    keyed, seen, pipelines = {name for name in with_key | listing if not is_hook(name)}, set[str](), []
    for name in sorted(keyed, key=lambda name: (name not in with_key, name)):
        if name not in seen:
            pipelines.append([job for column in columns(name, visit.definitions) for job in column if job in keyed])
            seen.update(pipelines[-1])
    return pipelines


def _grid(visit: Visit, jobs: list[str], key: str, periods: int) -> Grid:
    cells: defaultdict[str | None, dict[str, HistoryEntry]] = defaultdict(dict)
    times = {}
    for job in jobs:
        for at, entry in history.dated_history(visit.app, job, key, periods + 1):
            cells[entry.period][job], times[entry.period] = entry, at.timestamp()
    rows = sorted(cells.items(), key=lambda row: times[row[0]], reverse=True)
    return Grid(jobs, rows[:periods], len(rows) > periods)


def _says_something(grid: Grid) -> bool:
    return any(entry.outcome != "not_in_source" for _, entries in grid.rows for entry in entries.values())
