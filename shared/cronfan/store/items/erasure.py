"""Removing what items hold, so that only their keys and outcomes stay."""

from collections.abc import Collection

from sqlalchemy import bindparam, case, select

from cronfan.model.item_states import ERASED
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import attempts, checkpoints, inbox, items, new_inputs, progress, signals, waits

_c = items.c


def erase(tx: Tx, ids: Collection[int]) -> None:
    """For locked items, none of which will run or complete again."""
    if not ids:
        return
    # A reader of results must be able to tell that one is missing.
    result = case((_c.result == "null", _c.result), (_c.result.is_not(None), ERASED))
    gone = dict.fromkeys(("last_error", "cause", "trace"))
    tx.execute(items.update().where(tx.dialect.is_in(_c.id, ids)).values(payload=ERASED, result=result, **gone))
    texts = dict.fromkeys(("error", "traceback", "output"))
    tx.execute(attempts.update().where(tx.dialect.is_in(attempts.c.item_id, ids)).values(texts))
    for table in new_inputs, progress, checkpoints, waits:
        tx.execute(table.delete().where(tx.dialect.is_in(table.c.item_id, ids)))


def erase_signals(tx: Tx, ids: Collection[int]) -> None:
    """Those that the items have read or wait for. A name stays, so that a repeat is quiet."""
    query = select(checkpoints.c.signal_name).where(tx.dialect.is_in(checkpoints.c.item_id, ids))
    names = set(filter(None, tx.execute(query).scalars())) if ids else set()
    if names:
        update = signals.update().where(signals.c.name == bindparam("gone")).values(payload=ERASED)
        tx.execute(update, [{"gone": name} for name in sorted(names)])
        tx.execute(inbox.delete().where(tx.dialect.utf8(inbox.c.signal).in_([*map(str.encode, names)])))


def errors_of(tx: Tx, ids: Collection[int]) -> set[str]:
    """Of all their attempts."""
    last = select(_c.last_error).where(tx.dialect.is_in(_c.id, ids))
    earlier = select(attempts.c.error).where(tx.dialect.is_in(attempts.c.item_id, ids))
    return {error for query in (last, earlier) for error in tx.execute(query).scalars() if error} if ids else set()


def payloads(tx: Tx, job: str, after: str, limit: int) -> list[tuple[str, int, str]]:
    """A page of the job's keys, ids and payloads, by key."""
    query = select(_c.key, _c.id, _c.payload).where(_c.job == job, _c.key > after).order_by(_c.key)
    return list(tx.execute(query.limit(tx.dialect.first(limit))))
