"""Storing the items that users give, whose keys may be known already. cronfan's own items never conflict."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cronfan.model import enqueue_rules
from cronfan.model.payloads import PayloadCodec
from cronfan.store.db.transaction import Sql
from cronfan.store.intake import inbox
from cronfan.store.items import inserts
from cronfan.store.items.inserts import Batch, Stored


def add(sql: Sql, batch: Batch, codec: PayloadCodec | None) -> list[Stored]:
    """Store all rows or none. With a codec, a known key whose payload differs raises KeyConflict."""
    if batch.ordered and not batch.run_id and inbox.may_hold(sql, batch.job, set(batch.groups.values())):
        return _line_up(sql, batch, codec)
    stored = inserts.add_or_find(sql, batch)
    if codec and (index := next(conflicts(sql, batch, stored, codec), None)) is not None:
        inserts.withdraw(sql, batch.job, [each.id for each in stored if each.created])
        raise enqueue_rules.conflict(batch.job, batch.rows[index][0])
    return stored


def change(sql: Sql, batch: Batch) -> list[Stored]:
    """For `again`. Changes from every way in go through the inbox, whose ids say which is the latest."""
    inbox.append(sql, batch, again=True)
    ids = [inserts.visible_id(sql, batch.job, key) for key, _ in batch.rows]
    return [Stored(item_id or 0, item_id is None) for item_id in ids]


def conflicts(sql: Sql, batch: Batch, stored: Sequence[Stored], codec: PayloadCodec) -> Iterator[int]:
    """The indexes of the rows whose key has another payload."""
    repeats = {index: batch.rows[index] for index, each in enumerate(stored) if not each.created}
    known = inserts.payloads(sql, batch.job, batch.run_id, [key for key, _ in repeats.values()])
    return (index for index, (key, payload) in repeats.items() if not codec.same(known.get(key, payload), payload))


def _line_up(sql: Sql, batch: Batch, codec: PayloadCodec | None) -> list[Stored]:
    """An ordered group goes by the ids of its items, so these must not get theirs before the inbox's rows do."""
    ids = {key: item_id for key, _ in batch.rows if (item_id := inserts.visible_id(sql, batch.job, key))}
    firsts, stored = inserts.payloads(sql, batch.job, batch.run_id, list(ids)), []
    for key, payload in batch.rows:
        stored.append(Stored(ids.get(key, 0), key not in firsts))
        first = firsts.setdefault(key, payload)
        if codec and not codec.same(first, payload):
            raise enqueue_rules.conflict(batch.job, key)
    new = [row for row, each in zip(batch.rows, stored, strict=True) if each.created]
    inbox.append(sql, replace(batch, rows=new), on_conflict=None if codec else "ignore")
    return stored
