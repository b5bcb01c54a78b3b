"""Erasing items, and the copies of their data that lie elsewhere. `repairing` finds the items and cancels them."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from cronfan.engine import cancelling
from cronfan.hooks import DEAD_HOOK, PROBLEM_HOOK
from cronfan.model.item_states import ERASED, ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.intake import pending
from cronfan.store.items import erasure, gathers, inserts, refreshes
from cronfan.store.items import transitions as item_transitions
from cronfan.store.items.query import Filter
from cronfan.store.items.transitions import Locked
from cronfan.store.jobs import links, schedules
from cronfan.store.reports import audit, quoted_errors
from cronfan.store.runs import approvals, repairs, result_reads
from cronfan.store.runs.repairs import Action, Stored

_PAGE = 200


def schedule_of(tx: Tx, match: Filter) -> str | None:
    """The run-time schedule that feeds the group, if all of that is erased. It holds a payload for each later item."""
    name = match.group if match.keys is None else None
    return name if name is not None and schedules.is_set(tx, match.job, name) else None


def erase_pending(tx: Tx, match: Filter) -> int:
    """Delete what is not an item yet, also rejected rows. Returns how many erased items stand for the rows."""
    if name := schedule_of(tx, match):
        schedules.remove(tx, match.job, name)
    groups: dict[str, str | None] = {}
    for table in () if match.run_id else pending.TABLES:
        rows = cancelling.matching(tx, match, pending.find(tx, table, match, cancelled=None))
        pending.delete(tx, table, [row.id for row in rows])
        groups |= {row.key: row.group for row in rows if row.key is not None and not row.rejected}
    batch = inserts.Batch(match.job, [(key, ERASED) for key in groups])
    added = item_transitions.add_cancelled(tx, replace(batch, groups={k: g for k, g in groups.items() if g}))
    return len(added)


def erase(tx: Tx, repair: Stored, locked: Sequence[Locked]) -> None:
    """A batch of the repair's items. Their children get repairs of their own."""
    match, ids = repair.request.match.parts()[repair.progress.part], [item.id for item in locked]
    for gather in gathers.of_parents(tx, ids):
        _hand_on(tx, repair, Filter(gather.job, gather.run_id))
    erasure.erase_signals(tx, ids)
    refreshes.discard(tx, ids)
    quoted_errors.remove(tx, match.job, erasure.errors_of(tx, ids), PROBLEM_HOOK)
    erasure.erase(tx, ids)
    for run_id in sorted({item.run_id for item in locked}):
        for reader in result_reads.readers(tx, run_id):
            # An approval was for what was missing then.
            approvals.remove(tx, reader, approvals.Subject.ERASED)
    if ids or match.keys:
        _erase_reports_of_deaths(tx, match, set(ids))


def hand_on_to_followers(tx: Tx, repair: Stored) -> None:
    """At its end, since until then an item could still be done, and feed a follower that had had its turn."""
    for link in links.from_parent(tx, repair.request.match.job):
        if link.each:
            _hand_on(tx, repair, replace(repair.request.match, job=link.follower))


def _hand_on(tx: Tx, repair: Stored, match: Filter) -> None:
    filters = {"keys": match.keys, "group": match.group, "named_by": repair.request.match.job}
    entry = audit.add(tx, audit.actor_of(tx, repair.id), Action.ERASE, match.job, None, filters)
    repairs.add(tx, entry, replace(repair.request, match=match))


def _erase_reports_of_deaths(tx: Tx, match: Filter, ids: Collection[int]) -> None:
    """The hook's items may outlast those that they report, so the filter's keys count too."""
    keys = {(match.job, key) for key in match.keys or ()}
    for page in _subjects(tx, DEAD_HOOK):
        about = [item_id for item_id, dead in page if dead["id"] in ids or (dead["job"], dead["key"]) in keys]
        locked = item_transitions.lock(tx, about)
        item_transitions.cancel(tx, _in_states(locked, ItemState.QUEUED, ItemState.DEAD))
        item_transitions.cancel_when_ended(tx, _in_states(locked, ItemState.RUNNING), stop=True)
        erasure.erase(tx, [item.id for item in locked])


def _subjects(tx: Tx, hook: str) -> Iterator[list[tuple[int, Any]]]:
    after = ""
    while page := erasure.payloads(tx, hook, after, _PAGE):
        yield [(item_id, json.loads(payload)["subject"]) for _, item_id, payload in page if payload != ERASED]
        after = page[-1][0]


def _in_states(locked: Sequence[Locked], *states: ItemState) -> Collection[int]:
    return [item.id for item in locked if item.state in states]
