"""Making runs by hand, and pausing jobs. The command line and the dashboard both call these."""

import itertools
from dataclasses import dataclass, replace
from datetime import datetime

from cronfan.admin.catalog import Catalog, definition_of
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.item_states import RunState
from cronfan.model.schedules import Period, load_zone
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT
from cronfan.model.text import utc_text
from cronfan.sources import key_text
from cronfan.store import jobs, runs, skips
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


def run(catalog: Catalog, job: str, period: str | None = None, *, extra: bool = False) -> Started:
    """Make the period's run unless it exists. With `extra`, make one more, keyed `period+1`, `period+2` and so on."""
    if is_hook(job):
        raise UsageError(f"{job!r} is a hook, which has no runs")

    def make(tx: Tx) -> Started:
        definition = _locked_definition(catalog, tx, job)
        wanted, kind, existing = _choose_period(
            tx, job, definition, None if period is None else key_text(period, "period")
        )
        if extra:
            keys = (key_text(f"{wanted.key}+{number}", "period") for number in itertools.count(1))
            wanted, kind = replace(wanted, key=next(key for key in keys if not runs.find(tx, job, key))), Kind.LABEL
        elif existing:
            return Started(existing.id, job, existing.period.key, created=False)
        return Started(runs.create(tx, job, wanted, kind), job, wanted.key, created=True)

    return catalog.database.transact(make)


def _choose_period(tx: Tx, job: str, definition: Definition, key: str | None) -> tuple[Period, Kind, Run | None]:
    existing = runs.find(tx, job, key) if key else None
    if existing:
        return existing.period, existing.kind, existing
    if (timetable := definition.timetable) is not None:
        period = timetable.find(key) if key else timetable.latest(tx.now)
        if period is None:
            raise UsageError(f"The job {job!r} has no due period yet; name one with --period")
        return period, Kind.UNIT if timetable.covers else Kind.TIME, runs.find_scheduled(tx, job, timetable, period)
    if definition.after is not None:
        succeeded = runs.newest(tx, definition.after, 1, states=[RunState.SUCCEEDED])
        parent = runs.find(tx, definition.after, key) if key else next(iter(succeeded), None)
        if parent is None:
            lacks = f"run for {key!r}" if key else "successful run"
            raise UsageError(f"The job {job!r} takes its periods from {definition.after!r}, which has no {lacks}")
        return parent.period, parent.kind, runs.find(tx, job, parent.period.key)
    period = Period(key or utc_text(tx.now), tx.now, tx.now, tx.now).in_zone(load_zone(definition.timezone))
    return period, Kind.LABEL, runs.find(tx, job, period.key)


def backfill(catalog: Catalog, job: str, start: datetime, end: datetime, *, dry_run: bool = False) -> Backfill:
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
    result = Backfill([], [])
    # In batches, since the planner and limited claims wait for the job's lock.
    for first in range(0, len(periods), planning.BATCH):
        with catalog.database.read() if dry_run else catalog.database.write() as tx:
            if not dry_run:
                _locked_definition(catalog, tx, job)
            for period in periods[first : first + planning.BATCH]:
                existing = runs.find_scheduled(tx, job, timetable, period)
                if not existing and not dry_run:
                    runs.create_scheduled(tx, job, timetable, period)
                (result.existing if existing else result.created).append(period.key)
    return result


def pause(catalog: Catalog, job: str) -> None:
    """Stop claims, fan-out and new runs. Running items finish, and `enqueue` still stores."""
    with catalog.database.write() as tx:
        _locked_definition(catalog, tx, job)
        jobs.set_paused(tx, job, True)


def resume(catalog: Catalog, job: str, *, skip_missed: bool = False, dry_run: bool = False) -> planning.Gap | None:
    """Returns the owed periods. They follow `catch_up`, or with `skip_missed` become a recorded skip."""
    with catalog.database.read() if dry_run else catalog.database.write() as tx:
        definition_of(catalog, tx, job) if dry_run else _locked_definition(catalog, tx, job)
        stored = jobs.get(tx, job)
        gap = None
        if stored and (cursor := stored.cursor):
            timetable = stored.definition.timetable
            gap = planning.owed_until(cursor, timetable, tx.now)
            if gap and skip_missed and not dry_run:
                skips.record(tx, job, gap, "paused", follows=cursor.key)
                jobs.move_cursor(tx, job, cursor.moved_to(gap.last), timetable)
        if not dry_run:
            jobs.set_paused(tx, job, False)
        return gap


def _locked_definition(catalog: Catalog, tx: Tx, job: str) -> Definition:
    definition = definition_of(catalog, tx, job)
    jobs.introduce(tx, {job: definition})
    jobs.locked(tx, job)
    return definition
