"""Folding the changes that `again` has asked for into their items."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

from cronfan.engine import feeding, unpacking
from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import changes
from cronfan.store.intake.changes import Change, Last
from cronfan.store.items import inserts, stale_inputs
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.inserts import Batch
from cronfan.store.items.transitions import Locked
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import links
from cronfan.store.runs.query import NO_RUN

# All that one pass has unpacked, so that the next rows of the inbox find these keys known.
BATCH = unpacking.BATCH


def fold(tx: Tx, job: str) -> int:
    """Returns how many changes were used. Those of a running item stay until its attempt has ended."""
    oldest, by_key = changes.lock_oldest(tx, job, BATCH), defaultdict(list)
    for change in oldest.values():
        by_key[change.item_key].append(change)
    ids = inserts.find(tx, job, NO_RUN, list(by_key))
    # New keys go first. One may have to wait for an app's uncommitted enqueue, and no item must be locked meanwhile.
    added = _add_new(tx, job, {key: rows for key, rows in by_key.items() if key not in ids})
    known = [item for item in item_transitions.lock(tx, ids.values()) if item.state != ItemState.RUNNING]
    _change_known(tx, job, known, by_key)
    keys = {*added, *(item.key for item in known)}
    changes.discard(tx, used := [row_id for row_id, change in oldest.items() if change.item_key in keys])
    return len(used)


def _change_known(tx: Tx, job: str, known: list[Locked], by_key: Mapping[str, list[Change]]) -> None:
    """A change that comes after a later one still starts the item, since its handler may read what it committed."""
    lasts = changes.last(tx, [item.id for item in known])
    latest = {item.id: change for item in known if (change := _latest(by_key[item.key], lasts.get(item.id)))}
    cancelled = {item.id for item in known if _all_cancelled(by_key[item.key])}
    known = [item for item in known if item.id in latest or item.id not in cancelled]
    followers, ids = links.fed_jobs(tx, job) - {job} | {feeding.AGAIN}, [item.id for item in known]
    item_transitions.set_payloads(tx, {item_id: (each.payload, each.revision) for item_id, each in latest.items()})
    changes.set_last(tx, latest)
    item_transitions.move_to_groups(tx, job, {item_id: each.item_group for item_id, each in latest.items()})
    stale_inputs.discard(tx, ids)
    waiting, by_due_time = [], defaultdict(list)
    for item in known:
        if item.state == ItemState.QUEUED and item.first_attempt_at is None:
            waiting.append(item.id)
        else:
            by_due_time[_due_at(tx, by_key[item.key])].append(item.id)
    item_transitions.name_followers(tx, waiting, followers)
    for due_at, alike in by_due_time.items():
        item_transitions.start_generation(tx, job, alike, followers, due_at)
    item_transitions.mark_again(tx, ids)
    item_transitions.cancel(tx, cancelled.intersection(ids))


def _add_new(tx: Tx, job: str, by_key: Mapping[str, list[Change]]) -> list[str]:
    """Returns their keys, but for those that a plain enqueue has taken meanwhile."""
    latest = {key: change for key, rows in by_key.items() if (change := _latest(rows, None))}
    definition, alike, added = jobs.definition_or_default(tx, job), defaultdict(list), dict[str, int]()
    for key, change in latest.items():
        alike[_all_cancelled(by_key[key]), _due_at(tx, by_key[key]), change.trace, change.revision].append(change)
    for (cancelled, due_at, trace, revision), new in alike.items():
        batch = Batch(
            job, [(each.item_key, each.payload) for each in new], trace=trace, run_at=due_at, revision=revision
        )
        add = item_transitions.add_cancelled if cancelled else inserts.add
        added |= add(tx, inserts.with_groups(batch, [each.item_group for each in new], definition))
    item_transitions.mark_again(tx, added.values())
    changes.set_last(tx, {item_id: latest[key] for key, item_id in added.items()})
    return list(added)


def _latest(rows: Sequence[Change], last: Last | None) -> Change | None:
    """With the latest group that any of them names. None if the item has a later change than all of them."""
    latest: Change | None = None
    for change in rows:
        if not _is_before(change, latest or last):
            latest = change._replace(item_group=change.item_group or (latest.item_group if latest else None))
    return latest


def _is_before(change: Change, other: Change | Last | None) -> bool:
    """By id and by time, since ids start again when the inbox is truncated, and a program may choose its own."""
    if other is None or change.inbox_id is None or other.inbox_id is None:
        return False
    return change.inbox_id < other.inbox_id and change.created_at <= other.created_at


def _all_cancelled(rows: Sequence[Change]) -> bool:
    return all(change.cancelled for change in rows)


def _due_at(tx: Tx, rows: Sequence[Change]) -> datetime:
    """The first change sets the time, so an item that keeps changing still runs."""
    return max(next((change for change in rows if not change.cancelled), rows[0]).due_at, tx.now)
