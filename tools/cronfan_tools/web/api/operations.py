"""What the API does. Each function's annotations and docstring describe it in the OpenAPI document."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from cronfan import App, HistoryEntry, InvalidItem, ItemState, RunReport, UsageError
from cronfan.admin import amendments, approving, controls, erasing, intake, repairs, reports, signals
from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import name_in_use, read_definition_of
from cronfan.admin.history import history as read_history
from cronfan.admin.reports import Selection
from cronfan.admin.status import Status
from cronfan.admin.status import status as read_status
from cronfan.errors import NotFound
from cronfan.model.json_text import JsonText, compact_json
from cronfan.model.options import to_moment
from cronfan.model.payloads import PayloadCodec, any_json
from cronfan.sources import random_key
from cronfan_tools import shapes
from cronfan_tools.web.api import requests
from cronfan_tools.web.api.errors import Refusal

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operation:
    """Its function takes the app, the path's parameters, and the `query` or the `body`."""

    method: str
    path: str
    function: Callable[..., Any]

    @cached_property
    def types(self) -> dict[str, Any]:
        """Of those arguments but the app, and under `return` of the answer."""
        return {
            name: kind for name, kind in get_type_hints(self.function, include_extras=True).items() if name != "app"
        }


OPERATIONS: list[Operation] = []


def _at(method: str, path: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATIONS.append(Operation(method, path, function))
        return function

    return register


@_at("GET", "/status")
def status(app: App) -> Status:
    """The leader, the workers, each job's backlog, and every problem."""
    return read_status(app, most_groups=shapes.MOST_GROUPS)


@_at("GET", "/jobs/{job}/runs")
def runs(app: App, job: requests.Text, query: requests.RunsQuery) -> list[RunReport]:
    """A job's runs, newest first."""
    return reports.runs(app, job, limit=query.limit, before=query.before)


@_at("GET", "/jobs/{job}/items")
def items(app: App, job: requests.Text, query: requests.ItemsQuery) -> list[shapes.ListedItem]:
    """A job's items, newest first."""
    chosen = Selection(job, query.period, query.key, query.error, stale=query.stale, group=query.group)
    before = item(app, query.before).position if query.before else None
    return shapes.listed_items(app, reports.items(app, chosen, state=query.state, limit=query.limit, before=before))


@_at("GET", "/items/{id}")
def item(app: App, id: requests.Id) -> shapes.FullItem:
    """One item, with its failed attempts."""
    if (found := shapes.full_item(app, id)) is None:
        raise NotFound(f"There is no item {id}")
    return found


@_at("GET", "/jobs/{job}/history/{key:path}")
def history(app: App, job: requests.Text, key: requests.Text, query: requests.HistoryQuery) -> list[HistoryEntry]:
    """What became of one key in every period, newest first."""
    return read_history(app, job, key, limit=query.limit)


@_at("POST", "/jobs/{job}/items")
def enqueue(
    app: App, job: requests.Text, body: requests.NewItem | requests.NewItems
) -> shapes.EnqueuedItem | list[shapes.EnqueuedItem]:
    """Add one item, or all or none of a list. The answer is 201 if any key was new."""
    if app.jobs:
        job = name_in_use(app, job)
    codec = app.jobs[job]._handler.codec if job in app.jobs else any_json()
    placed = [(f"{place}.", each) for place, each in enumerate(body)] if isinstance(body, list) else [("", body)]
    stored = intake.enqueue(app, job, [_new_item(codec, given, place) for place, given in placed], codec)
    answers = [shapes.EnqueuedItem(*each) for each in stored]
    return answers if isinstance(body, list) else answers[0]


@_at("POST", "/signals/{name:path}")
def signal(app: App, name: requests.Text, body: requests.Signal) -> signals.SentSignal:
    """Send a signal, which wakes the items that wait for it, now or later. The answer is 201 if it was new."""
    payload, who = JsonText(compact_json(body.payload)), _actor(body)
    return signals.send(app, name, payload, replace=body.replace, on_conflict=body.on_conflict, by=who)


CREATING = enqueue, signal
"""These need a body, and answer 201 if they have stored something new."""


@_at("POST", "/jobs/{job}/run")
def run(app: App, job: requests.Text, body: requests.Run) -> shapes.StartedRun:
    """Make the run of a period, by default the latest due one, unless it exists."""
    started = controls.run(app, job, body.period, extra=body.extra, force=body.force, by=_actor(body))
    report = reports.run(app, job, started.period)
    return shapes.extended(shapes.StartedRun, report, id=started.id, created=started.created)


@_at("POST", "/jobs/{job}/backfill")
def backfill(app: App, job: requests.Text, body: requests.Backfill) -> shapes.Backfilled:
    """Make the missing runs of the past scheduled times from `from` up to, but without, `to`."""
    zone = read_definition_of(app, job).timezone
    bounds = []
    for field, text in (("from", body.start), ("to", body.end)):
        try:
            bounds.append(to_moment(text, zone, field))
        except ValueError as error:
            raise Refusal(400, str(error), field) from None
    done = controls.backfill(app, job, bounds[0], bounds[1], dry_run=body.dry_run, by=_actor(body))
    return shapes.extended(shapes.Backfilled, done, dry_run=body.dry_run)


@_at("POST", "/jobs/{job}/retry")
def retry(app: App, job: requests.Text, body: requests.Retry) -> shapes.Repaired:
    """Give dead or cancelled items a fresh set of attempts."""
    done = repairs.retry(
        app,
        _chosen(job, body),
        state=ItemState(body.state),
        refresh=body.refresh,
        dry_run=body.dry_run,
        by=_actor(body),
    )
    return shapes.extended(shapes.Repaired, done, dry_run=body.dry_run)


@_at("POST", "/jobs/{job}/redo")
def redo(app: App, job: requests.Text, body: requests.Redo) -> shapes.Amended:
    """Run done items again, under new idempotency keys: what they charge or send, they do once more."""
    chosen, who = _chosen(job, body, stale=body.stale), _actor(body)
    done = amendments.redo(
        app, chosen, followers=body.followers, everything=body.all, refresh=body.refresh, dry_run=body.dry_run, by=who
    )
    return shapes.extended(shapes.Amended, done, dry_run=body.dry_run)


@_at("POST", "/jobs/{job}/rescan")
def rescan(app: App, job: requests.Text, body: requests.Rescan) -> shapes.Amended:
    """Have the scheduler read a run's source again, and add the keys that are new."""
    done = amendments.rescan(app, job, body.period, dry_run=body.dry_run, by=_actor(body))
    return shapes.extended(shapes.Amended, done, dry_run=body.dry_run)


@_at("POST", "/jobs/{job}/cancel")
def cancel(app: App, job: requests.Text, body: requests.Cancel) -> shapes.Repaired:
    """Cancel queued and dead items. With `running`, also stop those that run."""
    chosen, state = _chosen(job, body), ItemState(body.state) if body.state else None
    if chosen == Selection(job) and state is None and not body.all:
        raise UsageError("Say what to cancel, with period, keys, group, error, id or state, or else all")
    done = repairs.cancel(
        app, chosen, state=state, running=body.running, kill=body.kill, dry_run=body.dry_run, by=_actor(body)
    )
    return shapes.extended(shapes.Repaired, done, dry_run=body.dry_run)


@_at("POST", "/jobs/{job}/erase")
def erase(app: App, job: requests.Text, body: requests.Erase) -> shapes.Erased:
    """Remove the payloads, results and errors of some keys or a group, in every period. This cannot be undone."""
    chosen = _chosen(job, requests.Filters(**body.model_dump()))
    done = erasing.erase(app, chosen, dry_run=body.dry_run, by=_actor(body))
    return shapes.extended(shapes.Erased, done, dry_run=body.dry_run)


@_at("POST", "/jobs/{job}/pause")
def pause(app: App, job: requests.Text, body: requests.Change) -> shapes.Paused:
    """Stop a job's claims, fan-out and new runs."""
    controls.pause(app, job, by=_actor(body))
    return shapes.Paused(job)


@_at("POST", "/jobs/{job}/resume")
def resume(app: App, job: requests.Text, body: requests.Resume) -> shapes.Resumed:
    """Continue a paused job, and lift an outage hold."""
    gap = controls.resume(app, job, skip_missed=body.skip_missed, dry_run=body.dry_run, by=_actor(body))
    return shapes.resumed(job, gap, body.skip_missed, body.dry_run)


@_at("POST", "/jobs/{job}/approve")
def approve(app: App, job: requests.Text, body: requests.Approve) -> approving.Preview | approving.Approved:
    """Let work go on that waits for approval, or for a worker that fits. A dry run shows what has run so far."""
    if body.dry_run:
        return approving.preview(app, job, body.period)
    return approving.approve(app, job, body.period, by=_actor(body))


@_at("POST", "/jobs/{job}/dismiss")
def dismiss(app: App, job: requests.Text, body: requests.Dismiss) -> shapes.Dismissed:
    """Accept a failed or stale run as it is."""
    return shapes.Dismissed(job, body.period, amendments.dismiss(app, job, body.period, by=_actor(body)))


def _new_item(codec: PayloadCodec, given: requests.NewItem, place: str) -> intake.NewItem:
    if given.again and given.key is None:
        raise Refusal(409, "again needs a key", f"{place}key")
    try:
        # It is stored as it came, so that a repeated request is the same item whatever defaults its model has.
        payload = any_json().encode(JsonText(compact_json(given.payload)))
        codec.encode(JsonText(payload))
    except InvalidItem as error:
        raise Refusal(400, str(error), f"{place}payload") from None
    key, group = (None if each is None else str(each) for each in (given.key, given.group))
    return intake.NewItem(
        key or random_key(), payload, group, given.delay, given.again, actor(given.by, "api"), given.on_conflict
    )


def _chosen(job: str, body: requests.Filters, *, stale: bool = False) -> Selection:
    keys = None if body.keys is None else tuple(map(str, body.keys))
    group = None if body.group is None else str(body.group)
    return Selection(job, body.period, keys, body.error, item_id=body.id, stale=stale, group=group)


def _actor(body: requests.Change) -> Actor:
    return actor(body.by, "api")
