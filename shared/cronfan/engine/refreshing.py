"""Reading items' payloads again: from their parents at once, or from their source as it gives their keys."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from cronfan.engine import feeding, following
from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts, misfits, refreshes, stale_inputs
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.transitions import Locked
from cronfan.store.jobs.links import Link
from cronfan.store.runs.query import Run

_BATCH = 1000


def from_parents(tx: Tx, link: Link, run: Run | None, locked: Sequence[Locked]) -> None:
    """For a retry. A misfit that no parent will ever give a payload ends here, with the reason."""
    left, run_id = feeding.make_again(tx, link, run, locked), locked[0].run_id if locked else 0
    parked = set(misfits.among(tx, [item.id for item in left]))
    coming = feeding.on_their_way(tx, link, run, [item.key for item in left if item.id in parked], run_id)
    feeding.give_up(tx, link, run, [item for item in left if item.id in parked and item.key not in coming])


def from_page(tx: Tx, run: Run, batch: inserts.Batch) -> int:
    """Give the items that wait for it their payloads from this page of the source. Returns how many those were."""
    payloads = dict(batch.rows)
    wishes = refreshes.take(tx, inserts.find(tx, run.job, run.id, list(payloads)).values())
    locked = [item for item in item_transitions.lock(tx, wishes) if item.state == wishes[item.id].state]
    item_transitions.set_payloads(tx, {item.id: (payloads[item.key], batch.revision) for item in locked})
    stale_inputs.discard(tx, [item.id for item in locked])
    by_followers = defaultdict(list)
    for item in locked:
        if item.state != ItemState.QUEUED:
            by_followers[wishes[item.id].followers].append(item.id)
    for followers, ids in by_followers.items():
        if followers is None:
            item_transitions.revive(tx, run.job, ids)
        else:
            item_transitions.start_generation(tx, run.job, ids, followers)
    if locked:
        following.outdate_followers(tx, run)
    return len(locked)


def end(tx: Tx, run: Run) -> int:
    """The source has ended without some keys. Their items stay as they are, but misfits are cancelled.

    Returns how many keys those were.
    """
    count = 0
    while ids := refreshes.in_run(tx, run.id, _BATCH):
        refreshes.discard(tx, ids)
        _cancel_misfits(tx, [item.id for item in item_transitions.lock(tx, ids)])
        count += len(ids)
    return count


def _cancel_misfits(tx: Tx, ids: Collection[int]) -> None:
    error = "No worker fits its payload, and its source no longer gives its key"
    item_transitions.cancel(tx, misfits.among(tx, ids), last_error=error, cause=None)
