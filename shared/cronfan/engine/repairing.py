"""Carrying out a stored repair, one transaction at a time. A command and the leader can both do it, also in turns."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from cronfan.engine import awaiting, deaths, erasing, following, gathering, refreshing
from cronfan.model.item_states import PARKED, ItemState
from cronfan.model.run_states import RunState, Stage
from cronfan.store.db.transaction import Tx
from cronfan.store.items import gathers, misfits, outbox, refreshes, stale_inputs
from cronfan.store.items import query as items
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.query import Filter
from cronfan.store.items.transitions import Locked
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.reports import audit
from cronfan.store.runs import query as runs
from cronfan.store.runs import repairs
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Run
from cronfan.store.runs.repairs import Action, Progress, Request, Stored

BATCH = 1000


class _Changed(NamedTuple):
    items: Sequence[Locked]
    running: Sequence[Locked]


def step(tx: Tx, job: str, *, wait: bool = True) -> bool:
    """Take the job's first repair one step further. Returns whether there was one that nobody else held."""
    repair_id = repairs.first_due(tx, job)
    if repair_id is None or (repair := repairs.lock(tx, repair_id, wait=wait)) is None:
        return False
    progress: Progress | None
    if not repair.progress.begun:
        _begin(tx, repair.request, repair.progress.spared_runs)
        if repair.request.action is Action.ERASE:
            audit.count(tx, repair.id, erasing.erase_pending(tx, repair.request.match))
        progress = replace(
            repair.progress, begun=True, asked_at=tx.now if repair.deferred else repair.progress.asked_at
        )
    elif repair.request.states and repair.progress.part < len(repair.request.match.parts()):
        progress = _change_items(tx, repair)
    else:
        progress = _sweep_outbox(tx, job, repair.progress)
    if progress is None:
        _end(tx, repair.request)
        if repair.request.action is Action.ERASE:
            erasing.hand_on_to_followers(tx, repair)
        repairs.remove(tx, repair.id)
    else:
        repairs.save(tx, repair.id, progress)
    return True


def runs_of(tx: Tx, match: Filter) -> list[Run]:
    """The run that the filter names, or else all of the job's that have not succeeded."""
    if match.run_id is not None:
        return list(runs.by_id(tx, [match.run_id]).values())
    return runs.in_states(tx, match.job, set(RunState) - {RunState.SUCCEEDED})


def resumes(request: Request, run: Run) -> bool:
    """Whether this retry also continues the run from where it was cancelled, or where its source failed."""
    match = request.match
    if run.life.pruned or replace(match, error=None).picks_items:
        return False
    if ItemState.CANCELLED in request.states:
        return run.life.cancelling and match.error is None
    return run.life.source_failed and (match.error or "").lower() in (run.error or "").lower()


def goes_on(tx: Tx, request: Request, run: Run) -> bool:
    """Besides those that it resumes, a retry reopens a run that failed with a parent which no longer feeds its job."""
    if resumes(request, run):
        return True
    if request.match.picks_items or ItemState.DEAD not in request.states or not run.parent_run_id:
        return False
    if run.state is not RunState.FAILED or not run.error or run.life.pruned:
        return False
    link, parent = links.feeding(tx, run.job), runs.by_id(tx, [run.parent_run_id]).get(run.parent_run_id)
    return parent is not None and (link is None or link.parent != parent.job)


def _begin(tx: Tx, request: Request, spared: Collection[int]) -> None:
    """Change the runs. While the repair is stored they cannot finish, so their items will be changed in time."""
    match = request.match
    if request.action is Action.RETRY:
        wanted = [run.id for run in runs_of(tx, match) if goes_on(tx, request, run) and run.id not in spared]
        for run in runs.by_id(tx, wanted, lock=True).values():
            if resumes(request, run):
                following.resume(tx, run)
            elif goes_on(tx, request, run):
                following.rescan(tx, run)
    elif request.action is Action.RESCAN and match.run_id:
        run = runs.get(tx, match.run_id, lock=True)
        if not following.first_pruned(tx, run):
            run = following.rescan(tx, run)
            if not any(parent.life.is_open for parent in following.parents(tx, run)):
                run_transitions.mark_fresh(tx, run)


def _end(tx: Tx, request: Request) -> None:
    """A stale run is fresh only now, since a redo can be withdrawn half-way, and passes over running items."""
    match = request.match
    if request.action is Action.REDO and not match.picks_items:
        stale = [run_id for run_id in runs.stale_ids(tx, match.job) if match.run_id in (None, run_id)]
        for run in runs.by_id(tx, stale, lock=True).values():
            # A refresh starts its items soon, unless the run is cancelled and so reads no source.
            began = None if run.refreshing and not run.life.cancelling else items.earliest_start(tx, run.job, run.id)
            if following.parents_ended_by(tx, run, began or tx.now):
                run_transitions.mark_fresh(tx, run)


def _change_items(tx: Tx, repair: Stored) -> Progress:
    """Goes through the list once, newest first, so an item that comes back to the same state is not changed twice."""
    request, progress = repair.request, repair.progress
    batch = items.positions(tx, request.match.parts()[progress.part], request.states, BATCH, progress.before)
    # The finisher and the pruner take the same lock, so they see a run before or after its items change.
    locked_runs = runs.by_id(tx, {run_id for run_id, _ in batch}, lock=True)
    spared = {*progress.spared_runs, *(run.id for run in locked_runs.values() if _out_of_reach(tx, request, run))}
    if request.action in (Action.RETRY, Action.REDO):
        spared |= gathers.given_up(tx, request.match.job, {run_id for run_id, _ in batch})
    locked = item_transitions.lock(tx, [item_id for run_id, item_id in batch if run_id not in spared])
    locked = [item for item in locked if item.state in request.states and not item.erased]
    unfed = _no_longer_fed(tx, request, locked)
    if ends := request.action in (Action.CANCEL, Action.ERASE):
        unfinished = [item for item in locked if item.state not in (ItemState.DONE, ItemState.CANCELLED)]
        changed = _cancel(
            tx, request.match.job, unfinished, stop=request.stop_running or request.action is Action.ERASE
        )
        progress = _note_outbox_rows(
            progress, [item.due_at for item in locked if item.state == ItemState.QUEUED and item.due_at != PARKED]
        )
    elif request.refresh:
        changed = _refresh(tx, request, locked, locked_runs, progress.asked_at)
    elif request.action is Action.RETRY:
        changed = _retry(tx, request.match.job, locked)
        if unfed:
            refreshed = _refresh(tx, request, unfed, locked_runs, progress.asked_at)
            changed = changed._replace(items=[*changed.items, *refreshed.items])
    else:
        changed = _redo(tx, request, locked, progress.asked_at)
    for run_id in sorted({item.run_id for item in (*changed.items, *changed.running)} & locked_runs.keys()):
        (following.reopen if ends else following.revive)(tx, locked_runs[run_id])
        if (request.refresh or unfed) and refreshes.in_run(tx, run_id, 1):
            following.refresh(tx, runs.get(tx, run_id))
        if request.followers:
            _defer_named_followers(tx, repair, locked_runs[run_id])
    if request.action is Action.ERASE:
        erasing.erase(tx, repair, locked)
        changed = _Changed(locked, [])
    if request.action in (Action.RETRY, Action.REDO):
        gathering.outdate_parents(tx, request.match.job, {item.run_id for item in changed.items})
    audit.count(tx, repair.id, len(changed.items), len(changed.running))
    if len(batch) == BATCH:
        return replace(progress, before=batch[-1])
    return replace(progress, part=progress.part + 1, before=None)


def _no_longer_fed(tx: Tx, request: Request, locked: Sequence[Locked]) -> list[Locked]:
    """Items that died for want of a payload from a parent which their job has since exchanged for a source."""
    job, found = request.match.job, [item for item in locked if item.no_input and item.state == ItemState.DEAD]
    if request.action is not Action.RETRY or not found or links.feeding(tx, job):
        return []
    return found if jobs.definition_or_default(tx, job).has_source else []


def _out_of_reach(tx: Tx, request: Request, run: Run) -> bool:
    if request.action is Action.REDO:
        return following.first_pruned(tx, run) is not None
    return request.action is Action.RETRY and following.bars_retry(tx, run) is not None


def _cancel(tx: Tx, job: str, locked: Sequence[Locked], *, stop: bool) -> _Changed:
    changed = _Changed(*_split_off_running(locked))
    item_transitions.cancel(tx, _ids(changed.items))
    refreshes.discard(tx, _ids(changed.items))
    if queued := [item.id for item in changed.items if item.state == ItemState.QUEUED]:
        deaths.report_failures(tx, jobs.definition_or_default(tx, job).failure_hook, queued)
    item_transitions.cancel_when_ended(tx, _ids(changed.running), stop=stop)
    if stop:
        gathers.note_change(tx, _ids(locked), stopping=True)
    return changed


def _retry(tx: Tx, job: str, locked: Sequence[Locked]) -> _Changed:
    ended, running = _split_off_running(locked)
    changed = _Changed([item for item in ended if not item.no_input], [item for item in running if item.cancelling])
    item_transitions.revive(tx, job, _ids(changed.items))
    item_transitions.take_back_cancel(tx, [*_ids(changed.running), *(item.id for item in ended if item.no_input)])
    return changed


def _refresh(
    tx: Tx, request: Request, locked: Sequence[Locked], locked_runs: Mapping[int, Run], asked_at: datetime
) -> _Changed:
    """A retry or redo with payloads that are read again. Of queued items, it takes those that no worker fits."""
    job, parked = request.match.job, set(misfits.among(tx, _ids(locked)))
    locked = [item for item in locked if item.state != ItemState.QUEUED or item.id in parked]
    link, is_redo = links.feeding(tx, job), request.action is Action.REDO
    if link and is_redo:
        # A follower's items always have their parents' latest word, as their payloads or as new inputs.
        return _redo(tx, request, locked, asked_at)
    ended, running = _split_off_running(locked)
    if is_redo:
        ended = [item for item in ended if item.finished_at and item.finished_at <= asked_at]
    by_run = {run_id: [item for item in ended if item.run_id == run_id] for run_id in {item.run_id for item in ended}}
    changed, retried = [], [] if is_redo else list(running)
    for run_id, its in sorted(by_run.items()):
        run = locked_runs.get(run_id)
        if link:
            refreshing.from_parents(tx, link, run, [item for item in its if not item.no_input])
            changed += [item for item in its if item.id in parked]
            retried += item_transitions.lock(tx, [item.id for item in its if item.id not in parked])
        elif run and (run.parent_run_id is None or run.life.stage is not Stage.SCANNING):
            # If the job has lost `each`, a run that is still being fed goes over to the source by itself.
            refreshes.add(tx, its, request.followers if is_redo else None)
            changed += its
        elif not is_redo:
            retried += [item for item in its if item.id not in parked]
    plain = _retry(tx, job, retried)
    return _Changed([*changed, *plain.items], plain.running)


def _redo(tx: Tx, request: Request, locked: Sequence[Locked], asked_at: datetime) -> _Changed:
    job, (ended, running) = request.match.job, _split_off_running(locked)
    inputs = stale_inputs.of_items(tx, _ids(locked))
    if request.match.stale:
        ended = [item for item in ended if item.id in inputs]
    else:
        ended = [item for item in ended if item.finished_at and item.finished_at <= asked_at]
    redone = set(stale_inputs.redo(tx, job, _ids(ended), request.followers))
    running = [item for item in running if item.id in inputs and inputs[item.id].payload is not None]
    for item in running:
        stale_inputs.put(
            tx, job, item.run_id, {item.id: replace(inputs[item.id], followers=frozenset(request.followers))}
        )
    return _Changed([item for item in ended if item.id in redone], running)


def _defer_named_followers(tx: Tx, repair: Stored, run: Run) -> None:
    """Have the named jobs that follow with `after` redone, once this run and those that it feeds have succeeded."""
    for follower in (*following.followers(tx, run, lock=False), *awaiting.longer_runs(tx, run)):
        if follower.parent_run_id is not None:
            _defer_named_followers(tx, repair, follower)
        elif follower.job in repair.request.followers and follower.life.started:
            refresh = repair.request.refresh is not False and jobs.definition_or_default(tx, follower.job).has_source
            match = Filter(follower.job, follower.id)
            request = Request(Action.REDO, match, (ItemState.DONE,), False, repair.request.followers, refresh or None)
            if not any(each.deferred and each.request == request for each in repairs.of_job(tx, follower.job)):
                filters = {"named_by": repair.request.match.job}
                who = audit.actor_of(tx, repair.id)
                entry = audit.add(tx, who, Action.REDO, follower.job, follower.period.key, filters)
                repairs.add(tx, entry, request, deferred=True)


def _note_outbox_rows(progress: Progress, due_times: Sequence[datetime]) -> Progress:
    times = [*due_times, *(progress.due_between or ())]
    return replace(progress, due_between=(min(times), max(times))) if times else progress


def _sweep_outbox(tx: Tx, job: str, progress: Progress) -> Progress | None:
    """A limited job takes its outbox rows one by one, so those of cancelled items would hold up new work."""
    if progress.due_between is None:
        return None
    start, end = progress.due_between
    reached = outbox.discard_stale(tx, job, (start, progress.swept_to_id), end, 5 * BATCH)
    return reached and replace(progress, due_between=(reached[0], end), swept_to_id=reached[1])


def _split_off_running(locked: Sequence[Locked]) -> tuple[list[Locked], list[Locked]]:
    running = [item for item in locked if item.state == ItemState.RUNNING]
    return [item for item in locked if item.state != ItemState.RUNNING], running


def _ids(locked: Sequence[Locked]) -> list[int]:
    return [item.id for item in locked]
