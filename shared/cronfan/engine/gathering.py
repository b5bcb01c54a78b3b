"""What parents and their children mean for each other: a cancel, its retry, and pruning reach the children."""

from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

from cronfan.engine import deaths, waking
from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.items import done, gathers, stale_inputs, waits
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.gathers import Gather
from cronfan.store.items.stale_inputs import NewInput
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.runs import expired

BATCH = 1000
_POSTPONEMENT = timedelta(hours=1)


def parents_to_wake(tx: Tx, job: str, run_ids: Collection[int]) -> list[int]:
    """For a worker, once the outcomes of children have committed. If it dies first, its rescue makes up for that."""
    return list(gathers.ended(tx, [run_id - gathers.GATHERS for run_id in run_ids], job).values())


def follow_change(tx: Tx, gather_id: int) -> bool:
    """Take a batch of children where their parent has gone, or wake the parent if they have all ended."""
    run_id = gathers.GATHERS + gather_id
    waits.lock_items(tx, [gathers.by_run_id(tx, [run_id])[run_id].item_id], wait=True)
    # Read again under the parent's lock.
    gather = gathers.by_run_id(tx, [run_id])[run_id]
    if gathers.parent_is_cancelled(tx, gather):
        more = _cancel_children(tx, gather)
        gathers.update(tx, [gather_id], changed=more, cancelled_at=gather.cancelled_at or tx.now)
    elif not (gather.cancelled_at and _revive_children(tx, gather)):
        # First, so that a cancel of a child is either seen below or sets the flag again.
        gathers.update(tx, [gather_id], changed=False, cancelled_at=None, stopping=False)
        if gathers.ended(tx, [gather_id]):
            waking.wake_parents(tx, [gather.item_id])
    return True


def _cancel_children(tx: Tx, gather: Gather) -> bool:
    locked = item_transitions.lock(tx, gathers.not_yet_cancelled(tx, gather, BATCH))
    item_transitions.cancel(tx, [item.id for item in locked if item.state in (ItemState.QUEUED, ItemState.DEAD)])
    running = [item.id for item in locked if item.state == ItemState.RUNNING]
    item_transitions.cancel_when_ended(tx, running, stop=gather.stopping)
    if gather.stopping:
        gathers.note_change(tx, [item.id for item in locked], stopping=True)
    if queued := [item.id for item in locked if item.state == ItemState.QUEUED]:
        deaths.report_failures(tx, jobs.definition_or_default(tx, gather.job).failure_hook, queued)
    return bool(locked)


def _revive_children(tx: Tx, gather: Gather) -> bool:
    locked = item_transitions.lock(tx, gathers.cancelled_with_parent(tx, gather, BATCH))
    item_transitions.revive(tx, gather.job, [item.id for item in locked if item.state == ItemState.CANCELLED])
    item_transitions.take_back_cancel(tx, [item.id for item in locked if item.state == ItemState.RUNNING])
    return bool(locked)


def outdate_parents(tx: Tx, job: str, run_ids: Collection[int]) -> None:
    """Children of this job are to run again. A parent that has read their results becomes stale."""
    if not (run_ids := list(filter(gathers.is_gather, run_ids))) or not jobs.definition_or_default(tx, job).result:
        return
    ids = set(gathers.readers(tx, run_ids, job))
    for parent in done.parents(tx, ids - stale_inputs.undismissed_ids(tx, ids)):
        earlier = stale_inputs.of_items(tx, [parent.id]).get(parent.id)
        new = earlier or NewInput(parent.payload, None, parent.revision)
        stale_inputs.put(tx, parent.job, parent.run_id, {parent.id: new})


def prune(tx: Tx, limit: int) -> int:
    """Delete the children of pruned parents, with the items that they fed. One that has not ended keeps only itself."""
    steps = 0
    for gather in gathers.to_prune(tx, max(1, limit // 10)):
        family = sorted(links.fed_jobs(tx, gather.job) | {gather.job})
        ids = _of_family(tx, family, gather, expired.ITEM_STATES, limit - steps)
        expired.delete_items(
            tx, [each.id for each in item_transitions.lock(tx, ids) if each.state in expired.ITEM_STATES]
        )
        if (steps := steps + max(1, len(ids))) >= limit:
            break
        if _of_family(tx, family, gather, tuple(ItemState), 1):
            gathers.update(tx, [gather.id], prune_at=tx.now + _POSTPONEMENT)
        else:
            gathers.delete(tx, gather)
    return steps


def _of_family(tx: Tx, family: list[str], gather: Gather, states: Collection[ItemState], limit: int) -> list[int]:
    return [item_id for job in family for item_id in gathers.in_states(tx, replace(gather, job=job), states, limit)][
        :limit
    ]
