"""Work that comes from outside Python: enqueueing without the job's code, and the inbox's rejected rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, definition_of
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model import enqueue_rules
from cronfan.store import audit, inbox, intake, jobs
from cronfan.store.db.transaction import Tx


@dataclass(frozen=True)
class NewItem:
    """With its key and group as text, and its payload as JSON."""

    key: str
    payload: str
    group: str | None = None
    delay: float | None = None
    again: bool = False


def enqueue(catalog: Catalog, job: str, items: Sequence[NewItem]) -> list[tuple[int, bool]]:
    """Store all or none. Returns for each its item's id, and whether the key was new."""
    if is_hook(job):
        raise UsageError(f"{job!r} is a hook, whose items cronfan makes itself")

    def store(tx: Tx) -> list[tuple[int, bool]]:
        definition = definition_of(catalog, tx, job)
        definitions = cache(lambda: {**jobs.definitions(tx), **catalog.definitions(), job: definition})
        entries = []
        for item in items:
            kinds = {"delayed": item.delay is not None, "again": item.again, "grouped": item.group is not None}
            enqueue_rules.check(job, definition, definitions, **kinds)
            run_at = tx.now + timedelta(seconds=item.delay) if item.delay else None
            entries.append(intake.Entry(item.key, item.payload, item.group, run_at, item.again))
        return intake.store(tx, job, definition, entries)

    return catalog.database.transact(store)


def rejected(catalog: Catalog, *, limit: int = 50, row_id: int | None = None) -> list[inbox.Rejected]:
    with catalog.database.read() as tx:
        return inbox.rejected(tx, limit, row_id)


def settle_rejected(
    catalog: Catalog, row_id: int | None, *, retry: bool, dry_run: bool = False, by: Actor | None = None
) -> int:
    """Have the leader read one rejected row again, or without an id all of them. Unless `retry`, delete them."""
    if dry_run:
        with catalog.database.read() as tx:
            return inbox.count_rejected(tx, row_id)

    def settle(tx: Tx) -> int:
        if rows := (inbox.retry if retry else inbox.discard)(tx, row_id):
            # A rejected row may name no job at all, so the entry has none.
            audit.add(tx, by or actor(), "retry" if retry else "discard", "", None, {"inbox": True, "id": row_id}, rows)
        return rows

    return catalog.database.transact(settle)
