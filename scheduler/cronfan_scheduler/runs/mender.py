"""Finishing what others began: killed repairs, lagging followers, the inbox, changes, schedules and groups."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cronfan.admin import repair_steps
from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState, Stage
from cronfan.model.schedules.trigger import INSTANT
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import (
    admission,
    audit,
    changes,
    feeding,
    inbox,
    item_changes,
    jobs,
    links,
    loose_ends,
    pipelines,
    repairs,
    run_transitions,
    runs,
    schedules,
    skips,
    upgrades,
)
from cronfan.store.db.transaction import Tx
from cronfan.store.items import Filter
from cronfan.store.leader import Term
from cronfan.store.loose_ends import LooseEnd
from cronfan_scheduler.job_errors import log_and_continue

log = logging.getLogger("cronfan.scheduler")

_MOST_OF_A_KIND = 100
PARENTS_PER_STEP = 5000


def mend(term: Term, error_log: ThrottledLog) -> int:
    """Take each loose end one transaction further. Returns how many moved."""
    with term.database.read() as tx:
        found = loose_ends.find(tx, _MOST_OF_A_KIND)
    moved = 0
    for kind, rows in found.items():
        for row in rows:
            with log_and_continue(error_log, f"go on with a {kind.value}"), suppress(jobs.Busy):
                with term.write() as tx:
                    went_on = _STEPS[kind](tx, row)
                moved += went_on
    return moved


def _hold_or_release(tx: Tx, row: Any) -> bool:
    jobs.locked(tx, row.name, wait=False)
    upgrades.hold_or_release(tx, row.name)
    return True


def _continue_repair(tx: Tx, row: Any) -> bool:
    return repair_steps.step(tx, row.job, wait=False)


def _cancel_leftovers(tx: Tx, row: Any) -> bool:
    run = runs.get(tx, row.id)
    jobs.locked(tx, run.job, wait=False)
    # Read again under the job's lock: a retry that was stored meanwhile must not be undone.
    if (
        any(not each.deferred for each in repairs.of_job(tx, run.job))
        or runs.get(tx, run.id).state is not RunState.CANCELLED
    ):
        return False
    entry = audit.add(tx, audit.Actor("cronfan", "leader"), repairs.Action.CANCEL, run.job, run.period.key)
    repairs.add(tx, entry, repairs.Request(repairs.Action.CANCEL, Filter(run.job, run.id), (ItemState.QUEUED,)))
    return True


def _redo_after_its_attempt(tx: Tx, row: Any) -> bool:
    run = runs.by_id(tx, [row.run_id], lock=True).get(row.run_id)
    locked = item_changes.lock(tx, [row.item_id])
    cancelled = any(item.cancelling for item in locked) or (run is not None and run.state is RunState.CANCELLED)
    if feeding.redo_pending(tx, row.job, locked, cancelled=cancelled) and run:
        pipelines.revive(tx, run)
    return True


def _end_feeding(tx: Tx, row: Any) -> bool:
    """The parent's run has closed. Add any item that is missing, and then let this run finish too."""
    run = runs.get(tx, row.id, lock=True)
    if run.life.stage is not Stage.SCANNING or run.parent_run_id is None:
        return False
    parent = runs.get(tx, run.parent_run_id)
    if parent.counts is None:
        return False
    link = next((link for link in links.to_follower(tx, run.job) if link.each and link.parent == parent.job), None)
    complete = run.scan_cursor is None and runs.count_items(tx, run.job, run.id).total == parent.counts.done
    if (
        link
        and not complete
        and (reached := feeding.add_missing(tx, link, run, parent, int(run.scan_cursor or 0), PARENTS_PER_STEP))
    ):
        run_transitions.advance_scan(tx, run, str(reached), added=True)
    else:
        run_transitions.complete_scan(tx, run)
    return True


def _catch_up_follower(tx: Tx, row: Any) -> bool:
    link = next((link for link in links.to_follower(tx, row.follower) if link.parent == row.parent), None)
    if link is None or jobs.locked(tx, link.follower, wait=False).orphaned:
        return False
    finished = list(runs.by_id(tx, links.unchecked_runs(tx, link, _MOST_OF_A_KIND)).values())
    for parent in finished:
        # A skip for overlap shows that the follower has heard of this run, and stands.
        if skips.reason_for(tx, link.follower, parent.period, parent.kind) != "overlap":
            pipelines.follow_link(tx, link, parent)
    if times := [parent.finished_at for parent in finished if parent.finished_at]:
        links.set_checked(tx, link, max(times) + INSTANT)
    return bool(times)


def _take_inbox(tx: Tx, row: Any) -> bool:
    return inbox.take(tx) > 0


def _fold_changes(tx: Tx, row: Any) -> bool:
    return changes.fold(tx, row.name) > 0


def _plan_schedules(tx: Tx, row: Any) -> bool:
    return schedules.plan(tx, row.name, jobs.definition_or_default(tx, row.name)) > 0


def _admit(tx: Tx, row: Any) -> bool:
    return admission.admit(tx, row.name, jobs.definition_or_default(tx, row.name)) > 0


_STEPS: dict[LooseEnd, Callable[[Tx, Any], bool]] = {
    LooseEnd.HOLD: _hold_or_release,
    LooseEnd.REPAIR: _continue_repair,
    LooseEnd.CANCELLED_RUN: _cancel_leftovers,
    LooseEnd.NEW_INPUT: _redo_after_its_attempt,
    LooseEnd.FED_RUN: _end_feeding,
    LooseEnd.FOLLOWER: _catch_up_follower,
    LooseEnd.INBOX: _take_inbox,
    LooseEnd.CHANGE: _fold_changes,
    LooseEnd.SCHEDULE: _plan_schedules,
    LooseEnd.GROUP: _admit,
}
