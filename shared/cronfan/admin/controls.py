"""Making runs by hand, and pausing jobs."""

import itertools
from dataclasses import dataclass, replace
from datetime import datetime

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, definition_of, lock_job
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap, joined
from cronfan.model.run_states import RunState
from cronfan.model.schedules import Period, load_zone
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT
from cronfan.model.text import utc_text
from cronfan.sources import key_text
from cronfan.store import audit, holds, jobs, links, pipelines, run_transitions, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import Kind, Run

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


def run(
    catalog: Catalog, job: str, period: str | None = None, *, extra: bool = False, by: Actor | None = None
) -> Started:
    """Make the period's run unless it exists. With `extra`, make one more, keyed `period+1`, `period+2` and so on."""
    if is_hook(job):
        raise UsageError(f"{job!r} is a hook, which has no runs")

    def make(tx: Tx) -> Started:
        definition = lock_job(catalog, tx, job)
        wanted, kind, existing = _choose_period(tx, job, definition, period)
        if extra and definition.each:
            raise UsageError(f"The job {job!r} gets its items from {definition.each!r}, so it can have no extra run")
        if extra:
            keys = (key_text(f"{wanted.key}+{number}", "period") for number in itertools.count(1))
            wanted, kind = replace(wanted, key=next(key for key in keys if not runs.find(tx, job, key))), Kind.LABEL
        elif existing:
            return Started(existing.id, job, existing.period.key, created=False)
        if definition.each:
            run_id = _join_late(tx, job, definition.each, wanted)
        else:
            run_id = run_transitions.create(tx, job, wanted, kind)
        audit.add(tx, by or actor(), "run", job, wanted.key, {"extra": extra})
        return Started(run_id, job, wanted.key, created=True)

    return catalog.database.transact(make)


def period_to_run(catalog: Catalog, job: str, period: str | None) -> tuple[str, bool]:
    """The key of the period that `run` would choose, and whether it has a run already."""
    with catalog.database.read() as tx:
        wanted, _, existing = _choose_period(tx, job, definition_of(catalog, tx, job), period)
    return (existing.period.key, True) if existing else (wanted.key, False)


def too_early(catalog: Catalog, job: str, period: str | None) -> str | None:
    """A warning, if running this period now would take the place of its scheduled run."""
    with catalog.database.read() as tx:
        definition = definition_of(catalog, tx, job)
        if period is None or definition.timetable is None:
            return None
        wanted, _, existing = _choose_period(tx, job, definition, period)
        if existing or due_at(wanted) <= tx.now:
            return None
    return (
        f"{wanted.key} of {job} is not due until {wanted.scheduled_at:%Y-%m-%d %H:%M %Z}. A period runs only once, "
        "so if it runs now, the scheduled run will not come."
    )


def _join_late(tx: Tx, job: str, parent_job: str, period: Period) -> int:
    """Give a follower the run that it lacks because it was added after its parent's had started."""
    parent = runs.find(tx, parent_job, period.key, lock=True)
    if parent is None or not parent.life.started or parent.life.pruned:
        raise UsageError(f"The run of {parent_job} for {period.key} has not started, or its items have been pruned")
    if not links.to_follower(tx, job):
        raise UsageError(f"No scheduler has seen that {job} follows {parent_job} yet; start one on this code first")
    pipelines.start_fed_runs(tx, run := run_transitions.create_fed(tx, job, parent), wait=True)
    return run.id


def _choose_period(tx: Tx, job: str, definition: Definition, key: str | None) -> tuple[Period, Kind, Run | None]:
    key = None if key is None else key_text(key, "period")
    existing = runs.find(tx, job, key) if key else None
    if existing:
        return existing.period, existing.kind, existing
    if (timetable := definition.timetable) is not None:
        period = timetable.find(key) if key else timetable.latest(tx.now)
        if period is None:
            raise UsageError(f"The job {job!r} has no due period yet; name one with --period")
        return period, Kind.UNIT if timetable.covers else Kind.TIME, runs.find_scheduled(tx, job, timetable, period)
    if definition.parents:
        source = definition.parents[0]
        succeeded = runs.newest(tx, source, 1, states=[RunState.SUCCEEDED])
        parent = runs.find(tx, source, key) if key else next(iter(succeeded), None)
        if parent is None:
            lacks = f"run for {key!r}" if key else "successful run"
            raise UsageError(f"The job {job!r} takes its periods from {source!r}, which has no {lacks}")
        return parent.period, parent.kind, runs.find(tx, job, parent.period.key)
    period = Period(key or utc_text(tx.now), tx.now, tx.now, tx.now).in_zone(load_zone(definition.timezone))
    return period, Kind.LABEL, runs.find(tx, job, period.key)


def backfill(
    catalog: Catalog, job: str, start: datetime, end: datetime, *, dry_run: bool = False, by: Actor | None = None
) -> Backfill:
    """Make runs for the scheduled times in [start, end) that are past and have none. The cursor stays put."""
    with catalog.database.read() as tx:
        timetable, now = definition_of(catalog, tx, job).timetable, tx.now
    if timetable is None:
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
            before = len(result.created)
            for period in periods[first : first + planning.BATCH]:
                existing = runs.find_scheduled(tx, job, timetable, period)
                if not existing and not dry_run:
                    run_transitions.create_scheduled(tx, job, timetable, period)
                (result.existing if existing else result.created).append(period.key)
            if (created := len(result.created) - before) and not dry_run:
                bounds = {"from": utc_text(start), "to": utc_text(end)}
                entry_id = entry_id or audit.add(tx, by or actor(), "backfill", job, filters=bounds)
                audit.count(tx, entry_id, created)
    return result


def pause(catalog: Catalog, job: str, *, by: Actor | None = None) -> None:
    """Stop claims, fan-out and new runs. Running items finish, and `enqueue` still stores."""

    def stop(tx: Tx) -> None:
        lock_job(catalog, tx, job)
        jobs.set_paused(tx, job, True)
        audit.add(tx, by or actor(), "pause", job)

    catalog.database.transact(stop)


def resume(
    catalog: Catalog, job: str, *, skip_missed: bool = False, dry_run: bool = False, by: Actor | None = None
) -> Gap | None:
    """Also lifts an outage hold. Returns the owed periods, which follow `catch_up` or, if asked, become a skip."""
    if dry_run:
        with catalog.database.read() as tx:
            definition_of(catalog, tx, job)
            stored = jobs.get(tx, job)
            return (
                joined(runs.owed(tx, job, stored.cursor, stored.definition.timetable))
                if stored and stored.cursor
                else None
            )

    def go_on(tx: Tx) -> Gap | None:
        holds.lift(tx, lock_job(catalog, tx, job).scope(job))
        stored, missed = jobs.locked(tx, job), []
        if cursor := stored.cursor:
            timetable = stored.definition.timetable
            missed = runs.owed(tx, job, cursor, timetable)
            if skip_missed and (due := planning.owed_until(cursor, timetable, tx.now)):
                for gap in missed:
                    pipelines.skip(tx, job, gap, "paused", wait=True)
                jobs.move_cursor(tx, job, cursor.moved_to(due.last), timetable)
        jobs.set_paused(tx, job, False)
        audit.add(tx, by or actor(), "resume", job, filters={"skip_missed": skip_missed})
        return joined(missed)

    return catalog.database.transact(go_on)
