"""`enqueue(again=True)`: the caller appends a row that says "this changed", and the leader folds it into the item."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from sqlalchemy import exists, select

from cronfan.model.item_states import InputState, ItemState
from cronfan.store import feeding, inserts, item_changes, jobs, links, new_inputs, tables
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.inserts import Batch
from cronfan.store.tables import NO_RUN, changes, items
from cronfan.store.upgrades import OLD_WORKER_LIVES

BATCH = 500

_APPEND = """
INSERT INTO cronfan_changes (job, item_key, item_group, payload, trace, created_at, due_at)
VALUES (:job, :key, :item_group, :payload, :trace, :now, :due_at)"""
_FIND = "SELECT id FROM cronfan_items WHERE job = :job AND run_id = 0 AND cronfan_items.key = :key"
_c = changes.c
_its_item = items.c.job == _c.job, items.c.key == _c.item_key, items.c.run_id == NO_RUN
_ITEM_IS_RUNNING = exists().where(*_its_item, items.c.state + "" == ItemState.RUNNING)
_ready = select(_c.created_at).where(_c.job == tables.jobs.c.name, ~_ITEM_IS_RUNNING)
FIRST_READY_AT = _ready.order_by(_c.id).limit(1).scalar_subquery()
"""For a query on jobs: when the oldest change was made that could be folded in."""
# A worker of format 1 would use the first generation's idempotency key again.
JOBS_WITH_CHANGES = select(tables.jobs.c.name).where(
    exists(select(_c.id)), ~OLD_WORKER_LIVES, exists().where(_c.job == tables.jobs.c.name)
)


def append(sql: Sql, batch: Batch) -> int | None:
    """For a batch of one. Returns the id of the key's item, if there is one yet. That item is not locked."""
    ((key, payload),), dialect = batch.rows, sql.dialect
    which = {"job": batch.job, "key": dialect.key_parameter(key)}
    what = {"item_group": dialect.key_parameter(batch.groups.get(key)), "payload": payload, "trace": batch.trace}
    when = {"now": dialect.time_parameter(sql.now), "due_at": dialect.time_parameter(batch.due_at(sql.now))}
    sql.rows(_APPEND, which | what | when)
    return next((item_id for (item_id,) in sql.rows(_FIND, which)), None)


def is_coming(tx: Tx, job: str, key: str) -> bool:
    """Whether the enqueued item with this key has yet to run for a change of its own, or of an item that feeds it."""
    chain = [job]
    for name in chain:
        chain += [link.parent for link in links.to_follower(tx, name) if link.each]
    c, inputs = items.c, tables.new_inputs.c
    with_key = select(c.id).where(c.key == key, c.run_id == NO_RUN)
    unfinished = (c.state + "").in_([ItemState.QUEUED, ItemState.RUNNING])
    # One statement, since a change moves from each of these places to the next.
    signs = (
        exists().where(_c.job.in_(chain), _c.item_key == key),
        with_key.where(c.job.in_(chain), unfinished).exists(),
        exists().where(inputs.item_id.in_(with_key.where(c.job.in_(chain))), inputs.state == InputState.PENDING),
    )
    return any(tx.execute(select(*signs)).one())


def fold(tx: Tx, job: str) -> int:
    """Returns how many changes were used. Those of a running item stay until its attempt has ended."""
    query = select(changes).where(_c.job == job, ~_ITEM_IS_RUNNING).order_by(_c.id).limit(tx.dialect.first(BATCH))
    by_key = defaultdict(list)
    for row in tx.execute(query):
        by_key[row.item_key].append(row)
    ids = inserts.find(tx, job, NO_RUN, list(by_key))
    # New keys go first. One may have to wait for an app's uncommitted enqueue, and no item must be locked meanwhile.
    added = _add_new(tx, job, {key: rows for key, rows in by_key.items() if key not in ids})
    known = [item for item in item_changes.lock(tx, ids.values()) if item.state != ItemState.RUNNING]
    _change_known(tx, job, known, by_key)
    tx.delete(changes, used := [row.id for key in (*added, *(item.key for item in known)) for row in by_key[key]])
    return len(used)


def _change_known(tx: Tx, job: str, known: list[item_changes.Locked], by_key: dict[str, list[Any]]) -> None:
    followers, ids = links.fed_jobs(tx, job) - {job} | {feeding.AGAIN}, [item.id for item in known]
    item_changes.set_payloads(tx, {item.id: by_key[item.key][-1].payload for item in known})
    new_inputs.discard(tx, ids)
    waiting, by_due_time = [], defaultdict(list)
    for item in known:
        if item.state == ItemState.QUEUED and item.first_attempt_at is None:
            waiting.append(item.id)
        else:
            by_due_time[_due_at(tx, by_key[item.key])].append(item.id)
    item_changes.name_followers(tx, waiting, followers)
    for due_at, group in by_due_time.items():
        item_changes.start_generation(tx, job, group, followers, due_at)
    item_changes.mark_again(tx, ids)


def _add_new(tx: Tx, job: str, by_key: dict[str, list[Any]]) -> list[str]:
    """Returns their keys, but for those that a plain enqueue has taken meanwhile."""
    definition, alike = jobs.definition_or_default(tx, job), defaultdict(list)
    added: dict[str, int] = {}
    for key, rows in by_key.items():
        alike[_due_at(tx, rows), rows[-1].trace].append((key, rows[-1].payload))
    groups = {key: rows[-1].item_group for key, rows in by_key.items() if rows[-1].item_group is not None}
    for (due_at, trace), new in alike.items():
        added |= inserts.add(tx, inserts.grouped(Batch(job, new, trace=trace, run_at=due_at), groups, definition))
    item_changes.mark_again(tx, added.values())
    return list(added)


def _due_at(tx: Tx, rows: list[Any]) -> datetime:
    """The first change sets the time, so an item that keeps changing still runs."""
    due_at: datetime = max(rows[0].due_at, tx.now)
    return due_at
