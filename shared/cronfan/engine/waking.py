"""Letting items wait, and waking them early once what they wait for exists.

No order of commits loses a wake-up, because both sides look under the item's lock, and after their own commit:

- The item's checkpoint commits first. Its outcome then locks it, and looks for the signal or at the children.
- Once the signal or the last child has committed, every item with such a checkpoint is locked, even a running one.

Whoever gets the lock second sees what the other has stored.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from cronfan.model.checkpoints import Kind, Wait
from cronfan.model.item_states import PARKED
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import groups
from cronfan.store.intake import signals
from cronfan.store.items import checkpoints, gathers, outbox, snoozes, waits
from cronfan.store.items.outbox import OutboxRow
from cronfan.store.jobs import definitions as jobs

BATCH = 1000


def begin(tx: Tx, wanted: Mapping[int, tuple[int, Wait]]) -> dict[int, float]:
    """For locked items, each with its run's id and its wait. Returns for how many seconds each is to be snoozed."""
    if not wanted:
        return {}
    sent = signals.existing(tx, {wait.subject for _, wait in wanted.values() if wait.kind is Kind.WAIT_FOR})
    ended = gathers.ended(tx, [wait.gather_id for _, wait in wanted.values() if wait.gather_id])

    def as_of_now(wait: Wait) -> Wait:
        is_over = wait.gather_id in ended or (wait.kind is Kind.WAIT_FOR and wait.subject in sent)
        return replace(wait, until=tx.now, gather_id=None) if is_over else wait

    waits.put(tx, begun := {item_id: (run_id, as_of_now(wait)) for item_id, (run_id, wait) in wanted.items()})
    # Otherwise earlier snoozes would make a long wait look like a problem.
    snoozes.forget(tx, wanted)
    return {item_id: max(0, (wait.until - tx.now).total_seconds()) for item_id, (_, wait) in begun.items()}


def deliver_signals(tx: Tx) -> bool:
    """Wake a batch of the items whose signals have committed. Returns whether anything has moved."""
    if not (names := signals.lock_undelivered(tx, BATCH)):
        return False
    awaiting = checkpoints.awaiting(tx, names, BATCH)
    told = tell(tx, awaiting)
    checkpoints.stop_awaiting(tx, told, set(names))
    # An item whose lock is taken holds up only its own signal, until the next pass.
    delivered = (
        set(names) - {name for item_id, name in awaiting if item_id not in told} if len(awaiting) < BATCH else ()
    )
    signals.mark_delivered(tx, delivered)
    return bool(told or delivered)


def tell(tx: Tx, awaiting: Collection[tuple[int, str]]) -> set[int]:
    """Tell items of the signals that they await, waiting for no lock. Returns the ids of those that were told."""
    if locked := waits.lock_items(tx, {item_id for item_id, _ in awaiting}, wait=False) if awaiting else []:
        _wake(tx, locked, Kind.WAIT_FOR)
    return set(locked)


def wake_parents(tx: Tx, ids: Collection[int]) -> None:
    """For those whose children have all ended."""
    _wake(tx, waits.lock_items(tx, ids, wait=True), Kind.GATHER)


def _wake(tx: Tx, locked: Collection[int], kind: Kind) -> None:
    """An item that turns out to wait for something else just goes back to that."""
    by_job = defaultdict(list)
    for item in waits.end(tx, locked, kind):
        by_job[item.job].append(item)
    for job, woken in by_job.items():
        parked = {i.id: groups.Place(i.item_group, tx.now) for i in woken if i.item_group and i.due_at == PARKED}
        if parked:
            groups.park(tx, job, parked, ordered=jobs.definition_or_default(tx, job).ordered)
        free = [item for item in woken if item.id not in parked]
        waits.make_due(tx, [item.id for item in free])
        # The row for its deadline stays. One too many is harmless.
        outbox.add(tx, job, [OutboxRow(item.id, tx.now, outbox.lane_of(item.alone)) for item in free])
