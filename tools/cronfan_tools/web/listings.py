"""The pages that list something across jobs: limits, groups, run-time schedules, rejected input and the audit trail."""

from datetime import timedelta
from functools import partial

from starlette.responses import Response

from cronfan.admin import intake, reports, status
from cronfan.admin.status import LimitUse
from cronfan_tools.web.visit import PAGE, Visit
from cronfan_tools.web.wording import span

_MOST_REJECTED = 100


def limits(visit: Visit) -> Response:
    known = {name: its for name, its in visit.definitions.items() if name in visit.jobs}
    own = [
        LimitUse("", its.rate, its.concurrency, [name], visit.jobs[name].running, visit.jobs[name].queued)
        for name, its in sorted(known.items())
        if its.rate or its.concurrency
    ]
    holds = [
        (hold, jobs)
        for scope, hold in status.holds_in_force(visit.app).items()
        if (jobs := sorted(name for name, its in known.items() if its.scope(name) == scope))
    ]
    return visit.page("limits", limits=visit.status.limits + own, holds=holds)


def groups(visit: Visit) -> Response:
    grouped = sorted(name for name, its in visit.definitions.items() if its.per_group)
    largest = [
        (name, visit.read(("groups", name), partial(status.largest_groups, visit.app, name, PAGE))) for name in grouped
    ]
    return visit.page("groups", jobs=largest)


def schedules(visit: Visit) -> Response:
    counts = reports.schedule_counts(visit.app)
    name = visit.query("job") or next(iter(counts), None)
    found = reports.schedules(visit.app, name, limit=PAGE + 1, offset=visit.offset) if name else []
    rows = [
        (
            each,
            f"every {span(each.schedule.total_seconds())}" if isinstance(each.schedule, timedelta) else each.schedule,
        )
        for each in found[:PAGE]
    ]
    return visit.page("schedules", counts=counts, name=name, rows=rows, more=len(found) > PAGE)


def inbox(visit: Visit) -> Response:
    count = intake.settle_rejected(visit.app, None, retry=True, dry_run=True)
    return visit.page("inbox", rows=intake.rejected(visit.app, limit=_MOST_REJECTED), count=count)


def audit(visit: Visit) -> Response:
    name = visit.query("job")
    found = reports.audit(visit.app, name, limit=PAGE + 1, offset=visit.offset)
    return visit.page("audit", entries=found[:PAGE], name=name, more=len(found) > PAGE)
