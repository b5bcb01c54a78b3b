"""The pages that list something across jobs: limits, groups, run-time schedules, rejected input and the audit trail."""

import re
from datetime import UTC, date, datetime, time, timedelta
from functools import partial

from starlette.exceptions import HTTPException
from starlette.responses import Response

from cronfan.admin import intake, reports, status
from cronfan.admin.status import LimitUse
from cronfan.store.reports.audit import Only
from cronfan_tools.web.visit import PAGE, Visit
from cronfan_tools.web.wording import span

_MOST_REJECTED = 100
_MOST_FILTERED = 10_000
_ACTIONS = (
    "again approve backfill cancel discard dismiss enqueue erase pause redo rescan resume retry reveal run signal"
)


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
    return visit.page(
        "limits",
        limits=[each for each in visit.status.limits + own if visit.matches(each.name, *each.jobs)],
        holds=holds,
    )


def groups(visit: Visit) -> Response:
    grouped = sorted(name for name, its in visit.definitions.items() if its.per_group)
    most, largest = _MOST_FILTERED if visit.wanted else PAGE, []
    for name in grouped:
        found = visit.read(("groups", name, most), partial(status.largest_groups, visit.app, name, most))
        largest.append((name, [each for each in found if visit.matches(name, each.group)][:PAGE]))
    return visit.page("groups", jobs=largest)


def schedules(visit: Visit) -> Response:
    counts, name, found = visit.schedule_counts, None, []
    # Without a job in the address, it is the first that has a match.
    for name in filter(None, [visit.query("job")] if visit.query("job") else counts):
        if found := reports.schedules(visit.app, name, limit=PAGE + 1, offset=visit.offset, containing=visit.wanted):
            break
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
    newest = intake.rejected(visit.app, limit=_MOST_FILTERED if visit.wanted else _MOST_REJECTED)
    rows = [row for row in newest if visit.matches(row.job, row.key, row.reason)]
    return visit.page("inbox", rows=rows[:_MOST_REJECTED], count=count)


def audit(visit: Visit) -> Response:
    name, action, days, errors = visit.query("job"), visit.query("action"), {}, {}
    for field in filter(visit.query, ("from", "to")):
        try:
            days[field] = datetime.combine(date.fromisoformat(visit.query(field) or ""), time(), UTC)
            days[field] += timedelta(days=field == "to")
        except (ValueError, OverflowError):
            errors[field] = "Give a day like 2026-03-31"
    if action and not re.fullmatch(r"[a-z_]{1,12}", action):
        raise HTTPException(400, "There is no such action.")
    only = Only(visit.wanted, action, days.get("from"), days.get("to"))
    found = [] if errors else reports.audit(visit.app, name, limit=PAGE + 1, offset=visit.offset, only=only)
    actions = sorted({*_ACTIONS.split(), *filter(None, [action]), *(entry.action for entry in found)})
    values = {"entries": found[:PAGE], "name": name, "actions": actions, "more": len(found) > PAGE}
    return visit.page("audit", 400 if errors else 200, errors=errors, **values)
