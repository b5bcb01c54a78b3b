"""What operators can change, and the previews that come first."""

import logging
from datetime import datetime
from urllib.parse import unquote

from starlette.responses import Response

from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan.errors import UsageError
from cronfan.model.item_states import ItemState
from cronfan.model.schedules import load_zone
from cronfan_tools.dates import parse_moment
from cronfan_tools.web.visit import Visit
from cronfan_tools.wording import counted

log = logging.getLogger("cronfan.web")


def retry(visit: Visit) -> Response:
    selection = _selection(visit)
    state = ItemState.CANCELLED if visit.query("state") == "cancelled" else ItemState.DEAD
    done = repairs.retry(visit.app, selection, state=state, by=visit.actor)
    resumed = f" Resumed {counted(len(done.periods), 'run')}." if done.periods else ""
    return _report(visit, _home_of(visit, selection), f"Queued {counted(done.items, 'item')} again.{resumed}")


def cancel(visit: Visit) -> Response:
    selection = _selection(visit)
    back = _home_of(visit, selection)
    # An error group is its dead items; those that met the same error and have attempts left go on.
    state = None if selection.exact_error is None else ItemState.DEAD
    if "confirm" not in visit.form:
        preview = repairs.cancel(visit.app, selection, state=state, dry_run=True)
        return visit.page("cancel", selection=selection, preview=preview, back=back)
    done = repairs.cancel(visit.app, selection, state=state, by=visit.actor)
    runs = f" and {counted(len(done.periods), 'run')}" if done.periods else ""
    return _report(visit, back, f"Cancelled {counted(done.items, 'item')}{runs}.")


def pause(visit: Visit) -> Response:
    controls.pause(visit.app, visit.job_name, by=visit.actor)
    return _report(visit, visit.url("jobs", visit.job_name), "Paused. Items that are running will finish.")


def preview_pause(visit: Visit) -> Response:
    return visit.page("pause", job=visit.job)


def resume(visit: Visit) -> Response:
    skip = "skip_missed" in visit.form
    gap = controls.resume(visit.app, visit.job_name, skip_missed=skip, by=visit.actor)
    skipped = f" Skipped {counted(gap.count, 'period')}." if gap and skip else ""
    return _report(visit, visit.url("jobs", visit.job_name), f"Resumed.{skipped}")


def preview_resume(visit: Visit) -> Response:
    return visit.page("resume", job=visit.job, gap=controls.resume(visit.app, visit.job_name, dry_run=True))


def backfill(visit: Visit) -> Response:
    done = controls.backfill(visit.app, visit.job_name, *_range(visit), by=visit.actor)
    return _report(visit, visit.url("jobs", visit.job_name), f"Created {counted(len(done.created), 'run')}.")


def preview_backfill(visit: Visit) -> Response:
    job, preview, bounds, problem = visit.job, None, None, None
    if visit.query("from") or visit.query("to"):
        try:
            bounds = _range(visit)
            preview = controls.backfill(visit.app, job.name, *bounds, dry_run=True)
        except UsageError as error:
            problem = str(error)
    return visit.page("backfill", 400 if problem else 200, job=job, preview=preview, bounds=bounds, problem=problem)


def _range(visit: Visit) -> tuple[datetime, datetime]:
    start, end = visit.query("from"), visit.query("to")
    if start is None or end is None:
        raise UsageError("A backfill needs both a start and an end")
    zone = load_zone(visit.job.timezone)
    return parse_moment(start, zone, visit.now), parse_moment(end, zone, visit.now)


def _selection(visit: Visit) -> Selection:
    # Percent-encoded in the form, because browsers rewrite the line ends in a field.
    error = unquote(visit.form["error"]) if "error" in visit.form else None
    selection = Selection(visit.job_name, visit.query("period"), exact_error=error, item_id=visit.whole_number("item"))
    if selection == Selection(visit.job_name):
        raise UsageError("Name a run, an item or an error")
    return selection


def _home_of(visit: Visit, selection: Selection) -> str:
    if selection.item_id is not None:
        return visit.url("items", selection.item_id)
    if selection.period is not None:
        return visit.url("jobs", selection.job, "run", period=selection.period)
    return visit.url("dead")


def _report(visit: Visit, url: str, outcome: str) -> Response:
    client = visit.request.client
    log.info("From the dashboard: %s", outcome, extra={"job": visit.job_name, "client": client and client.host})
    return visit.redirect(url, f"{visit.job_name}: {outcome}")
