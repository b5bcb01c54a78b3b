"""Giving the followers with `each` an item for every done item of their parent."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, select

from cronfan.model.item_states import ItemState
from cronfan.store import deaths, inserts, item_changes, jobs, links, new_inputs, pipelines, runs
from cronfan.store.db.transaction import Tx
from cronfan.store.item_changes import Locked
from cronfan.store.links import Link, LinkKind
from cronfan.store.new_inputs import NewInput
from cronfan.store.runs import Run
from cronfan.store.tables import NO_RUN, items
from cronfan.store.tables import runs as runs_table

AGAIN = ":again"
"""Stands among the followers that an item is to redo, if `again` asked for it. Cancelled ones then start too."""

_NONE = "null"
_period = select(runs_table.c.period).where(runs_table.c.id == items.c.run_id).scalar_subquery().label("period")
_PARENTS = select(
    *items.c["id", "key", "generation", "payload", "result", "trace", "redo_followers"], _period
).add_columns(*items.c["item_group", "own_period", "again_from"])
_ONE_PARENT = _PARENTS.where(items.c.id == bindparam("item_id"))


def feed(tx: Tx, job: str, ids: Collection[int]) -> None:
    """For items that this transaction has just completed."""
    by_period = defaultdict(list)
    if len(ids) == 1:
        # Each ctx.session transaction comes here, and building a statement costs more than running it.
        found = tx.execute(_ONE_PARENT, {"item_id": next(iter(ids))})
    else:
        found = tx.execute(_PARENTS.where(tx.dialect.is_in(items.c.id, ids)).order_by(items.c.id))
    for parent in found.all():
        by_period[parent.period].append(parent)
    for link in links.from_parent(tx, job):
        for period, parents in by_period.items() if link.each else ():
            run = None if period is None else _open_run(tx, link.follower, period)
            if period is None or run is not None:
                redone = [parent for parent in parents if parent.generation]
                known = _update_known(tx, link, run, redone) if redone else ()
                _add(tx, link, run, [parent for parent in parents if parent.key not in known])


def add_missing(tx: Tx, link: Link, run: Run, parent: Run, after: int, limit: int) -> int | None:
    """Look at the parent's done items past an id, and feed those that a worker of format 1 did not.

    Returns the id at which to go on, or None at the end.
    """
    c, other = items.c, items.alias("follower").c
    fed = select(other.id).where(other.job == run.job, other.key == c.key, other.run_id == run.id).scalar_subquery()
    owed: Any = fed.is_(None)
    if link.kind is LinkKind.RESULT:
        owed &= c.result.is_(None) | (c.result != _NONE)
    query = select(c.id, owed).where(c.job == parent.job, c.state == ItemState.DONE)
    query = query.where(c.run_id <= parent.id, tx.dialect.beyond((c.run_id, c.id), (parent.id, after)))
    query = query.order_by(c.run_id, c.id).limit(tx.dialect.first(limit))
    page = tx.execute(tx.dialect.using(query, items, "cronfan_items_by_state")).all()
    if missing := [item_id for item_id, is_owed in page if is_owed]:
        _add(tx, link, run, tx.execute(_PARENTS.where(tx.dialect.is_in(c.id, missing)).order_by(c.id)).all())
        if run.life.reopened:
            pipelines.outdate_followers(tx, run)
    return int(page[-1].id) if len(page) == limit else None


def _open_run(tx: Tx, follower: str, period: str) -> Run | None:
    """None for a follower that was added after the parent's run had started."""
    run = runs.find_shared(tx, follower, period)
    if run is None or run.parent_run_id is None or run.life.pruned:
        return None
    # A command of format 1 reopens the parent's run and not its followers'.
    return run if run.life.is_open else pipelines.rescan(tx, runs.get(tx, run.id, lock=True))


def _input(link: Link, parent: Any) -> str | None:
    """The follower's payload. None if the parent passes nothing on, or its result is missing."""
    payload: str | None = parent.result if link.kind is LinkKind.RESULT else parent.payload
    return None if link.kind is LinkKind.RESULT and payload == _NONE else payload


def _result_is_missing(link: Link, parent: Any) -> bool:
    return link.kind is LinkKind.RESULT and parent.result is None


def _add(tx: Tx, link: Link, run: Run | None, parents: Sequence[Any]) -> None:
    run_id, by_trace = run.id if run else NO_RUN, defaultdict(list)
    for parent in parents:
        if (payload := _input(link, parent)) is not None:
            by_trace[parent.trace].append((parent.key, payload))
    groups = {parent.key: parent.item_group for parent in parents if parent.item_group is not None}

    def batch(rows: Sequence[tuple[str, str]], trace: str | None = None) -> inserts.Batch:
        new = inserts.Batch(link.follower, rows, run_id, trace)
        return inserts.grouped(new, groups, jobs.definition_or_default(tx, link.follower)) if groups else new

    add = item_changes.add_cancelled if run and run.life.cancelling else inserts.add
    added: dict[str, int] = {}
    for trace, rows in by_trace.items():
        added |= add(tx, batch(rows, trace))
    if rows := [(parent.key, _NONE) for parent in parents if _result_is_missing(link, parent)]:
        added |= (without_input := item_changes.add_cancelled(tx, batch(rows)))
        _die_of_missing_result(tx, link, without_input.values())
    fed = [(added[parent.key], parent) for parent in parents if parent.key in added]
    item_changes.set_periods(tx, {item_id: parent.own_period for item_id, parent in fed if parent.own_period})
    item_changes.mark_again(tx, [item_id for item_id, parent in fed if parent.again_from is not None])


def _die_of_missing_result(tx: Tx, link: Link, ids: Collection[int]) -> None:
    error = (
        f"The item of {link.parent} stored no result, because its worker's code lacked result=True. "
        f"`cronfan redo {link.parent}` with this key makes one"
    )
    item_changes.end_without_input(tx, ids, ItemState.DEAD, error)
    deaths.announce(tx, link.follower, jobs.definition_or_default(tx, link.follower).dead_hook, ids)


def _update_known(tx: Tx, link: Link, run: Run | None, redone: Sequence[Any]) -> set[str]:
    """Give the follower's existing items what their redone parents pass on now. Returns their keys."""
    run_id, parents = run.id if run else NO_RUN, {parent.key: parent for parent in redone}
    found = item_changes.lock(tx, inserts.find(tx, link.follower, run_id, list(parents)).values())
    item_changes.mark_again(tx, [item.id for item in found if parents[item.key].again_from is not None])
    cancelled, keys = bool(run and run.life.cancelling), {item.key for item in found}
    found = [item for item in found if not _restart_cancelled(tx, link, item, parents[item.key])]
    if unattempted := [item for item in found if item.first_attempt_at is None]:
        _replace_payloads(tx, link, [(item, parents[item.key]) for item in unattempted], run_cancelled=cancelled)
    if attempted := [item for item in found if item.first_attempt_at is not None]:
        inputs, earlier = {}, new_inputs.of_items(tx, [item.id for item in attempted])
        for item in attempted:
            payload, named = _input(link, parents[item.key]), _names(parents[item.key].redo_followers)
            promised = earlier[item.id].followers if item.id in earlier else None
            wanted = link.follower in named or promised is not None
            possible = payload is not None and not cancelled and item.state != ItemState.CANCELLED
            inputs[item.id] = NewInput(payload, named | (promised or set()) if wanted and possible else None)
        new_inputs.put(tx, link.follower, run_id, inputs)
        redo_pending(tx, link.follower, attempted)
    return keys


def _restart_cancelled(tx: Tx, link: Link, item: Locked, parent: Any) -> bool:
    """A cancel was meant for the earlier payload, and a change promises a start with the new one."""
    if item.state != ItemState.CANCELLED:
        return False
    payload, names = _input(link, parent), _names(parent.redo_followers)
    if AGAIN not in names or payload is None:
        return False
    item_changes.set_payloads(tx, {item.id: payload})
    new_inputs.discard(tx, [item.id])
    item_changes.start_generation(tx, link.follower, [item.id], names)
    return True


def _replace_payloads(tx: Tx, link: Link, pairs: Sequence[tuple[Locked, Any]], *, run_cancelled: bool) -> None:
    """For items that have not been attempted, each with its parent."""
    payloads, nothing, missing, renamed = {}, [], [], defaultdict(list)
    for item, parent in pairs:
        if (payload := _input(link, parent)) is not None:
            payloads[item.id] = payload
        elif not _result_is_missing(link, parent):
            nothing.append(item.id)
        elif item.state == ItemState.QUEUED:
            missing.append(item.id)
        elif not item.no_input:
            nothing.append(item.id)
        renamed[_names(item.redo_followers) | _names(parent.redo_followers)].append(item.id)
    item_changes.set_payloads(tx, payloads)
    # An operator's cancel must outlast the time without a payload, in which the item is cancelled anyway.
    by_order = [item.id for item, _ in pairs if item.state == ItemState.CANCELLED and not item.no_input]
    item_changes.cancel_when_ended(tx, set(by_order).intersection(nothing), stop=False)
    had_no_input = [item.id for item, _ in pairs if item.no_input and not item.cancelling and item.id in payloads]
    if run_cancelled:
        item_changes.cancel(tx, had_no_input)
    else:
        item_changes.revive(tx, link.follower, had_no_input, last_error=None, cause=None)
    error = f"The item of {link.parent} was redone, and passed nothing on"
    item_changes.end_without_input(tx, nothing, ItemState.CANCELLED, error)
    if missing:
        _die_of_missing_result(tx, link, missing)
    for names, ids in renamed.items():
        item_changes.name_followers(tx, ids, names)


def redo_pending(tx: Tx, job: str, locked: Sequence[Locked], *, cancelled: bool = False) -> list[int]:
    """Redo those of the items that wait for it and are not running. One that was cancelled meanwhile becomes stale."""
    inputs, groups = new_inputs.of_items(tx, [item.id for item in locked]), defaultdict(list)
    for item in locked:
        new = inputs.get(item.id)
        if new is None or new.followers is None or item.state == ItemState.RUNNING:
            continue
        if cancelled or item.state == ItemState.CANCELLED:
            new_inputs.put(tx, job, item.run_id, {item.id: NewInput(new.payload, None)})
        else:
            groups[new.followers].append(item.id)
    return [item_id for names, ids in groups.items() for item_id in new_inputs.redo(tx, job, ids, names)]


def _names(stored: str | None) -> frozenset[str]:
    return frozenset(json.loads(stored or "[]"))
