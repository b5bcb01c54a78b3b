"""Runs and items as operators see them."""

from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime, timedelta
from typing import Any

from cronfan.admin.actors import Actor
from cronfan.admin.catalog import Catalog, all_definitions, by_any_name, definition_of, find_run, run_of
from cronfan.errors import NotFound, UsageError
from cronfan.model.caps import Cap
from cronfan.model.definition import Definition
from cronfan.model.item_states import ItemState
from cronfan.model.json_text import read_json
from cronfan.model.privacy.fields import masked
from cronfan.model.run_states import Counts, RunState
from cronfan.model.schedules import Period
from cronfan.model.text import MAX_ERROR_CHARS, storable, utc_text
from cronfan.sources import key_text
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import pending
from cronfan.store.items import inserts, stale_inputs
from cronfan.store.items import query as item_store
from cronfan.store.items.query import Attempt, ErrorGroup, Filter, Position, StoredItem
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import revisions
from cronfan.store.jobs import schedules as schedule_store
from cronfan.store.reports import audit as audit_store
from cronfan.store.runs import query as run_store
from cronfan.store.runs import skips
from cronfan.store.runs.query import Run
from cronfan.store.runs.skips import Skip

MAX_KEYS = 100_000


@dataclass(frozen=True)
class Selection:
    """Some of a job's items."""

    job: str
    period: str | None = None
    key: str | tuple[str, ...] | None = None
    """One key, or any of several."""
    error: str | None = None
    """Text that the last error contains, in any case."""
    exact_error: str | None = None
    item_id: int | None = None
    stale: bool = False
    group: str | None = None
    like: int | None = None
    """The id of an item. Only those count whose last error has the same cause."""
    ids: tuple[int, ...] | None = None


@dataclass(frozen=True)
class RunReport:
    job: str
    period: str
    state: RunState
    blocked_by: str | None
    started_at: datetime | None
    finished_at: datetime | None
    error: str | None
    counts: Counts
    scheduled_at: datetime
    period_start: datetime
    period_end: datetime
    pruned: bool
    stale: bool = False
    dismissed: bool = False
    traceback: str | None = None
    """Of the source's last failure."""
    pruned_at: datetime | None = None
    working_seconds: float | None = None
    """From its start to its end, without the waits for a repair or an approval."""
    tolerated: bool = False
    """It failed, but with so few dead items that its followers go on."""


@dataclass(frozen=True)
class Schedule:
    """One that `job.set_schedule` has set."""

    name: str
    schedule: str | timedelta
    timezone: str
    payload: Any
    catch_up: str
    next_at: datetime | None


@by_any_name
def runs(
    catalog: Catalog, job: str, *, limit: int = 20, before: str | None = None, cap: Cap | None = None
) -> list[RunReport]:
    """Newest first. `before` is the period at which the previous page ended."""
    with catalog.database.survey() as tx:
        definition = definition_of(catalog, tx, job)
        last = run_of(tx, job, definition, before) if before else None
        return _run_reports(tx, job, run_store.newest(tx, job, limit, before=last), definition, cap)


@by_any_name
def run(catalog: Catalog, job: str, period: str, *, cap: Cap | None = None) -> RunReport:
    with catalog.database.survey() as tx:
        definition = definition_of(catalog, tx, job)
        return _run_reports(tx, job, [run_of(tx, job, definition, period)], definition, cap)[0]


def _run_reports(tx: Tx, job: str, found: list[Run], definition: Definition, cap: Cap | None) -> list[RunReport]:
    waiting = definition.overlap != "allow" and any(each.state is RunState.PENDING for each in found)
    blocker = run_store.blocker(tx, job) if waiting else None

    stale = {each.period for each in stale_inputs.stale(tx, job)}

    def count(run: Run) -> Counts:
        return run_store.count_items_up_to(tx, job, run.id, cap) if cap else run_store.count_items(tx, job, run.id)

    def report(run: Run, period: Period) -> RunReport:
        pending = run.state is RunState.PENDING
        return RunReport(
            job=job,
            period=period.key,
            state=run.state,
            blocked_by=blocker.period.key if blocker and pending and blocker.id != run.id else None,
            started_at=run.started_at,
            finished_at=run.finished_at,
            error=run.error,
            counts=run.counts or (Counts() if pending else count(run)),
            scheduled_at=period.scheduled_at,
            period_start=period.start,
            period_end=period.end,
            pruned=run.life.pruned,
            stale=run.period.key in stale,
            dismissed=run.dismissed_at is not None,
            traceback=run.traceback,
            pruned_at=run.pruned_at,
            working_seconds=_working_seconds(run),
            tolerated=run.life.usable and not run.life.succeeded,
        )

    return [report(each, each.period) for each in found]


def _working_seconds(run: Run) -> float | None:
    if run.started_at is None or run.finished_at is None:
        return None
    return max((run.finished_at - run.started_at).total_seconds() - run.idle_seconds, 0)


@by_any_name
def schedules(
    catalog: Catalog, job: str, *, limit: int | None = None, offset: int = 0, containing: str = "", reveal: bool = False
) -> list[Schedule]:
    with catalog.database.survey() as tx:
        found = schedule_store.of_job(tx, job, limit, offset, containing)
        if not found:
            definition_of(catalog, tx, job)
        private = frozenset[str]() if reveal else revisions.private_fields(tx)[job].payload

    def report(stored: schedule_store.Stored) -> Schedule:
        times = stored.timetable.schedule
        assert isinstance(times, str | int)
        schedule = times if isinstance(times, str) else timedelta(seconds=times)
        payload = masked(read_json(stored.payload), private)
        return Schedule(stored.name, schedule, stored.timetable.timezone, payload, stored.catch_up, stored.next_at)

    return list(map(report, found))


@by_any_name
def schedule_counts(catalog: Catalog) -> dict[str, int]:
    """For each job that has run-time schedules, how many."""
    with catalog.database.survey() as tx:
        return schedule_store.count_by_job(tx)


@by_any_name
def is_coming(catalog: Catalog, job: str, key: str) -> bool:
    """Whether `again` is yet to make the enqueued item with this key run once more."""
    with catalog.database.read() as tx:
        return pending.is_coming(tx, job, key)


@by_any_name
def skipped(catalog: Catalog, job: str, *, limit: int = 20) -> list[Skip]:
    with catalog.database.read() as tx:
        definition_of(catalog, tx, job)
        return skips.newest(tx, job, limit)


@by_any_name
def why_skipped(catalog: Catalog, job: str, period: str) -> str | None:
    """The reason of the skip that holds this period, if one does."""
    known = all_definitions(catalog)
    root = known.get(job, Definition())
    while root.parents:
        root = known.get(root.parents[0], Definition())
    if root.timetable is None:
        return None
    kind = run_store.Kind.UNIT if root.timetable.covers else run_store.Kind.TIME
    with catalog.database.read() as tx:
        return skips.reason_for(tx, job, root.timetable.find(period), kind)


@by_any_name
def items(
    catalog: Catalog,
    selection: Selection,
    *,
    state: ItemState | None = None,
    limit: int = 50,
    before: Position | None = None,
    reveal: bool = False,
) -> list[StoredItem]:
    """Newest first. `before` is the position of the last item on the previous page."""
    with catalog.database.read() as tx:
        match = item_filter(catalog, tx, selection)
        # One walk of the index for each state costs the same however many items there are.
        states = [ItemState(state)] if state else list(ItemState)
        ids = [item_id for _, item_id in item_store.positions(tx, match, states, limit, before)]
        loaded = item_store.load(tx, ids, reveal=reveal)
    return [each for each in loaded if each.state in states]


@by_any_name
def record_reveal(catalog: Catalog, selection: Selection, state: ItemState | None, by: Actor) -> None:
    """Before anything is shown, so that a reader who stops early is on record too."""

    def record(tx: Tx) -> None:
        match = item_filter(catalog, tx, selection)
        filters = {"keys": match.keys, "group": match.group, "error": match.error, "id": match.item_id, "state": state}
        count = item_store.count(tx, match, [state] if state else list(ItemState))
        audit_store.add(tx, by, "reveal", match.job, selection.period, filters | {"stale": match.stale}, count)

    catalog.database.transact(record)


@by_any_name
def unmatched_keys(catalog: Catalog, selection: Selection, *, state: ItemState | None = None) -> list[str]:
    """The selection's keys for which `items` finds nothing."""
    with catalog.database.survey() as tx:
        return item_store.unmatched_keys(tx, item_filter(catalog, tx, selection), [state] if state else list(ItemState))


def stale_ids(catalog: Catalog, found: list[StoredItem]) -> set[int]:
    """Which of these items ran before their parent's was redone."""
    with catalog.database.read() as tx:
        pages = (found[start : start + 1000] for start in range(0, len(found), 1000))
        return {item_id for page in pages for item_id in stale_inputs.stale_ids(tx, [each.id for each in page])}


@by_any_name
def item(catalog: Catalog, item_id: int, *, reveal: bool = False) -> tuple[StoredItem, list[Attempt]] | None:
    """An item with its recorded attempts: those that failed, and all of a command's."""
    with catalog.database.read() as tx:
        return next(
            ((found, item_store.attempts_of(tx, item_id)) for found in item_store.load(tx, [item_id], reveal=reveal)),
            None,
        )


@by_any_name
def find_item(catalog: Catalog, job: str, key: object, period: str | None, item_id: int | None) -> StoredItem | None:
    """With its private values. By its id, or else by its key: in that period's run, or among the enqueued items."""
    with catalog.database.read() as tx:
        if item_id is not None:
            ids = [item_id]
        elif period is None:
            ids = list(inserts.find(tx, job, run_store.NO_RUN, [key_text(key)]).values())
        else:
            found = find_run(tx, job, definition_of(catalog, tx, job), period)
            ids = list(inserts.find(tx, job, found.id, [key_text(key)]).values()) if found else []
        ids = ids or _only_child(tx, job, key_text(key), period)
        return next((each for each in item_store.load(tx, ids, reveal=True) if each.job == job), None)


@by_any_name
def search(catalog: Catalog, key: str, *, limit: int = 50) -> list[StoredItem]:
    """The items with exactly this key, in every job and period, newest first."""
    with catalog.database.read() as tx:
        return item_store.load(tx, item_store.ids_with_key(tx, _job_names(catalog, tx), key_text(key), limit))


@by_any_name
def dead_groups(
    catalog: Catalog,
    job: str | None = None,
    *,
    text: str | None = None,
    limit: int = 50,
    offset: int = 0,
    cap: Cap | None = None,
) -> list[ErrorGroup]:
    with catalog.database.survey() as tx:
        if job is not None:
            definition_of(catalog, tx, job)
        names = _job_names(catalog, tx) if job is None else [job]
        return item_store.dead_groups(tx, names, text and storable(text, MAX_ERROR_CHARS), limit, offset, cap)


@by_any_name
def audit(
    catalog: Catalog, job: str | None = None, *, limit: int = 50, offset: int = 0, only: audit_store.Only | None = None
) -> list[audit_store.AuditEntry]:
    """Who did what, newest first."""
    with catalog.database.read() as tx:
        if job is not None:
            definition_of(catalog, tx, job)
        return audit_store.newest(tx, job, limit, offset, only)


def item_filter(catalog: Catalog, tx: Tx, selection: Selection) -> Filter:
    definition = definition_of(catalog, tx, selection.job)
    period, children_in = selection.period, None
    if period is not None and _names_children(tx, selection.job, period):
        period, children_in = None, period
    match = Filter(
        selection.job,
        None if period is None else run_of(tx, selection.job, definition, period).id,
        None if selection.key is None else _keys(selection.key),
        None if selection.error is None else storable(selection.error, MAX_ERROR_CHARS),
        None if selection.exact_error is None else storable(selection.exact_error, MAX_ERROR_CHARS),
        selection.item_id,
        selection.stale,
        None if selection.group is None else key_text(selection.group, "group"),
        ids=selection.ids,
        children_in=children_in,
    )
    if selection.like is None:
        return match
    if (narrowed := item_store.like(tx, match, selection.like)) is None:
        raise NotFound("The item that stood for this error group has no error any more. Choose the group again")
    return narrowed


def _names_children(tx: Tx, job: str, period: str) -> bool:
    """Whether the job has no run for this period, but children whose parents have it."""
    if run_store.find(tx, job, key := key_text(period, "period")):
        return False
    return bool(item_store.positions(tx, Filter(job, children_in=key), list(ItemState), 1))


def _only_child(tx: Tx, job: str, key: str, period: str | None) -> list[int]:
    ids = [item_id for item_id, its_period in item_store.children_with_key(tx, job, key) if its_period == period]
    if len(ids) > 1:
        raise UsageError(f"{len(ids):,} parents have a child {key!r} in {job}. Name one by its id, such as {ids[0]}")
    return ids


def _keys(given: str | tuple[str, ...]) -> tuple[str, ...]:
    keys = given if isinstance(given, tuple) else (given,)
    if not 0 < len(keys) <= MAX_KEYS:
        raise UsageError(f"Name 1 to {MAX_KEYS:,} keys, not {len(keys):,}")
    return tuple(sorted(set(map(key_text, keys))))


def plain(value: Any) -> Any:
    """A report as values that JSON can hold, with its times in UTC."""
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, timedelta):
        return value.total_seconds()
    return utc_text(value) if isinstance(value, datetime) else value


def _job_names(catalog: Catalog, tx: Tx) -> set[str]:
    return {*catalog.definitions(), *(job.name for job in jobs.everything(tx))}
