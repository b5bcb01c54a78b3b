"""Letting parked items in, as far as `per_group` allows. Claims then need to know nothing about groups."""

from collections.abc import Callable
from dataclasses import replace

from cronfan.model.definition import Definition
from cronfan.store.db.database import Database
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects import Dialect
from cronfan.store.flow import groups, limits
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.inserts import Batch, Stored

BATCH = 1000
# Fewer groups are not worth the lock, which many small enqueues would keep from `admit`.
MANY_GROUPS = 100
_LOCK_WAIT_SECONDS = 0.25


def admit(tx: Tx, job: str, definition: Definition) -> int:
    """Look at a batch of groups that have changed, unless someone else is doing so. Returns how many checks it used."""
    if not _lock(tx, job):
        return 0
    # A job whose code has lost the option still drains, one item of a group at a time.
    per_group = definition.per_group or 1
    # A retry works from the newest item to the oldest, so no ordered one is let in until it has ended.
    checks = groups.due_checks(tx, job, BATCH, unless_under_repair=definition.ordered)
    ids: list[int] = []
    for check in {check.group: check for check in checks}.values():
        if check.first_parked is None or (free := per_group - check.admitted) <= 0:
            continue
        several = free > 1 and check.second_parked is not None
        ids += groups.first_in_line(tx, job, check.group, free) if several else [check.first_parked]
    item_transitions.unpark(tx, job, ids)
    groups.discard_checks(tx, [check.id for check in checks])
    return len(checks)


def add_to_many_groups(
    database: Database, batch: Batch, add: Callable[[Tx, Batch], list[Stored]]
) -> list[Stored] | None:
    """`add` with heads, in a transaction of its own. None if the batch must be stored the usual way."""
    if not (database.own_transactions and has_many_groups(database.dialect, batch)):
        return None
    try:
        # An app's open transaction can hold one of the keys, and this one must not keep the lock for that long.
        with database.write(lock_wait=_LOCK_WAIT_SECONDS) as tx:
            return add(tx, with_heads(tx, batch, wait=True))
    except Exception as error:
        if fault_of(error) in (Fault.LOCK_TIMEOUT, Fault.CONFLICT, Fault.MISSING_TABLE):
            return None
        raise


def has_many_groups(dialect: Dialect, batch: Batch) -> bool:
    """Whether these new items gain from `with_heads`."""
    due_now = batch.parked and not (batch.ordered or batch.run_at or batch.delay)
    one_statement = dialect.single_statements and len(batch.rows) <= dialect.rows_per_insert
    return due_now and one_statement and len(set(batch.groups.values())) >= MANY_GROUPS


def with_heads(tx: Tx, batch: Batch, *, wait: bool = False) -> Batch:
    """Let the first new item of each group skip being parked, if the group is empty.

    This holds the job's lock on groups until the commit, so it is for cronfan's own short transactions.
    """
    if not _lock(tx, batch.job, wait=wait):
        return batch
    heads = {batch.groups[key]: key for key, _ in reversed(batch.rows) if key in batch.groups}
    return replace(batch, heads=frozenset(heads.values()))


def _lock(tx: Tx, job: str, *, wait: bool = False) -> bool:
    return limits.lock(tx, f"groups:{job}", wait=wait)
