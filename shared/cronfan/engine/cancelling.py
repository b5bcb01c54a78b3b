"""Letting a cancel, and the retry that takes it back, reach the work that is not an item yet.

Its rows are only marked. The leader makes cancelled items of them, which keep their keys and payloads like any other.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from cronfan.model.item_states import ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import pending
from cronfan.store.intake.pending import Pending
from cronfan.store.items import query as items
from cronfan.store.items.query import Filter
from cronfan.store.runs.query import NO_RUN
from cronfan.store.runs.repairs import Action, Request

_ANY_STATE = tuple(ItemState)


class Reached(NamedTuple):
    keys: set[str]
    items: int
    """How many items these rows stand for, beyond those that the repair itself will find."""


def mark_pending(tx: Tx, request: Request, *, dry_run: bool = False) -> Reached:
    """Before the repair goes through the items, so that a row which becomes one meanwhile is found there."""
    match, cancel = request.match, request.action is Action.CANCEL
    state = {Action.CANCEL: ItemState.QUEUED, Action.RETRY: ItemState.CANCELLED}.get(request.action)
    if match.run_id or match.stale or state not in request.states:
        return Reached(set(), 0)
    reached: list[Pending] = []
    for table in pending.TABLES:
        reached += (rows := matching(tx, match, pending.find(tx, table, match, cancelled=not cancel)))
        if not dry_run:
            pending.set_cancelled(tx, table, [row.id for row in rows], cancel)
    keys, changed = _keys(reached), _keys([row for row in reached if row.again])
    new = keys - _with_item(tx, Filter(match.job), keys, _ANY_STATE)
    restarted = changed - _with_item(tx, match, changed, request.states)
    return Reached(keys, len(new | restarted) + sum(row.key is None for row in reached))


def matching(tx: Tx, match: Filter, rows: list[Pending]) -> list[Pending]:
    """A change has its item's id and error, and its group too unless it names one."""
    if not replace(match, keys=None).picks_items:
        return rows
    changes = [row for row in rows if row.again]
    through_item = _with_item(tx, match, _keys(changes), _ANY_STATE)
    if replace(match, keys=None, group=None).picks_items:
        return [row for row in changes if row.key in through_item]
    groups = dict.fromkeys(through_item, match.group) | {row.key: row.group for row in changes if row.group is not None}
    return [row for row in rows if (groups.get(row.key) if row.again else row.group) == match.group]


def _keys(rows: list[Pending]) -> set[str]:
    return {row.key for row in rows if row.key is not None}


def _with_item(tx: Tx, match: Filter, keys: set[str], states: Collection[ItemState]) -> set[str]:
    return keys.difference(items.unmatched_keys(tx, replace(match, run_id=NO_RUN, keys=tuple(sorted(keys))), states))
