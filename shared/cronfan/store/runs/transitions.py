"""Changing runs. Each function takes a run that the caller has locked, and returns it as it is afterwards."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam

from cronfan.model.budgets import Budget
from cronfan.model.run_states import Counts, Gate, Lifecycle, Phase, RunState, Stage
from cronfan.model.schedules import Period
from cronfan.runtime import tracing
from cronfan.store.db.transaction import Tx
from cronfan.store.runs import approvals, skips
from cronfan.store.runs import query as runs
from cronfan.store.runs.changes import RunChanges
from cronfan.store.runs.query import Kind, Run
from cronfan.store.schema.tables import runs as table

_INSERT, _UPDATE = table.insert(), table.update().where(table.c.id == bindparam("run_id"))
_NO_SCAN: dict[str, Any] = {"scan_token": None, "scan_due_at": None, "scan_failures": 0, "scan_starts": 0}
_NO_ERROR: dict[str, Any] = {"error": None, "traceback": None}
# New work takes back an earlier ending, and a dismissal of it.
_NOT_ENDED = {"finished_at": None, "dismissed_at": None}


def create(tx: Tx, job: str, period: Period, kind: Kind, trace: str | None = None) -> int:
    """Add a pending run. The caller holds the job's lock and has looked for it; the unique index is the last word."""
    key: Any = tx.execute(_INSERT, _new_row(tx, job, period, kind, trace)).inserted_primary_key
    skips.withdraw(tx, job, period, kind)
    return int(key[0])


def create_all(tx: Tx, wanted: Sequence[tuple[str, Period, Kind]]) -> None:
    """`create`, for periods whose time no skip holds."""
    if wanted:
        tx.insert(table, [_new_row(tx, *each) for each in wanted])


def _new_row(tx: Tx, job: str, period: Period, kind: Kind, trace: str | None = None) -> dict[str, Any]:
    with tracing.span(f"run {job}", trace, {"job": job, "period": period.key}):
        trace = tracing.current_trace() or trace
    values = {"job": job, "period": period.key, "kind": kind, "timezone": str(period.start.tzinfo), "trace": trace}
    times = {"period_start": period.start, "period_end": period.end, "scheduled_at": period.scheduled_at}
    return {**values, **times, "state": RunState.PENDING, "phase": Phase.OPEN, "created_at": tx.now}


def create_fed(tx: Tx, job: str, parent: Run) -> Run:
    """Add and start the run of a job that follows the parent's with `each`."""
    run = runs.get(tx, create(tx, job, parent.period, parent.kind, parent.trace))
    return _save(tx, run, run.life.start(scan=True), started_at=tx.now, parent_run_id=parent.id)


def attach(tx: Tx, run: Run, parent: Run) -> Run:
    """The run gets its items from this parent from now on, wherever it got them before."""
    approvals.remove(tx, run.id, approvals.Subject.RUN, approvals.Subject.ITEMS, approvals.Subject.CANARY)
    fed: dict[str, Any] = {"parent_run_id": parent.id, "gate": None}
    if run.life.stage is Stage.PENDING:
        return _save(tx, run, run.life.start(scan=True), started_at=tx.now, **fed)
    return _save(tx, rescan(tx, run), started_at=run.started_at or tx.now, refreshing=None, **fed)


def detach(tx: Tx, run: Run) -> Run:
    """No parent feeds the run any more."""
    return _save(tx, run, parent_run_id=None, scan_cursor=None, scan_moved_at=tx.now)


def approve_start(tx: Tx, run: Run) -> Run:
    return _save(tx, run, gate=Gate.APPROVED)


def start(changes: RunChanges, run: Run, *, scan: bool, canary: bool = False) -> Run:
    gate, now = Gate.CANARY if canary else None, changes.tx.now
    return changes.add(run, run.life.start(scan=scan), started_at=now, scan_moved_at=now, gate=gate)


def fill_canary(tx: Tx, run: Run) -> Run:
    """The source has a key for which the canary has no room."""
    return _save(tx, run, gate=Gate.FULL)


def hold_scan(tx: Tx, run: Run) -> Run:
    """The scan has given the canary all that it needs."""
    return _save(tx, run, gate=Gate.FULL, scan_cursor=None, refreshing=None, **_NO_SCAN, **_NO_ERROR)


def pass_canary(tx: Tx, run: Run) -> Run:
    """The source is read from its start, since no cursor lies between the canary and the keys that were held back."""
    return _save(tx, run, gate=None, scan_cursor=None, scan_moved_at=tx.now, **_NO_SCAN)


def stop(tx: Tx, run: Run) -> Run:
    return _save(tx, run, stopped=True)


def lift_stop(tx: Tx, run: Run) -> Run:
    return _save(tx, run, stopped=False)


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
    return _save(tx, run, run.life.end_scan(complete=True), scan_token=None, refreshing=None, **_NO_ERROR)


def abandon_scan(tx: Tx, run: Run, error: str) -> Run:
    """The run will fail, once the items that were stored have ended."""
    return _save(tx, run, run.life.end_scan(complete=False), scan_token=None, error=error)


def finish(changes: RunChanges, run: Run, counts: Counts, parent: Run | None, tolerate: Budget | None = None) -> Run:
    life = run.life.finish(counts, parent.life if parent else None, tolerate)
    if life.is_open:
        return run
    error = run.error
    if parent is not None:
        ending = "failed" if parent.state is RunState.FAILED else "was cancelled"
        error = None if parent.life.succeeded else f"The run of {parent.job}, which it follows, {ending}"
    return changes.add(run, life, counts=counts, finished_at=changes.tx.now, error=error)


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
    refreshing = run.refreshing and "also"
    return _save(tx, run, life, scan_cursor=None, scan_moved_at=tx.now, refreshing=refreshing, **_NO_SCAN, **fresh)


def refresh(tx: Tx, run: Run) -> Run:
    """Read the source from its start, for fresh payloads. That adds no key, unless a scan for keys is unfinished."""
    only = run.life.fanned_out or run.refreshing == "only"
    return _save(tx, rescan(tx, run), refreshing="only" if only else "also")


def mark_stale(tx: Tx, run: Run) -> Run:
    return run if run.stale_since else _save(tx, run, stale_since=tx.now)


def mark_fresh(tx: Tx, run: Run) -> Run:
    return _save(tx, run, stale_since=None) if run.stale_since else run


def dismiss_failure(tx: Tx, run: Run) -> Run:
    return _save(tx, run, dismissed_at=tx.now)


def prune(tx: Tx, run: Run, *, items_left: bool) -> Run:
    approvals.remove(tx, run.id, *approvals.Subject)
    return _save(tx, run, run.life.prune(items_left=items_left), pruned_at=run.pruned_at or tx.now)


def prune_cancelled(tx: Tx, run: Run) -> Run:
    """Dead items of a pruned run were cancelled, and so they go too."""
    before, dead = run.counts or Counts(), runs.count_items(tx, run.job, run.id).dead
    counts = replace(before, dead=dead, cancelled=before.cancelled + before.dead - dead)
    return _save(tx, run, run.life.prune(items_left=True), counts=counts)


def postpone_pruning(tx: Tx, run: Run, until: datetime) -> None:
    tx.execute(_UPDATE, {"run_id": run.id, "prune_at": until})


def count_wait(tx: Tx, run: Run, subject: approvals.Subject) -> Run:
    """A run that has started has now got the approval for which it waited."""
    asked = {(each.run_id, each.subject): each.since for each in approvals.waiting(tx, run.job)[run.job]}
    waited = tx.now - asked.get((run.id, subject), tx.now)
    return _save(tx, run, idle_seconds=run.idle_seconds + max(waited.total_seconds(), 0))


def _save(tx: Tx, run: Run, life: Lifecycle | None = None, **fields: Any) -> Run:
    changes = RunChanges(tx)
    run = changes.add(run, life or run.life, **fields)
    changes.save()
    return run
