"""Changing runs. Each function takes a run that the caller has locked, and returns it as it is afterwards."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam

from cronfan.model.run_states import Counts, Lifecycle, Phase, RunState
from cronfan.model.schedules import Period, Timetable
from cronfan.runtime import tracing
from cronfan.store import runs, skips
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import Kind, Run
from cronfan.store.tables import runs as table

_INSERT, _UPDATE = table.insert(), table.update().where(table.c.id == bindparam("run_id"))
_NO_SCAN = {"scan_token": None, "scan_due_at": None, "scan_failures": 0, "scan_starts": 0}
_NO_ERROR = {"error": None, "traceback": None}
# New work takes back an earlier ending, and a dismissal of it.
_NOT_ENDED = {"finished_at": None, "dismissed_at": None}


def create(tx: Tx, job: str, period: Period, kind: Kind, trace: str | None = None) -> int:
    """Add a pending run. The caller holds the job's lock and has looked for it; the unique index is the last word."""
    with tracing.span(f"run {job}", trace, {"job": job, "period": period.key}):
        trace = tracing.current_trace() or trace
    values = {"job": job, "period": period.key, "kind": kind, "timezone": str(period.start.tzinfo), "trace": trace}
    times = {"period_start": period.start, "period_end": period.end, "scheduled_at": period.scheduled_at}
    values |= {"state": RunState.PENDING, "phase": Phase.OPEN}
    key: Any = tx.execute(_INSERT, {**values, **times, "created_at": tx.now}).inserted_primary_key
    skips.withdraw(tx, job, period, kind)
    return int(key[0])


def create_scheduled(tx: Tx, job: str, timetable: Timetable, period: Period) -> int:
    return create(tx, job, period, Kind.UNIT if timetable.covers else Kind.TIME)


def create_fed(tx: Tx, job: str, parent: Run) -> Run:
    """Add and start the run of a job that follows the parent's with `each`."""
    run = runs.get(tx, create(tx, job, parent.period, parent.kind, parent.trace))
    return _save(tx, run, run.life.start(scan=True), started_at=tx.now, parent_run_id=parent.id)


def start(tx: Tx, run: Run, *, scan: bool) -> Run:
    return _save(tx, run, run.life.start(scan=scan), started_at=tx.now, scan_moved_at=tx.now)


def begin_scan(tx: Tx, run: Run, token: int) -> Run:
    waited_its_turn = {} if run.scan_starts or run.scan_due_at else {"scan_moved_at": tx.now}
    return _save(tx, run, None, scan_token=token, scan_starts=run.scan_starts + 1, **waited_its_turn)


def advance_scan(tx: Tx, run: Run, cursor: str | None, *, added: bool) -> Run:
    """A scan that gets further is forgiven its earlier failures, so that scattered ones never add up."""
    # A rescan adds few items, so there a new cursor counts as well.
    further = added or (run.life.reopened and cursor != run.scan_cursor)
    forgiven = {"scan_failures": 0, "scan_starts": 0} if further else {}
    return _save(tx, run, None, scan_cursor=cursor, scan_moved_at=tx.now, **forgiven)


def suspend_scan(tx: Tx, run: Run, until: datetime | None = None, *, awaits_results: bool = False) -> Run:
    """The job was paused, or the source snoozed. Neither counts against the source's attempts."""
    snoozed_before = run.scan_due_at and run.scan_moved_at and run.scan_due_at >= run.scan_moved_at
    moved_at = until if until and (awaits_results or not snoozed_before) else run.scan_moved_at
    return _save(tx, run, scan_token=None, scan_starts=0, scan_due_at=until, scan_moved_at=moved_at)


def fail_scan(tx: Tx, run: Run, error: str, traceback: str | None, again_at: datetime) -> Run:
    failures = run.scan_failures + 1
    return _save(
        tx, run, scan_token=None, scan_failures=failures, scan_due_at=again_at, error=error, traceback=traceback
    )


def complete_scan(tx: Tx, run: Run) -> Run:
    return _save(tx, run, run.life.end_scan(complete=True), scan_token=None, **_NO_ERROR)


def abandon_scan(tx: Tx, run: Run, error: str) -> Run:
    """The run will fail, once the items that were stored have ended."""
    return _save(tx, run, run.life.end_scan(complete=False), scan_token=None, error=error)


def finish(tx: Tx, run: Run, counts: Counts, parent: Run | None) -> Run:
    life = run.life.finish(counts, parent.state if parent else None)
    if life.is_open:
        return run
    error = run.error
    if parent is not None:
        ending = "failed" if parent.state is RunState.FAILED else "was cancelled"
        error = None if parent.life.succeeded else f"The run of {parent.job}, which it follows, {ending}"
    return _save(tx, run, life, counts=counts, finished_at=tx.now, error=error)


def reopen(tx: Tx, run: Run) -> Run:
    return run if run.life.is_open else _save(tx, run, run.life.reopen())


def revive(tx: Tx, run: Run) -> Run:
    return _save(tx, run, run.life.revive(), **_NOT_ENDED)


def cancel(tx: Tx, run: Run) -> Run:
    return _save(tx, run, run.life.cancel(), scan_token=None, finished_at=tx.now)


def resume(tx: Tx, run: Run) -> Run:
    return _save(tx, run, run.life.resume(), scan_moved_at=tx.now, **_NO_SCAN, **_NO_ERROR, **_NOT_ENDED)


def rescan(tx: Tx, run: Run) -> Run:
    life = run.life.rescan()
    fresh = {} if life.cancelling else _NO_ERROR | _NOT_ENDED
    return _save(tx, run, life, scan_cursor=None, scan_moved_at=tx.now, **_NO_SCAN, **fresh)


def mark_stale(tx: Tx, run: Run) -> Run:
    return run if run.stale_since else _save(tx, run, stale_since=tx.now)


def mark_fresh(tx: Tx, run: Run) -> Run:
    return _save(tx, run, stale_since=None) if run.stale_since else run


def dismiss_failure(tx: Tx, run: Run) -> Run:
    return _save(tx, run, dismissed_at=tx.now)


def prune(tx: Tx, run: Run, *, items_left: bool) -> Run:
    return _save(tx, run, run.life.prune(items_left=items_left), pruned_at=run.pruned_at or tx.now)


def postpone_pruning(tx: Tx, run: Run, until: datetime) -> None:
    tx.execute(_UPDATE, {"run_id": run.id, "prune_at": until})


def _save(tx: Tx, run: Run, life: Lifecycle | None = None, **fields: Any) -> Run:
    life = life or run.life
    columns = {name: value for name, value in vars(life).items() if name != "started"}
    if life.is_open and not run.life.is_open:
        fields |= {"counts": None, "revision": run.revision + 1}
        columns["prune_at"] = None
    counts = {"counts": json.dumps(vars(fields["counts"]))} if fields.get("counts") else {}
    tx.execute(_UPDATE, {"run_id": run.id, **columns, **fields, **counts})
    return replace(run, life=life, **fields)
