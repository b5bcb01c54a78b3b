"""Making runs by hand, and pausing jobs."""

import itertools
from dataclasses import dataclass, replace
from datetime import datetime

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, by_any_name, definition_of, lock_job, unless_folded
from cronfan.engine import defining, following, replacing, scheduling, tiling
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap, joined
from cronfan.model.planning import Owed
from cronfan.model.run_states import RunState
from cronfan.model.schedules import Period, load_zone
from cronfan.model.schedules.spans import span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT
from cronfan.model.text import utc_text
from cronfan.sources import key_text
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import holds
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.jobs.definitions import StoredJob
from cronfan.store.reports import audit
from cronfan.store.runs import approvals, coverage
from cronfan.store.runs import query as runs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Kind, Run

MAX_BACKFILL = 10_000


@dataclass(frozen=True)
class Started:
    id: int
    job: str
    period: str
    created: bool
    """False if the period already had its run."""


@dataclass(frozen=True)
class Backfill:
    created: list[str]
    existing: list[str]


@dataclass(frozen=True)
class _Choice:
    period: Period
    kind: Kind
    existing: Run | None = None
    doubt: str | None = None


@by_any_name
def run(
    catalog: Catalog,
    job: str,
    period: str | None = None,
    *,
    extra: bool = False,
    force: bool = False,
    by: Actor | None = None,
) -> Started:
    """Make the period's run unless it exists. With `extra`, make one more, keyed `period+1`, `period+2` and so on.

    A period that is not due yet needs `force`.
    """
    if is_hook(job):
        raise UsageError(f"{job!r} is a hook, which has no runs")

    def make(tx: Tx) -> Started:
        definition = lock_job(catalog, tx, job)
        choice = _choose_period(tx, job, definition, period, extra=extra)
        wanted, kind, existing = choice.period, choice.kind, choice.existing
        if extra and definition.each:
            raise UsageError(f"The job {job!r} gets its items from {definition.each!r}, so it can have no extra run")
        if extra:
            keys = (key_text(f"{wanted.key}+{number}", "period") for number in itertools.count(1))
            wanted, kind = replace(wanted, key=next(key for key in keys if not runs.find(tx, job, key))), Kind.LABEL
        elif existing:
            return Started(existing.id, job, existing.period.key, created=False)
        elif not force and (warning := _early_warning(tx, job, definition, wanted)):
            raise UsageError(f"{warning} To run it all the same, add --force, or `force` in Python and the API")
        if definition.each:
            run_id = _join_late(tx, job, definition.each, wanted)
        else:
            run_id = run_transitions.create(tx, job, wanted, kind)
        if choice.doubt:
            approvals.ask(tx, job, run_id, choice.doubt)
        if not definition.each:
            replacing.check_run(tx, jobs.locked(tx, job), wanted.key)
        audit.add(tx, by or actor(), "run", job, wanted.key, {"extra": extra, "force": force})
        return Started(run_id, job, wanted.key, created=True)

    return catalog.database.transact(make)


@by_any_name
def period_to_run(catalog: Catalog, job: str, period: str | None) -> tuple[str, bool]:
    """The key of the period that `run` would choose, and whether it has a run already."""
    with catalog.database.read() as tx:
        choice = _choose_period(tx, job, definition_of(catalog, tx, job), period)
    return (choice.existing or choice).period.key, choice.existing is not None


@by_any_name
def too_early(catalog: Catalog, job: str, period: str | None) -> str | None:
    """A warning, if running this period now would take the place of its scheduled run."""
    with catalog.database.read() as tx:
        definition = definition_of(catalog, tx, job)
        if period is None or definition.timetable is None:
            return None
        choice = _choose_period(tx, job, definition, period)
        return None if choice.existing else _early_warning(tx, job, definition, choice.period)


def _early_warning(tx: Tx, job: str, definition: Definition, period: Period) -> str | None:
    # Where several scheduled times cover the same period, it is due from the first.
    if definition.timetable is None or due_at(definition.timetable.find(period.key)) <= tx.now:
        return None
    return (
        f"{period.key} of {job} is not due until {period.scheduled_at:%Y-%m-%d %H:%M %Z}. A period runs only once, "
        "so if it runs now, the scheduled run will not come."
    )


def _join_late(tx: Tx, job: str, parent_job: str, period: Period) -> int:
    """Give a follower the run that it lacks because it was added after its parent's had ended."""
    parent = runs.find(tx, parent_job, period.key, lock=True)
    if parent is None or not parent.life.started or parent.life.pruned:
        raise UsageError(f"The run of {parent_job} for {period.key} has not started, or its items have been pruned")
    if not links.to_follower(tx, job):
        raise UsageError(f"No scheduler has seen that {job} follows {parent_job} yet; start one on this code first")
    following.start_fed_runs(tx, run := run_transitions.create_fed(tx, job, parent), wait=True)
    approvals.ask(tx, job, run.id, "It was run by hand.", approvals.Subject.ITEMS)
    approvals.answer(tx, run.id, approvals.Answer.GRANTED)
    return run.id


def _choose_period(tx: Tx, job: str, definition: Definition, key: str | None, *, extra: bool = False) -> _Choice:
    key = None if key is None else key_text(key, "period")
    if existing := runs.find(tx, job, key) if key else None:
        return _Choice(existing.period, existing.kind, existing)
    if (timetable := definition.timetable) is not None:
        period = timetable.find(key) if key else timetable.latest(tx.now)
        if period is None:
            raise UsageError(f"The job {job!r} has no due period yet; name one with --period")
        kind = Kind.of(timetable)
        if (existing := runs.find(tx, job, period.key)) or extra:
            return _Choice(existing.period if existing else period, kind, existing)
        if fitted := tiling.fit_by_hand(tx, job, period, _planned_next(tx, job, definition)):
            return _Choice(fitted.period, kind, doubt=fitted.doubt)
        span = span_of(period)
        most = max(coverage.overlapping(tx, job, span), key=lambda each: span.shared_with(each.span))
        return _Choice(period, kind, unless_folded(tx, job, period.key, most))
    if definition.parents:
        source = definition.parents[0]
        succeeded = runs.newest(tx, source, 1, states=[RunState.SUCCEEDED])
        parent = runs.find(tx, source, key) if key else next(iter(succeeded), None)
        if parent is None:
            lacks = f"run for {key!r}" if key else "successful run"
            raise UsageError(f"The job {job!r} takes its periods from {source!r}, which has no {lacks}")
        if (existing := runs.find(tx, job, parent.period.key)) or extra:
            return _Choice(parent.period, parent.kind, existing)
        folded = tiling.folded(tx, job, parent)
        return _Choice(
            parent.period, parent.kind, unless_folded(tx, job, parent.period.key, folded) if folded else None
        )
    period = Period(key or utc_text(tx.now), tx.now, tx.now, tx.now).in_zone(load_zone(definition.timezone))
    return _Choice(period, Kind.LABEL, runs.find(tx, job, period.key))


def _planned_next(tx: Tx, job: str, definition: Definition) -> Owed | None:
    cursor = defining.cursor_under(tx, jobs.get(tx, job), definition)
    return planning.next_owed(cursor, definition.timetable) if cursor else None


@by_any_name
def backfill(
    catalog: Catalog, job: str, start: datetime, end: datetime, *, dry_run: bool = False, by: Actor | None = None
) -> Backfill:
    """Make runs for the past scheduled times in [start, end), but for time that has one. The cursor stays put."""
    with catalog.database.read() as tx:
        definition, now = definition_of(catalog, tx, job), tx.now
    if (timetable := definition.timetable) is None:
        raise UsageError(f"The job {job!r} has no schedule, so there is nothing to backfill")
    if start.timestamp() >= end.timestamp():
        raise UsageError("The start of a backfill must be before its end")
    timetable = replace(timetable, start=None)
    due = itertools.takewhile(
        lambda each: due_at(each) < end and due_at(each) <= now, timetable.periods(start - INSTANT)
    )
    periods = list(itertools.islice(due, MAX_BACKFILL + 1))
    if len(periods) > MAX_BACKFILL:
        raise UsageError(f"That range has more than {MAX_BACKFILL:,} periods; backfill it in parts")
    result, entry_id = Backfill([], []), None
    # In batches, since the planner leaves the job alone while its lock is held.
    for first in range(0, len(periods), planning.BATCH):
        with catalog.database.read() if dry_run else catalog.database.write() as tx:
            if not dry_run:
                lock_job(catalog, tx, job)
            before, planned = len(result.created), _planned_next(tx, job, definition)
            for period in periods[first : first + planning.BATCH]:
                fitted = tiling.fit_by_hand(tx, job, period, planned)
                if fitted and not dry_run:
                    tiling.add_run(tx, job, timetable, fitted)
                    replacing.check_run(tx, jobs.locked(tx, job), period.key)
                (result.created if fitted else result.existing).append(period.key)
            if (created := len(result.created) - before) and not dry_run:
                bounds = {"from": utc_text(start), "to": utc_text(end)}
                entry_id = entry_id or audit.add(tx, by or actor(), "backfill", job, filters=bounds)
                audit.count(tx, entry_id, created)
    return result


@by_any_name
def pause(catalog: Catalog, job: str, *, by: Actor | None = None) -> None:
    """Stop claims, fan-out and new runs. Running items finish, and `enqueue` still stores."""

    def stop(tx: Tx) -> None:
        lock_job(catalog, tx, job)
        jobs.set_paused(tx, job, True)
        audit.add(tx, by or actor(), "pause", job)

    catalog.database.transact(stop)


@by_any_name
def resume(
    catalog: Catalog, job: str, *, skip_missed: bool = False, dry_run: bool = False, by: Actor | None = None
) -> Gap | None:
    """Also lifts an outage hold. Returns the owed periods, which follow `catch_up` or, if asked, become a skip."""
    if dry_run:
        with catalog.database.read() as tx:
            definition_of(catalog, tx, job)
            stored = jobs.get(tx, job)
            return _missed(tx, stored) if stored else None

    def go_on(tx: Tx) -> Gap | None:
        definition = lock_job(catalog, tx, job)
        holds.lift(tx, definition.scope(job))
        missed = _missed(tx, stored := jobs.locked(tx, job))
        if skip_missed:
            _skip_own_periods(tx, stored)
            scheduling.skip_due(tx, job, definition, "paused")
        jobs.set_paused(tx, job, False)
        audit.add(tx, by or actor(), "resume", job, filters={"skip_missed": skip_missed})
        return missed

    return catalog.database.transact(go_on)


def _missed(tx: Tx, job: StoredJob) -> Gap | None:
    """Its own periods, and those of its run-time schedules."""
    own = tiling.owed(tx, job.name, job.cursor, job.definition.timetable) if job.cursor else []
    return joined(own + scheduling.owed(tx, job.name))


def _skip_own_periods(tx: Tx, job: StoredJob) -> None:
    if job.cursor is not None:
        skipped, cursor = planning.pass_over(job.cursor, job.definition.timetable, tx.now, "paused")
        for gap, reason in skipped:
            following.skip(tx, job.name, gap, reason, wait=True)
        jobs.move_cursors(tx, [job.name], cursor, job.definition.timetable)
