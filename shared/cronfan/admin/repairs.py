"""Retrying and cancelling items. The command line and the dashboard both call these."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from cronfan.admin.catalog import Catalog
from cronfan.admin.reports import Selection, item_filter
from cronfan.errors import UsageError
from cronfan.model.item_states import ItemState, RunState
from cronfan.store import items, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.items import Filter, Position
from cronfan.store.runs import Phase, Run

_BATCH = 1000


@dataclass(frozen=True)
class Repair:
    items: int
    periods: list[str]
    """The runs whose fan-out was resumed, or that were cancelled as a whole."""


def retry(
    catalog: Catalog, selection: Selection, *, state: ItemState = ItemState.DEAD, dry_run: bool = False
) -> Repair:
    """Give dead or cancelled items a fresh set of attempts, and resume fan-outs that stopped in the same way."""
    if state not in (ItemState.DEAD, ItemState.CANCELLED):
        raise UsageError(f"Only dead and cancelled items can be retried, not {state} ones")
    state = ItemState(state)
    with catalog.database.read() as tx:
        match = item_filter(catalog, tx, selection)
        stopped = [run for run in _whole_runs(tx, match) if _resumable(run, state, match)]
        if dry_run:
            return Repair(items.count(tx, match, state), [run.period.key for run in stopped])

    def revive(batch: list[Position], tx: Tx) -> int:
        kept = {run.id: run for run in _lock_runs(tx, batch) if run.phase in (Phase.OPEN, Phase.CLOSED)}
        for run in kept.values():
            runs.reopen(tx, run)
            if run.state not in (RunState.PENDING, RunState.FANNING_OUT):
                runs.update(tx, run.id, state=RunState.RUNNING, finished_at=None)
        return items.revive(
            tx, match.job, [item_id for run_id, item_id in batch if not run_id or run_id in kept], state
        )

    def resume(run_id: int, tx: Tx) -> None:
        run = runs.get(tx, run_id, lock=True)
        if not _resumable(run, state, match):
            return
        following = RunState.RUNNING if run.fanned_out else RunState.FANNING_OUT if run.started_at else RunState.PENDING
        runs.reopen(tx, run)
        runs.update(tx, run.id, state=following, cancelling=False, error=None, finished_at=None)
        runs.update(tx, run.id, scan_failures=0, scan_starts=0, scan_due_at=None)
        if following is RunState.PENDING:
            runs.update(tx, run.id, reopened=False)

    revived = _in_batches(catalog, match, state, revive)
    # Last, or the run could be judged, and its followers started, before its items are back.
    for run in stopped:
        catalog.database.transact(partial(resume, run.id))
    return Repair(revived, [run.period.key for run in stopped])


def cancel(catalog: Catalog, selection: Selection, *, state: ItemState | None = None, dry_run: bool = False) -> Repair:
    """Cancel queued and dead items, and whole runs unless single items are picked. Running items never retry."""
    if state not in (None, ItemState.QUEUED, ItemState.DEAD):
        raise UsageError(f"Only queued and dead items can be cancelled, not {state} ones")
    # Items move between queued and running meanwhile, so both are gone through twice.
    passes = [ItemState(state)] if state else [ItemState.QUEUED, ItemState.RUNNING] * 2 + [ItemState.DEAD]
    with catalog.database.read() as tx:
        match = item_filter(catalog, tx, selection)
        whole = [] if state or match.picks_items else [run for run in _whole_runs(tx, match) if _cancellable(run)]
        if dry_run:
            count = sum(items.count(tx, match, each) for each in set(passes) - {ItemState.RUNNING})
            return Repair(count, [run.period.key for run in whole])

    def stop(run_id: int, tx: Tx) -> None:
        if _cancellable(run := runs.get(tx, run_id, lock=True)):
            runs.reopen(tx, run)
            runs.update(tx, run.id, state=RunState.CANCELLED, cancelling=True, scan_token=None, finished_at=tx.now)

    def cancel_batch(batch: list[Position], tx: Tx) -> int:
        for run in _lock_runs(tx, batch):
            runs.reopen(tx, run)
        return items.cancel(tx, [item_id for _, item_id in batch])

    for run in whole:
        catalog.database.transact(partial(stop, run.id))
    cancelled = sum(_in_batches(catalog, match, each, cancel_batch) for each in passes)
    return Repair(cancelled, [run.period.key for run in whole])


def _whole_runs(tx: Tx, match: Filter) -> list[Run]:
    if match.run_id is not None:
        return [runs.get(tx, match.run_id)]
    return runs.in_states(tx, match.job, set(RunState) - {RunState.SUCCEEDED})


def _resumable(run: Run, state: ItemState, match: Filter) -> bool:
    if run.phase not in (Phase.OPEN, Phase.CLOSED) or replace(match, error=None).picks_items:
        return False
    if state is ItemState.CANCELLED:
        return run.cancelling and match.error is None
    source_failed = not run.fanned_out and not run.cancelling and run.state in (RunState.RUNNING, RunState.FAILED)
    return source_failed and (match.error or "").lower() in (run.error or "").lower()


def _cancellable(run: Run) -> bool:
    return run.state not in (RunState.SUCCEEDED, RunState.CANCELLED)


def _lock_runs(tx: Tx, batch: list[Position]) -> Iterator[Run]:
    """The finisher takes the same lock, so it cannot judge a run whose items are being changed."""
    return (runs.get(tx, run_id, lock=True) for run_id in sorted({run_id for run_id, _ in batch if run_id}))


def _in_batches(catalog: Catalog, match: Filter, state: ItemState, change: Callable[[list[Position], Tx], int]) -> int:
    """One pass through the list, so an item that comes back to this state is not changed twice."""
    changed, before = 0, None
    while True:
        with catalog.database.read() as tx:
            batch = items.positions(tx, match, state, _BATCH, before)
        if not batch:
            return changed
        changed += catalog.database.transact(partial(change, batch))
        before = batch[-1]
