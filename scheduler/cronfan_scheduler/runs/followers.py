"""The finisher's part for followers: giving them the items and runs that they have missed, as after a deploy."""

from collections import defaultdict
from typing import Any

from cronfan.engine import feeding, fitting, following
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import Stage
from cronfan.model.schedules.trigger import INSTANT
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.transaction import Tx
from cronfan.store.items import handovers, inserts, refreshes
from cronfan.store.items import query as items
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.query import Filter
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.reports.leader_work import Subject
from cronfan.store.runs import query as runs
from cronfan.store.runs import skips
from cronfan.store.runs import transitions as run_transitions
from cronfan.store.runs.query import Run
from cronfan_scheduler.runs.steps import work_on

PARENTS_PER_STEP = 5000
_RUNS_PER_STEP = 100


def catch_up_followers(term: Term, error_log: ThrottledLog) -> int:
    steps = {
        Subject.RELINKED_RUN: _converge,
        Subject.HANDOVER: _hand_over,
        Subject.MISFIT: _mend_misfits,
        Subject.FED_RUN: _end_feeding,
        Subject.FOLLOWER: _catch_up_follower,
    }
    return work_on(term, error_log, steps)


def _converge(tx: Tx, row: Any) -> bool:
    run = runs.get(tx, row.id)
    return following.converge(tx, run.job, run.period.key)


def _hand_over(tx: Tx, row: Any) -> bool:
    ready, keys = handovers.ready(tx, fitting.BATCH), defaultdict(set)
    for each in ready:
        if each.key is not None:
            keys[each.follower, each.period].add(each.key)
    for (follower, period), its_keys in keys.items():
        if period is not None:
            following.converge(tx, follower, period)
        feeding.supply(tx, follower, period, its_keys)
    handovers.discard(tx, [each.id for each in ready])
    return bool(ready)


def _mend_misfits(tx: Tx, row: Any) -> bool:
    return fitting.mend(tx, row.name)


def _end_feeding(tx: Tx, row: Any) -> bool:
    """The parent's run has closed. Add any item that is missing, and then let this run finish too."""
    run = runs.get(tx, row.id)
    link = links.feeding(tx, run.job)
    if link and run.parent_run_id and link.parent != runs.get(tx, run.parent_run_id).job:
        following.converge(tx, run.job, run.period.key)
    run = runs.get(tx, row.id, lock=True)
    if run.life.stage is not Stage.SCANNING or run.parent_run_id is None:
        return False
    parent = runs.get(tx, run.parent_run_id)
    if parent.counts is None:
        return False
    if link is None:
        return _go_on_unfed(tx, run, parent)
    # In runs that are older than the link, equal counts need not mean equal keys.
    comparable = run.scan_cursor is None and min(run.id, parent.id) > link.last_run_id
    complete = comparable and runs.count_items(tx, run.job, run.id).total == parent.counts.done
    if (
        link.parent == parent.job
        and not complete
        and (reached := feeding.add_missing(tx, link, run, parent, int(run.scan_cursor or 0), PARENTS_PER_STEP))
    ):
        run_transitions.advance_scan(tx, run, str(reached), added=True)
    else:
        run_transitions.complete_scan(tx, run)
    return True


def _go_on_unfed(tx: Tx, run: Run, feeder: Run) -> bool:
    """The job has lost `each` since this run began. It keeps its items, and gets the rest as its code now says."""
    job, parents = jobs.get(tx, run.job), following.parents(tx, run)
    assert job is not None
    awaited = [each for each in parents if not each.life.usable]
    if any(each.life.is_open or (each.id != feeder.id and each.awaits_repair) for each in awaited):
        return False
    if awaited or job.orphaned or not (job.definition.has_source or job.definition.after):
        run_transitions.complete_scan(tx, run)
        return True
    run = run_transitions.detach(tx, run)
    if job.definition.has_source:
        before = None
        while page := items.positions(tx, Filter(run.job, run.id), [ItemState.QUEUED], fitting.BATCH, before):
            refreshes.add(tx, item_transitions.lock(tx, [item_id for _, item_id in page]))
            before = page[-1]
        run_transitions.refresh(tx, run)
    else:
        inserts.add(tx, inserts.Batch(run.job, [(run.period.key, "null")], run.id, revision=job.revision))
        run_transitions.complete_scan(tx, run)
    return True


def _catch_up_follower(tx: Tx, row: Any) -> bool:
    link = next((link for link in links.to_follower(tx, row.follower) if link.parent == row.parent), None)
    if link is None or jobs.locked(tx, link.follower, wait=False).orphaned:
        return False
    finished = list(runs.by_id(tx, links.unchecked_runs(tx, link, _RUNS_PER_STEP)).values())
    for parent in finished:
        # A skip for overlap shows that the follower has heard of this run, and stands.
        if skips.reason_for(tx, link.follower, parent.period, parent.kind) != "overlap":
            following.follow_link(tx, link, parent)
    if times := [parent.finished_at for parent in finished if parent.finished_at]:
        links.set_checked(tx, link, max(times) + INSTANT)
    return bool(times)
