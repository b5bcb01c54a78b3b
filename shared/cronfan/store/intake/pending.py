"""A job's work that is committed and not an item yet, whether it lies in the inbox or among the changes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import exists, false, select, true

from cronfan.model.item_states import InputState, ItemState
from cronfan.store.db.hints import unindexed
from cronfan.store.db.transaction import Tx
from cronfan.store.intake.inbox import is_of
from cronfan.store.intake.inbox_columns import as_bytes, flag, shown
from cronfan.store.items.query import Filter
from cronfan.store.jobs import links
from cronfan.store.schema.tables import NO_RUN, changes, inbox, items, new_inputs

TABLES = inbox, changes
"""In the order in which work passes through them, so that whoever looks at each in turn misses none."""
_IDS_PER_STATEMENT = 5000


class Pending(NamedTuple):
    id: int
    key: str | None
    group: str | None
    again: bool
    rejected: bool = False


def find(tx: Tx, table: Any, match: Filter, *, cancelled: bool | None) -> list[Pending]:
    """Those of the filter's job and keys, oldest first. With `cancelled=None`, whether they are or not."""
    c, found = table.c, list[Pending]()
    state = true() if cancelled is None else c.cancelled == true() if cancelled else c.cancelled != true()
    for part in match.parts():
        if table is inbox:
            query = select(c.id, *as_bytes(tx, "item_key", "item_group", "again"), c.rejected != false())
            rows = tx.execute(query.where(state, *_in_inbox(tx, [match.job], part.keys)))
            found += [Pending(row[0], shown(row[1]), shown(row[2]), bool(flag(row[3])), bool(row[4])) for row in rows]
        else:
            query = select(c.id, c.item_key, c.item_group).where(state, c.job == match.job)
            rows = tx.execute(query if part.keys is None else query.where(c.item_key.in_(part.keys)))
            found += [Pending(id_, key, group, True) for id_, key, group in rows]
    return sorted(found)


def set_cancelled(tx: Tx, table: Any, ids: Sequence[int], cancelled: bool) -> None:
    for start in range(0, len(ids), _IDS_PER_STATEMENT):
        update = table.update().where(tx.dialect.is_in(table.c.id, ids[start : start + _IDS_PER_STATEMENT]))
        tx.execute(tx.dialect.using(update.values(cancelled=cancelled), table))


def delete(tx: Tx, table: Any, ids: Sequence[int]) -> None:
    for start in range(0, len(ids), _IDS_PER_STATEMENT):
        tx.delete(table, ids[start : start + _IDS_PER_STATEMENT])


def is_coming(tx: Tx, job: str, key: str) -> bool:
    """Whether the enqueued item with this key has yet to run for a change of its own, or of an item that feeds it."""
    chain = [job]
    for name in chain:
        chain += [link.parent for link in links.to_follower(tx, name) if link.each]
    c, inputs = items.c, new_inputs.c
    with_key = select(c.id).where(c.key == key, c.run_id == NO_RUN)
    unfinished = unindexed(c.state).in_([ItemState.QUEUED, ItemState.RUNNING])
    # One statement, since a change moves from each of these places to the next.
    signs = (
        exists().where(inbox.c.rejected == false(), inbox.c.again != false(), *_in_inbox(tx, chain, [key])),
        exists().where(changes.c.job.in_(chain), changes.c.item_key == key),
        with_key.where(c.job.in_(chain), unfinished).exists(),
        exists().where(inputs.item_id.in_(with_key.where(c.job.in_(chain))), inputs.state == InputState.PENDING),
    )
    return any(tx.execute(select(*signs)).one())


def _in_inbox(tx: Tx, jobs: Sequence[str], keys: Sequence[str] | None) -> list[Any]:
    """Compared as bytes, since MySQL's text ignores case."""
    with_keys = [] if keys is None else [tx.dialect.utf8(inbox.c.item_key).in_([*map(str.encode, keys)])]
    return [is_of(tx, jobs), *with_keys]
