"""Retrying and cancelling, and what all repairs share: each is stored first, so the leader can finish it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from cronfan.admin import repair_steps
from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, lock_job
from cronfan.admin.reports import Selection, item_filter
from cronfan.errors import UsageError
from cronfan.model import causes
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.store import audit, items, jobs, links, pipelines, repairs, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.items import Filter
from cronfan.store.repairs import Action, Request
from cronfan.store.runs import Run

_UNFINISHED = (ItemState.QUEUED, ItemState.RUNNING, ItemState.DEAD)


@dataclass(frozen=True)
class Repair:
    """What a retry or a cancel did."""

    items: int
    periods: list[str]
    """The runs whose fan-out was resumed, or that were cancelled as a whole."""
    running: int = 0
    """The running items that a cancel keeps from retrying, or that a retry allows to again."""
    unmatched: list[str] = field(default_factory=list)
    """The keys that were named and matched no item."""


def retry(
    catalog: Catalog,
    selection: Selection,
    *,
    state: ItemState = ItemState.DEAD,
    dry_run: bool = False,
    by: Actor | None = None,
) -> Repair:
    """Give dead or cancelled items a fresh set of attempts, and resume fan-outs that stopped in the same way."""
    if state not in (ItemState.DEAD, ItemState.CANCELLED):
        raise UsageError(f"Only dead and cancelled items can be retried, not {state} ones")
    states = (ItemState.DEAD,) if state == ItemState.DEAD else (ItemState.CANCELLED, ItemState.RUNNING)
    with catalog.database.survey() as tx:
        request = Request(Action.RETRY, match := item_filter(catalog, tx, selection), states)
        named = repair_steps.runs_of(tx, match)
        if match.run_id and named[0].life.pruned:
            raise pruned_error(named[0], named[0])
        periods = [run.period.key for run in named if repair_steps.resumes(request, run)]
        unmatched = items.unmatched_keys(tx, match, states)
        if dry_run:
            running = items.count(tx, match, states[1:], items.MARKED_FOR_CANCELLING)
            return Repair(items.count(tx, match, states[:1], items.HAS_INPUT), periods, running, unmatched)
    count, running = carry_out(catalog, request, by, {"state": state})
    return Repair(count, periods, running, unmatched)


def cancel(
    catalog: Catalog,
    selection: Selection,
    *,
    state: ItemState | None = None,
    running: bool = False,
    dry_run: bool = False,
    by: Actor | None = None,
) -> Repair:
    """Cancel queued and dead items, and whole runs unless single items are picked.

    Running items finish and never retry. With `running`, they are stopped instead.
    """
    if state not in (None, ItemState.QUEUED, ItemState.DEAD):
        raise UsageError(f"Only queued and dead items can be cancelled, not {state} ones")
    if state and running:
        raise UsageError(f"Running items are not {state}: leave out the state, or do not ask to stop running items")
    states = (ItemState(state),) if state else _UNFINISHED
    with catalog.database.survey() as tx:
        match = item_filter(catalog, tx, selection)
        whole = not state and not match.picks_items
        unmatched = items.unmatched_keys(tx, match, states)
        if dry_run:
            periods = [run.period.key for run in _cancellable(tx, match)] if whole else []
            under_way = items.count(tx, match, {ItemState.RUNNING}.intersection(states))
            return Repair(items.count(tx, match, set(states) - {ItemState.RUNNING}), periods, under_way, unmatched)
    stopped: list[str] = []

    def stop_runs(tx: Tx) -> None:
        stopped[:] = _stop_runs(tx, match) if whole else []

    request = Request(Action.CANCEL, match, states, stop_running=running)
    count, under_way = carry_out(catalog, request, by, {"state": state, "running": running}, stop_runs)
    return Repair(count, stopped, under_way, unmatched)


def outcomes_without(catalog: Catalog, selection: Selection) -> dict[str, RunState]:
    """For each run that has no dead items but these: how it can end once they are cancelled. By period."""
    with catalog.database.survey() as tx:
        match, outcomes = item_filter(catalog, tx, selection), {}
        matched = items.count_by_run(tx, match, [ItemState.DEAD])
        for run in runs.by_id(tx, matched).values():
            counts = runs.count_items(tx, run.job, run.id)
            if counts.dead == matched[run.id] and not (run.life.cancelling or run.life.source_failed):
                nothing_else = run.life.fanned_out and counts.dead + counts.cancelled == counts.total
                outcomes[run.period.key] = RunState.CANCELLED if nothing_else else RunState.SUCCEEDED
        return outcomes


def carry_out(
    catalog: Catalog,
    request: Request,
    by: Actor | None,
    options: dict[str, Any],
    prepare: Callable[[Tx], bool | None] = lambda tx: None,
) -> tuple[int, int]:
    """Store the repair and see it through. Returns how many items it changed, and how many running ones it marked.

    `prepare` runs in the storing transaction, under the job's lock. If it returns true, the repair is deferred.
    """
    job, who, database = request.match.job, by or actor(), catalog.database

    def store(tx: Tx) -> int:
        lock_job(catalog, tx, job)
        deferred = bool(prepare(tx))
        return _same_unfinished(tx, request) or _store(tx, request, who, options, deferred)

    def step(tx: Tx) -> bool:
        if unfinished := repairs.is_due(tx, repair_id):
            repair_steps.step(tx, job)
        return unfinished

    repair_id = database.transact(store)
    while database.transact(step):
        pass
    with database.read() as tx:
        return audit.counts(tx, repair_id)


def pruned_error(run: Run, pruned: Run) -> UsageError:
    whose = "Its items" if pruned.id == run.id else f"The items of its follower {pruned.job}"
    return UsageError(
        f"The run of {run.job} for {run.period.key} cannot be repaired. {whose} have been pruned, "
        "so nothing says any more which keys were done. A longer `keep` would have allowed it"
    )


def _same_unfinished(tx: Tx, request: Request) -> int | None:
    """A command that is repeated after it was killed goes on with its first request, and so redoes nothing twice."""
    stored = repairs.of_job(tx, request.match.job)
    same = (each.id for each in stored if each.request == request)
    return next(same, None) if request.action is Action.REDO else None


def _store(tx: Tx, request: Request, who: Actor, options: dict[str, Any], deferred: bool) -> int:
    match = request.match
    period = runs.get(tx, match.run_id).period.key if match.run_id else None
    filters = {"keys": match.keys, "error": match.error or match.exact_error, "id": match.item_id, "stale": match.stale}
    if match.cause and (found := items.positions(tx, match, request.states, 1)):
        filters["like"] = causes.pattern(items.load(tx, [found[0][1]])[0].last_error or "")
    entry_id = audit.add(tx, who, request.action, match.job, period, filters | {"group": match.group} | options)
    repairs.add(tx, entry_id, request, deferred=deferred)
    return entry_id


def _cancellable(tx: Tx, match: Filter) -> list[Run]:
    return [run for run in repair_steps.runs_of(tx, match) if run.life.can_be_cancelled]


def _stop_runs(tx: Tx, match: Filter) -> list[str]:
    """From this commit on, none of the runs' items can be claimed."""
    _withdraw_earlier_repairs(tx, match)
    locked = runs.by_id(tx, [run.id for run in _cancellable(tx, match)], lock=True)
    stopped = [run for run in locked.values() if run.life.can_be_cancelled]
    for run in stopped:
        pipelines.cancel(tx, run)
    if match.run_id is None and (job := jobs.get(tx, match.job)) and job.orphaned:
        # This is how a job that has left the code for good stops following its parents.
        links.detach(tx, match.job)
    return [run.period.key for run in stopped]


def _withdraw_earlier_repairs(tx: Tx, match: Filter) -> None:
    """An unfinished retry, redo or rescan would otherwise bring the cancelled runs back to life."""
    for seen in repairs.of_job(tx, match.job):
        if seen.request.action is Action.CANCEL or (earlier := repairs.lock(tx, seen.id)) is None:
            continue
        if match.run_id in (None, earlier.request.match.run_id):
            repairs.remove(tx, earlier.id)
        elif match.run_id and earlier.request.match.run_id is None:
            spared = (*earlier.progress.spared_runs, match.run_id)
            repairs.save(tx, earlier.id, replace(earlier.progress, spared_runs=spared))
