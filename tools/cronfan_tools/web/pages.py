"""The pages that only read."""

import re
from datetime import timedelta
from time import monotonic

from starlette.exceptions import HTTPException
from starlette.responses import Response

from cronfan.admin import reports, status
from cronfan.admin.reports import RunReport, Selection
from cronfan.admin.status import JobStatus
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model.item_states import ItemState
from cronfan.store.counting import Cap
from cronfan.store.items import Attempt, StoredItem
from cronfan_tools.web import strip
from cronfan_tools.web.throughput import Throughput
from cronfan_tools.web.visit import Visit

PAGE = 25
_MOST_MATCHES = 2000


def overview(visit: Visit) -> Response:
    first = _offset(visit)
    wanted = (visit.query("name") or "").lower()
    jobs = [job for job in visit.status.jobs if wanted in job.name.lower()]
    jobs.sort(key=lambda job: not job.problems)
    troubled = [job for job in visit.status.jobs if job.problems]
    return visit.page(
        "overview",
        rows=[(job, _strip(visit, job)) for job in jobs[first : first + PAGE]],
        troubled=troubled,
        shown_troubled=[job for job in jobs[first : first + PAGE] if job.problems],
        workers=[worker for worker in visit.status.workers if not worker.alone],
        filterable=len(visit.jobs) > PAGE,
        page=first // PAGE + 1,
        more=len(jobs) > first + PAGE,
    )


def job(visit: Visit) -> Response:
    if is_hook(visit.job_name):
        return visit.redirect(visit.url("jobs", visit.job_name, "items"))
    found = visit.job
    runs = _runs(visit, found, visit.query("before"))
    return visit.page(
        "job",
        job=found,
        cells=_strip(visit, found),
        runs=[(run, strip.outcome(run, found, visit.now)) for run in runs[: strip.CELLS]],
        older=runs[strip.CELLS - 1].period if len(runs) > strip.CELLS else None,
        skips=[] if found.error else reports.skipped(visit.app, found.name, limit=10),
    )


def run(visit: Visit) -> Response:
    found, period = visit.job, visit.query("period")
    if period is None:
        raise HTTPException(400, "Name the run's period.")
    now, asked = visit.now, monotonic()

    def measure(cap: Cap | None) -> tuple[RunReport, Throughput]:
        report = reports.run(visit.app, found.name, period, cap=cap)
        if cap and cap.reached:
            return report, Throughput()
        return report, visit.site.throughput_meter.read(report, now + timedelta(seconds=monotonic() - asked))

    try:
        report, throughput = visit.read(("run", found.name, period), measure)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None
    selection = Selection(found.name, report.period)
    dead = reports.items(visit.app, selection, state=ItemState.DEAD, limit=5) if report.counts.dead else []
    return visit.page(
        "run", job=found, run=report, throughput=throughput, dead=dead, outcome=strip.outcome(report, found, now)
    )


def items(visit: Visit) -> Response:
    state, before, like = visit.query("state"), visit.query("before"), visit.whole_number("like")
    if state is not None and state not in list(ItemState):
        raise HTTPException(400, f"An item's state is one of: {', '.join(ItemState)}.")
    place = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", before or "")
    if before and not place:
        raise HTTPException(400, "That is no place in the list; go back to its first page.")
    # An error can be too long for an address, so a group is named by one of its items.
    error = None if like is None else _item(visit, like)[0].last_error or ""
    selection = Selection(visit.job_name, visit.query("period"), visit.query("key"), exact_error=error)
    position = (int(place[1]), int(place[2])) if place else None
    wanted = ItemState(state) if state else None
    found = reports.items(visit.app, selection, state=wanted, limit=PAGE + 1, before=position)
    older = "{}-{}".format(*found[PAGE - 1].position) if len(found) > PAGE else None
    return visit.page("items", items=found[:PAGE], older=older, selection=selection, state=state, like=like)


def item(visit: Visit) -> Response:
    found, attempts = _item(visit, visit.whole_number("item") or 0)
    return visit.page("item", item=found, attempts=attempts[::-1])


def search(visit: Visit) -> Response:
    key, first = visit.query("key"), min(_offset(visit), _MOST_MATCHES - PAGE)
    found = reports.search(visit.app, key, limit=first + PAGE + 1) if key else []
    if key and key.strip() and key != key.strip() and not found:
        return visit.redirect(visit.url("search", key=key.strip()))
    more, capped = len(found) > first + PAGE, len(found) > _MOST_MATCHES
    shown = found[first : first + PAGE]
    return visit.page("search", key=key, items=shown, page=first // PAGE + 1, more=more and not capped, capped=capped)


def dead(visit: Visit) -> Response:
    name, first = visit.query("job"), _offset(visit)
    groups = visit.read(
        ("dead", name, first), lambda cap: reports.dead_groups(visit.app, name, limit=PAGE + 1, offset=first, cap=cap)
    )
    return visit.page("dead", groups=groups[:PAGE], name=name, page=first // PAGE + 1, more=len(groups) > PAGE)


def _item(visit: Visit, item_id: int) -> tuple[StoredItem, list[Attempt]]:
    if found := reports.item(visit.app, item_id):
        return found
    raise HTTPException(404, f"There is no item {item_id}. It may have been pruned.")


def _offset(visit: Visit) -> int:
    return (min(visit.whole_number("page") or 1, 10**7) - 1) * PAGE


def _runs(visit: Visit, job: JobStatus, before: str | None = None) -> list[RunReport]:
    if job.error:
        return []
    return visit.read(
        ("runs", job.name, before),
        lambda cap: reports.runs(visit.app, job.name, limit=strip.CELLS + 1, before=before, cap=cap),
    )


def _strip(visit: Visit, job: JobStatus) -> list[strip.Cell]:
    skips = reports.skipped(visit.app, job.name, limit=strip.CELLS) if job.schedule else []
    owed = status.owed_periods(visit.app, job.name, strip.OWED_CELLS) if job.owed_periods else []
    return strip.cells(job, _runs(visit, job), skips, owed, visit.now)
