"""The pages of jobs, runs and items."""

import re
from collections.abc import Callable
from datetime import timedelta
from time import monotonic
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from cronfan.admin import browsing, history, intake, reports, status, steps
from cronfan.admin.reports import RunReport, Selection
from cronfan.admin.status import JobStatus
from cronfan.errors import InvalidItem, NotFound, UsageError
from cronfan.hooks import is_hook
from cronfan.model import causes
from cronfan.model.caps import Cap
from cronfan.model.incidents import Incident
from cronfan.model.item_states import ItemState
from cronfan.model.json_text import write_json
from cronfan.model.masking import hide_passwords
from cronfan.model.problems import Kind
from cronfan.model.wording import skip_reason
from cronfan.store.items.query import Attempt, StoredItem
from cronfan.store.reports.browsing import LastClaim
from cronfan_tools.web import charts, keys, stages, strip, timeline
from cronfan_tools.web.throughput import Throughput
from cronfan_tools.web.visit import PAGE, Visit

_MOST_STEPS_BACK = 40
_MOST_REJECTED = 100
_COLUMNS: dict[str, Callable[[JobStatus], Any]] = {
    "job": lambda job: job.name.lower(),
    "backlog": lambda job: job.queued + job.running,
    "dead": lambda job: job.dead,
    "next": lambda job: job.next_at.timestamp() if job.next_at and not job.paused else None,
}


def overview(visit: Visit) -> Response:
    first = visit.offset
    jobs = _sorted([job for job in visit.status.jobs if visit.matches(job.name)], visit.query("sort"))
    return visit.page(
        "overview",
        rows=[(job, _strip(visit, job)) for job in jobs[first : first + PAGE]],
        workers=[worker for worker in visit.status.workers if not worker.alone],
        more=len(jobs) > first + PAGE,
    )


def _sorted(jobs: list[JobStatus], column: str | None) -> list[JobStatus]:
    """By a column, backwards with a minus in front, or else those with problems first."""
    if column is None:
        return sorted(jobs, key=lambda job: not job.problems)
    if (value := _COLUMNS.get(column.removeprefix("-"))) is None:
        raise HTTPException(400, f"Jobs are sorted by one of: {', '.join(_COLUMNS)}.")
    with_value = sorted((job for job in jobs if value(job) is not None), key=value, reverse=column.startswith("-"))
    return with_value + [job for job in jobs if value(job) is None]


def _incidents_of(visit: Visit, job: str) -> list[Incident]:
    """Those that are about the job or hold it up."""

    def concerns(incident: Incident) -> bool:
        if incident.problem.kind is Kind.REJECTED_INPUT:
            return any(row.job == job for row in intake.rejected(visit.app, limit=_MOST_REJECTED))
        is_general = incident.job is None
        return is_general or incident.job == job or job in incident.holds_up

    return list(filter(concerns, visit.status.incidents))


def job(visit: Visit) -> Response:
    if is_hook(visit.job_name):
        return visit.redirect(visit.url("jobs", visit.job_name, "items"))
    found = visit.job
    runs = _runs(visit, found, visit.query("before"))
    return visit.page(
        "job",
        job=found,
        incidents=_incidents_of(visit, found.name),
        in_pipeline=len(stages.columns(found.name, visit.definitions)) > 1,
        cells=_strip(visit, found),
        charts=[*charts.of_items(status.last_day(visit.app, found.name), visit.now), charts.of_runs(runs)],
        runs=[(run, strip.outcome(run, found, visit.now)) for run in runs[: strip.CELLS]],
        older=runs[strip.CELLS - 1].period if len(runs) > strip.CELLS else None,
        skips=[] if found.error else reports.skipped(visit.app, found.name, limit=10),
    )


def run(visit: Visit) -> Response:
    found, period = visit.job, visit.period
    if period is None:
        return visit.redirect(visit.url("jobs", found.name))
    now, asked = visit.now, monotonic()

    def measure(cap: Cap | None) -> tuple[RunReport, Throughput]:
        report = reports.run(visit.app, found.name, period, cap=cap)
        if cap and cap.reached:
            return report, Throughput()
        return report, visit.site.throughput_meter.read(report, now + timedelta(seconds=monotonic() - asked))

    try:
        report, throughput = visit.read(("run", found.name, period), measure)
    except UsageError as error:
        raise HTTPException(404, _why_no_run(visit, period, error)) from None
    selection = Selection(found.name, report.period)
    dead = reports.items(visit.app, selection, state=ItemState.DEAD, limit=5) if report.counts.dead else []
    return visit.page(
        "run",
        job=found,
        run=report,
        throughput=throughput,
        dead=dead,
        stages=stages.of_period(visit, report),
        outcome=strip.outcome(report, found, now),
    )


def items(visit: Visit) -> Response:
    state, like = visit.query("state"), visit.whole_number("like")
    if state is not None and state not in list(ItemState):
        raise HTTPException(400, f"An item's state is one of: {', '.join(ItemState)}.")
    # Where this page and those before it begin, since the index is walked in one direction only.
    places = (visit.query("before") or "").split()
    if not all(re.fullmatch(r"[0-9]{1,18}-[0-9]{1,18}", place) for place in places):
        raise HTTPException(400, "That is no place in the list; go back to its first page.")
    run_id, _, item_id = (places or [""])[0].partition("-")
    before, wanted = (int(run_id), int(item_id)) if places else None, ItemState(state) if state else None
    example = None if like is None else _item(visit, like)[0]
    found, errors, period, report = list[StoredItem](), {}, visit.query("period"), None
    try:
        if period := visit.period:
            report = reports.run(visit.app, visit.job_name, period, cap=Cap(1))
    except (UsageError, InvalidItem) as error:
        definition = visit.definitions.get(visit.job_name)
        errors["period"] = _why_no_run(visit, period or "", error) if definition else str(error)
    for key in () if errors else keys.readings(visit.query("key")):
        try:
            selection = Selection(visit.job_name, period, key, group=visit.query("group"), like=like)
            found = found or reports.items(visit.app, selection, state=wanted, limit=PAGE + 1, before=before)
        except InvalidItem as error:
            errors["key"] = str(error)
    newer = older = None
    if len(found) > PAGE:
        trail = ["{}-{}".format(*found[PAGE - 1].position), *places][:_MOST_STEPS_BACK]
        older = visit.with_query(before=" ".join(trail), page=visit.page_number + 1)
    if places:
        newer = visit.with_query(
            before=" ".join(places[1:]) or None, page=visit.page_number - 1 if places[1:] else None
        )
    cause = example and causes.pattern(example.last_error or "")
    values = {"items": found[:PAGE], "newer": newer, "older": older, "state": state, "cause": cause, "run": report}
    return visit.page("items", 400 if errors else 200, errors=errors, **values)


def item(visit: Visit) -> Response:
    found, attempts = _item(visit, visit.whole_number("item") or 0)
    revived = history.revivals(visit.app, found, attempts)
    rows = [(attempt, revived.get(index)) for index, attempt in enumerate(attempts)]
    claim = browsing.last_claims(visit.app, [found]).get(found.id, LastClaim(None, False, False, False))
    actions = timeline.actions_on(visit.app, found, claim, revived)
    stop = next((each for each in actions if each.filters.get("running")), None)
    story = {"events": timeline.events(found, attempts, claim, actions), "claim": claim, "stop": stop}
    story["course"] = steps.of_item(visit.app, found)
    return visit.page(
        "item", 200, **story, item=found, attempts=rows[::-1], stale=bool(reports.stale_ids(visit.app, [found]))
    )


def download(visit: Visit) -> Response:
    found, part = _item(visit, visit.whole_number("item") or 0)[0], visit.request.path_params["part"]
    if part not in ("payload", "result"):
        raise HTTPException(404, "An item has a payload and a result.")
    headers = {"Content-Disposition": f'attachment; filename="{part}-{found.id}.json"'}
    return Response(
        hide_passwords(write_json(getattr(found, part), indent=2)), headers=headers, media_type="application/json"
    )


def dead(visit: Visit) -> Response:
    name, text, first = visit.query("job"), (visit.query("text") or "").strip() or None, visit.offset
    groups = visit.read(
        ("dead", name, text, first),
        lambda cap: reports.dead_groups(visit.app, name, text=text, limit=PAGE + 1, offset=first, cap=cap),
    )
    if first and not groups:
        return visit.redirect(visit.with_query(page=None))
    return visit.page("dead", groups=groups[:PAGE], name=name, text=text, more=len(groups) > PAGE)


def _why_no_run(visit: Visit, period: str, error: Exception) -> str:
    reason = reports.why_skipped(visit.app, visit.job_name, period) if isinstance(error, NotFound) else None
    return f"{period} was skipped, so it has no run. {skip_reason(reason)}." if reason else str(error)


def _item(visit: Visit, item_id: int) -> tuple[StoredItem, list[Attempt]]:
    if found := reports.item(visit.app, item_id):
        return found
    raise HTTPException(404, f"There is no item {item_id}. It may have been pruned.")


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
