"""Work that comes from outside Python: enqueueing without the job's code, and the inbox's rejected rows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from cronfan.admin.actors import Actor, actor
from cronfan.admin.catalog import Catalog, by_any_name, definition_of
from cronfan.engine import intake
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model import enqueue_rules
from cronfan.model.json_text import compact_json, read_json
from cronfan.model.payloads import PayloadCodec
from cronfan.model.privacy.fields import MASK, WHOLE, PrivateNames, masked
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import inbox
from cronfan.store.items import inserts
from cronfan.store.items.inserts import Batch, Stored
from cronfan.store.jobs import definitions as jobs
from cronfan.store.jobs import revisions
from cronfan.store.reports import audit


@dataclass(frozen=True)
class NewItem:
    """With its key and group as text, and its payload as JSON."""

    key: str
    payload: str
    group: str | None = None
    delay: float | None = None
    again: bool = False
    by: Actor | None = None
    """Whom the audit trail names for `again`, which repeats what may be done already."""
    on_conflict: enqueue_rules.OnConflict = "error"


@by_any_name
def enqueue(catalog: Catalog, job: str, items: Sequence[NewItem], codec: PayloadCodec) -> list[Stored]:
    """Store all or none. `codec` tells a repeat from a conflict."""
    if is_hook(job):
        raise UsageError(f"{job!r} is a hook, whose items cronfan makes itself")

    def store(tx: Tx) -> list[Stored]:
        definition = definition_of(catalog, tx, job)
        definitions = cache(lambda: {**jobs.definitions(tx), **catalog.definitions(), job: definition})
        for item in items:
            kinds = {"delayed": item.delay is not None, "again": item.again, "grouped": item.group is not None}
            enqueue_rules.check(job, definition, definitions, **kinds)
        for who in dict.fromkeys(item.by for item in items if item.again):
            keys = [item.key for item in items if item.again and item.by == who]
            audit.add(tx, who or actor(), "again", job, filters={"keys": keys}, items=len(keys))
        stored: list[Stored] = []
        if revision := catalog.revisions.get(job):
            revisions.add_missing(tx, job, revision)
        for (again, delay, on_conflict), run in groupby(items, lambda each: (each.again, each.delay, each.on_conflict)):
            ignores = enqueue_rules.ignores_conflicts(on_conflict, again=again)
            for alike in [[each] for each in run] if again else [list(run)]:
                batch = Batch(job, [(each.key, each.payload) for each in alike], delay=delay or 0)
                batch = replace(batch, revision=revision.fingerprint) if revision else batch
                batch = inserts.with_groups(batch, [each.group for each in alike], definition)
                stored += intake.change(tx, batch) if again else intake.add(tx, batch, None if ignores else codec)
        return stored

    return catalog.database.transact(store)


def rejected(catalog: Catalog, *, limit: int = 50, row_id: int | None = None) -> list[inbox.Rejected]:
    with catalog.database.read() as tx:
        rows, private = inbox.rejected(tx, limit, row_id), revisions.private_fields(tx)
    # A row may be rejected for naming the wrong job, so the private fields of all count.
    names = frozenset[str]().union(*(fields.payload for fields in private.values()))
    rows = [replace(row, payload=_masked(row.payload, names)) if names else row for row in rows]
    # Only the handler that reads a signal knows which of its fields are private.
    return [row if row.signal is None else replace(row, payload=row.payload and MASK) for row in rows]


def _masked(payload: str | None, names: PrivateNames) -> str | None:
    """What is not a JSON object has no names to go by."""
    with suppress(ValueError, RecursionError):
        if payload and isinstance(value := read_json(payload), dict):
            return compact_json(masked(value, names - {WHOLE}))
    return payload and MASK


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
