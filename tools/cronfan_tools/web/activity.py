"""Across jobs: what runs now, and what comes next."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from starlette.responses import Response

from cronfan.admin import browsing
from cronfan_tools.web.visit import PAGE, Visit

_HORIZONS = {1: "Next hour", 24: "Next day", 7 * 24: "Next week", 31 * 24: "Next 31 days"}
_MOST_HOURS = 400 * 24


@dataclass(frozen=True)
class Start:
    at: datetime
    job: str
    schedule: str | None = None
    """The name of a run-time schedule."""


def running(visit: Visit) -> Response:
    # Hooks run too, but are among the jobs only while they have problems.
    names = [name for name in {*visit.definitions, *visit.jobs} if visit.matches(name)]
    found = browsing.running(visit.app, names, limit=PAGE + 1, offset=visit.offset)
    claims = browsing.last_claims(visit.app, found)
    rows = [(item, claims[item.id]) for item in found[:PAGE] if item.id in claims]
    return visit.page("running", rows=rows, more=len(found) > PAGE)


def upcoming(visit: Visit) -> Response:
    hours, end = min(visit.whole_number("hours") or 1, _MOST_HOURS), visit.offset + PAGE
    until = visit.now + timedelta(hours=hours)
    jobs = [job for job in visit.status.jobs if not job.paused and not job.orphaned and visit.matches(job.name)]
    starts = [Start(job.next_at, job.name) for job in jobs if job.next_at and job.next_at <= until]
    for job in (job.name for job in jobs if job.name in visit.schedule_counts):
        due = browsing.schedules_due(visit.app, job, until, end + 1)
        starts += [Start(each.next_at, job, each.name) for each in due if each.next_at]
    starts.sort(key=lambda start: (start.at.timestamp(), start.job))
    shown = starts[visit.offset : end]
    return visit.page("upcoming", starts=shown, hours=hours, horizons=_HORIZONS, more=len(starts) > end)
