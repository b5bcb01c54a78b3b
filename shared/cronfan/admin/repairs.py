"""Retrying and cancelling, and what all repairs share: each is stored first, so the leader can finish it."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, by_any_name, definition_of, lock_job
from cronfan.admin.reports import MAX_KEYS, Selection, item_filter
from cronfan.engine import cancelling, following, repairing
from cronfan.errors import UsageError
from cronfan.model import causes
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.store.db.transaction import Tx
from cronfan.store.items import gathers, misfits
from cronfan.store.items import query as items
from cronfan.store.items import running as running_items
from cronfan.store.items.query import Filter
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.reports import audit
from cronfan.store.runs import approvals, repairs
from cronfan.store.runs import query as runs
from cronfan.store.runs.query import Run
from cronfan.store.runs.repairs import Action, Request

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


@by_any_name
def retry(
    catalog: Catalog,
    selection: Selection,
    *,
    state: ItemState = ItemState.DEAD,
    refresh: bool = False,
    dry_run: bool = False,
    by: Actor | None = None,
) -> Repair:
    """Give dead or cancelled items a fresh set of attempts, and resume fan-outs that stopped in the same way.

    With `refresh`, their payloads are read again, as are those of the items that no worker fits.
    """
    if state not in (ItemState.DEAD, ItemState.CANCELLED):
        raise UsageError(f"Only dead and cancelled items can be retried, not {state} ones")
    states = (ItemState.DEAD,) if state == ItemState.DEAD else (ItemState.CANCELLED, ItemState.RUNNING)
    with catalog.database.survey() as tx:
        request = Request(Action.RETRY, match := item_filter(catalog, tx, selection), states)
        if refresh:
            check_refresh(catalog, tx, match)
            request = replace(request, states=(*states, ItemState.QUEUED), refresh=True)
        refuse_erased(tx, match, states[:1])
        named = repairing.runs_of(tx, match)
        barred = _barred_from_retry(tx, match, states[0], named)
        barred += children_given_up(tx, match, items.count_by_run(tx, match, states[:1], items.HAS_INPUT)).total()
        periods = [run.period.key for run in named if repairing.goes_on(tx, request, run)]
        pending, unmatched = _preview(tx, request, dry_run)
        if dry_run:
            unfit = items.count(tx, match, [ItemState.QUEUED], misfits.IS_MISFIT) if refresh else 0
            running = items.count(tx, match, states[1:], items.MARKED_FOR_CANCELLING)
            from_source = state == ItemState.DEAD and definition_of(catalog, tx, match.job).has_source
            ended = items.count(tx, match, states[:1], items.NOT_ERASED if from_source else items.HAS_INPUT)
            return Repair(ended + unfit + pending - barred, periods, running, unmatched)
    count, running = carry_out(catalog, request, by, {"state": state, "refresh": refresh})
    return Repair(count, periods, running, unmatched)


def _barred_from_retry(tx: Tx, match: Filter, state: ItemState, named: list[Run]) -> int:
    """How many of the items are beyond a retry, because of pruning. If that is all that was asked for, it raises."""
    bars = {run.id: (run, pruned) for run in named if (pruned := following.bars_retry(tx, run))}
    if match.run_id in bars:
        raise pruned_error(*bars[match.run_id])
    counts = items.count_by_run(tx, match, [state], items.HAS_INPUT) if bars else {}
    if (
        counts
        and counts.keys() <= bars.keys()
        and not any(run.life.source_failed for run in named if run.id not in bars)
    ):
        raise pruned_error(*bars[max(counts)])
    return sum(count for run_id, count in counts.items() if run_id in bars)


@by_any_name
def cancel(
    catalog: Catalog,
    selection: Selection,
    *,
    state: ItemState | None = None,
    running: bool = False,
    kill: bool = False,
    dry_run: bool = False,
    by: Actor | None = None,
) -> Repair:
    """Cancel queued and dead items, and whole runs unless single items are picked.

    Running items finish and never retry. With `running`, they are stopped instead. `kill` also ends their processes.
    """
    running = running or kill
    if state not in (None, ItemState.QUEUED, ItemState.DEAD):
        raise UsageError(f"Only queued and dead items can be cancelled, not {state} ones")
    if state and running:
        raise UsageError(f"Running items are not {state}: leave out the state, or do not ask to stop running items")
    states = (ItemState(state),) if state else _UNFINISHED
    with catalog.database.survey() as tx:
        match = item_filter(catalog, tx, selection)
        whole = not state and not match.picks_items
        request = Request(Action.CANCEL, match, states, stop_running=running)
        pending, unmatched = _preview(tx, request, dry_run)
        if dry_run:
            periods = [run.period.key for run in _cancellable(tx, match)] if whole else []
            under_way = items.count(tx, match, {ItemState.RUNNING}.intersection(states))
            count = items.count(tx, match, set(states) - {ItemState.RUNNING}) + pending
            return Repair(count, periods, under_way, unmatched)
    stopped: list[str] = []

    def stop_runs(tx: Tx) -> None:
        stopped[:] = _stop_runs(tx, match) if whole else []

    count, under_way = carry_out(catalog, request, by, {"state": state, "running": running, "kill": kill}, stop_runs)
    if kill:
        catalog.database.transact(lambda tx: _order_kills(tx, match))
    return Repair(count, stopped, under_way, unmatched)


@by_any_name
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
            repairing.step(tx, job)
        return unfinished

    repair_id = database.transact(store)
    while database.transact(step):
        pass
    with database.read() as tx:
        return audit.counts(tx, repair_id)


def finish_erasures(catalog: Catalog) -> None:
    """Also those that each hands on to other jobs."""

    def step(tx: Tx) -> bool:
        job = repairs.job_with(tx, Action.ERASE)
        if job is not None:
            repairing.step(tx, job)
        return job is not None

    while catalog.database.transact(step):
        pass


def refuse_erased(tx: Tx, match: Filter, states: Collection[ItemState]) -> None:
    """If they are all that was asked for. Among others, they are passed over."""
    if match.picks_items and items.count(tx, match, states) and not items.count(tx, match, states, items.NOT_ERASED):
        raise UsageError(f"These items of {match.job} have been erased, so they cannot run again")


def children_given_up(tx: Tx, match: Filter, counts: Counter[int]) -> Counter[int]:
    """Of these counts by run, the children that cannot run again. If they are all that was asked for, it raises."""
    given_up = gathers.given_up(tx, match.job, counts)
    if match.picks_items and given_up and given_up == counts.keys():
        raise UsageError(
            f"These items of {match.job} are children of an item that was cancelled or redone, so they cannot run "
            "again by themselves. Retry or redo their parent"
        )
    return Counter({run_id: counts[run_id] for run_id in given_up})


def check_refresh(catalog: Catalog, tx: Tx, match: Filter) -> None:
    definition = definition_of(catalog, tx, match.job)
    if not definition.has_source and not definition.each:
        raise UsageError(f"The job {match.job!r} has no source and no parent from which to read payloads again")


def pruned_error(run: Run, pruned: Run) -> UsageError:
    whose = "Its items" if pruned.id == run.id else f"The items of its follower {pruned.job}"
    return UsageError(
        f"The run of {run.job} for {run.period.key} cannot be repaired. {whose} have been pruned, "
        "so nothing says any more which keys were done. A longer `keep` would have allowed it"
    )


def _preview(tx: Tx, request: Request, dry_run: bool) -> tuple[int, list[str]]:
    """For a dry run, how many items are yet to be made that it would reach. And the keys that match nothing."""
    if not dry_run and request.match.keys is None:
        return 0, []
    pending = cancelling.mark_pending(tx, request, dry_run=True)
    unmatched = items.unmatched_keys(tx, request.match, request.states)
    return pending.items, [key for key in unmatched if key not in pending.keys]


def _same_unfinished(tx: Tx, request: Request) -> int | None:
    """A command that is repeated after it was killed goes on with its first request, and so redoes nothing twice."""
    stored = repairs.of_job(tx, request.match.job)
    same = (each.id for each in stored if each.request == request)
    return next(same, None) if request.action is Action.REDO else None


def _store(tx: Tx, request: Request, who: Actor, options: dict[str, Any], deferred: bool) -> int:
    match = request.match
    period = runs.get(tx, match.run_id).period.key if match.run_id else match.children_in
    filters: dict[str, Any] = {
        "keys": match.keys,
        "error": match.error or match.exact_error,
        "id": match.item_id,
        "stale": match.stale,
    }
    if named := items.load(tx, match.ids or ([] if match.item_id is None else [match.item_id])):
        # An id says nothing to a reader, and nothing at all once its item is pruned.
        filters |= {"ids": match.ids, "keys": match.keys or tuple(dict.fromkeys(item.key for item in named))}
        period = period or (named[0].period if len({item.period for item in named}) == 1 else None)
    if match.cause and (found := items.positions(tx, match, request.states, 1)):
        filters["like"] = causes.pattern(items.load(tx, [found[0][1]])[0].last_error or "")
    entry_id = audit.add(tx, who, request.action, match.job, period, filters | {"group": match.group} | options)
    repairs.add(tx, entry_id, request, deferred=deferred)
    if pending := cancelling.mark_pending(tx, request).items:
        audit.count(tx, entry_id, pending, 0)
    return entry_id


def _order_kills(tx: Tx, match: Filter) -> None:
    running_items.order_kills(tx, [item_id for _, item_id in items.positions(tx, match, [ItemState.RUNNING], MAX_KEYS)])


def _cancellable(tx: Tx, match: Filter) -> list[Run]:
    return [run for run in repairing.runs_of(tx, match) if run.life.can_be_cancelled]


def _stop_runs(tx: Tx, match: Filter) -> list[str]:
    """From this commit on, none of the runs' items can be claimed."""
    for asked in approvals.waiting(tx, match.job)[match.job]:
        if match.run_id in (None, asked.run_id):
            approvals.answer(tx, asked.run_id, approvals.Answer.DECLINED)
    _withdraw_earlier_repairs(tx, match)
    locked = runs.by_id(tx, [run.id for run in _cancellable(tx, match)], lock=True)
    stopped = [run for run in locked.values() if run.life.can_be_cancelled]
    for run in stopped:
        following.cancel(tx, run)
    if match.run_id is None and (job := jobs.get(tx, match.job)) and job.orphaned:
        # This is how a job that has left the code for good stops following its parents.
        links.detach(tx, match.job)
        jobs.stop_expecting(tx, match.job)
    return [run.period.key for run in stopped]


def _withdraw_earlier_repairs(tx: Tx, match: Filter) -> None:
    """An unfinished retry, redo or rescan would otherwise bring the cancelled runs back to life."""
    for seen in repairs.of_job(tx, match.job):
        if seen.request.action in (Action.CANCEL, Action.ERASE) or (earlier := repairs.lock(tx, seen.id)) is None:
            continue
        if match.run_id in (None, earlier.request.match.run_id):
            repairs.remove(tx, earlier.id)
        elif match.run_id and earlier.request.match.run_id is None:
            spared = (*earlier.progress.spared_runs, match.run_id)
            repairs.save(tx, earlier.id, replace(earlier.progress, spared_runs=spared))
