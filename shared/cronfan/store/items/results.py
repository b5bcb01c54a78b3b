"""Reading the results of done items: one run's in pages, or a key's or a group's in many runs."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import bindparam, select

from cronfan.model.item_states import ItemState
from cronfan.store.db.hints import unindexed
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import items

_c = items.c
_IN_RUNS = select(_c.run_id, _c.key, _c.result, _c.item_group).where(
    _c.run_id.in_(bindparam("run_ids", expanding=True)), unindexed(_c.state) == ItemState.DONE
)
_OF_KEY = _IN_RUNS.where(_c.job == bindparam("job"), _c.key == bindparam("key"))
_OF_GROUP = _IN_RUNS.where(unindexed(_c.job) == bindparam("job"), _c.item_group == bindparam("group"))


def page(tx: Tx, job: str, run_id: int, group: str | None, after: int, limit: int) -> list[Any]:
    """The ids, keys and results of the run's done items after that id."""
    query = select(_c.id, _c.key, _c.result).limit(tx.dialect.first(limit))
    if group is None:
        query = query.where(_c.job == job, _c.state == ItemState.DONE, _c.run_id <= run_id).order_by(_c.run_id, _c.id)
        query = query.where(tx.dialect.beyond((_c.run_id, _c.id), (run_id, after)))
        return list(tx.execute(tx.dialect.using(query, items, "cronfan_items_by_state")))
    query = query.where(_c.item_group == group, _c.run_id == run_id, _c.id > after).order_by(_c.id)
    query = query.where(unindexed(_c.job) == job, unindexed(_c.state) == ItemState.DONE)
    return list(tx.execute(tx.dialect.using(query, items, "cronfan_items_by_group")))


def of_key(tx: Tx, job: str, run_ids: Collection[int], key: str, group: str | None) -> list[Any]:
    """The run ids, keys and results of the key's done items."""
    query = tx.dialect.using(_OF_KEY, items, "cronfan_items_key")
    rows = tx.execute(query, {"job": job, "key": key, "run_ids": list(run_ids)})
    return [row[:3] for row in rows if group in (None, row.item_group)]


def of_group(tx: Tx, job: str, run_ids: Collection[int], group: str, limit: int) -> list[Any]:
    """The same for the group's first done items."""
    query = tx.dialect.using(_OF_GROUP, items, "cronfan_items_by_group").order_by(_c.run_id, _c.id).limit(limit)
    return [row[:3] for row in tx.execute(query, {"job": job, "group": group, "run_ids": list(run_ids)})]
