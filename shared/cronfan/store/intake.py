"""Storing items that come from outside Python, where each has a time and a kind of its own."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from cronfan.model.definition import Definition
from cronfan.store import changes, inserts
from cronfan.store.db.transaction import Tx


class Entry(NamedTuple):
    key: str
    payload: str
    """JSON on one line."""
    group: str | None = None
    run_at: datetime | None = None
    again: bool = False


def store(tx: Tx, job: str, definition: Definition, entries: Sequence[Entry]) -> list[tuple[int, bool]]:
    """As if each were enqueued in turn. Returns for each its item's id, and whether the key was new."""
    stored: list[tuple[int, bool]] = []
    for (again, _), alike in groupby(entries, lambda entry: (entry.again, entry.run_at)):
        if again:
            ids = [changes.append(tx, _batch(job, definition, [entry])) for entry in alike]
            stored += [(item_id or 0, item_id is None) for item_id in ids]
        else:
            created, found = inserts.add_or_find(tx, batch := _batch(job, definition, list(alike)))
            stored += [(found[key], created.pop(key, None) is not None) for key, _ in batch.rows]
    return stored


def _batch(job: str, definition: Definition, entries: Sequence[Entry]) -> inserts.Batch:
    batch = inserts.Batch(job, [(entry.key, entry.payload) for entry in entries], run_at=entries[0].run_at)
    # Backwards, since the first of two entries with one key is the one that is stored.
    firsts = {entry.key: entry.group for entry in reversed(entries)}
    groups = {key: group for key, group in firsts.items() if group is not None}
    return inserts.grouped(batch, groups, definition) if groups else batch
