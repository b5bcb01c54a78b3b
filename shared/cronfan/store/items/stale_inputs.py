"""New payloads for items that had already been attempted when their parent's item was redone."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import case, exists, func, select

from cronfan.model.facts import Stale
from cronfan.model.item_states import InputState, ItemState
from cronfan.store.db.transaction import Tx
from cronfan.store.items import transitions as item_transitions
from cronfan.store.schema.tables import GATHERS, NO_RUN, gathers, items, new_inputs, runs

_state_of_item = select(items.c.state).where(items.c.id == new_inputs.c.item_id).scalar_subquery()
READY = select(new_inputs.c.job, new_inputs.c.run_id, new_inputs.c.item_id).where(
    new_inputs.c.state == InputState.PENDING, _state_of_item != ItemState.RUNNING
)


@dataclass(frozen=True)
class NewInput:
    payload: str | None
    followers: frozenset[str] | None
    """If the item is to be redone with it: the followers that are to be redone in turn."""
    revision: int | None = None


def of_items(tx: Tx, ids: Collection[int]) -> dict[int, NewInput]:
    c = new_inputs.c
    query = select(c.item_id, c.payload, c.redo_followers, c.revision).where(tx.dialect.is_in(c.item_id, ids))
    return {
        item_id: NewInput(payload, frozenset(json.loads(names)) if names else None, revision)
        for item_id, payload, names, revision in tx.execute(query)
    }


def stale_ids(tx: Tx, ids: Collection[int]) -> set[int]:
    c = new_inputs.c
    query = select(c.item_id).where(tx.dialect.is_in(c.item_id, ids), c.state == InputState.STALE)
    return set(tx.execute(query).scalars())


def undismissed_ids(tx: Tx, ids: Collection[int]) -> set[int]:
    c = new_inputs.c
    query = select(c.item_id).where(tx.dialect.is_in(c.item_id, ids), c.state != InputState.DISMISSED)
    return set(tx.execute(query).scalars())


def any_in_run(tx: Tx, job: str, run_id: int) -> bool:
    c = new_inputs.c
    query = select(c.item_id).where(c.state == InputState.STALE, c.job == job, c.run_id == run_id)
    return tx.execute(query.limit(1)).first() is not None


def put(tx: Tx, job: str, run_id: int, inputs: Mapping[int, NewInput]) -> None:
    discard(tx, inputs)
    rows = [
        {
            "item_id": item_id,
            "payload": new.payload,
            "revision": new.revision,
            "state": InputState.STALE if new.followers is None else InputState.PENDING,
            "redo_followers": None if new.followers is None else json.dumps(sorted(new.followers)),
        }
        for item_id, new in inputs.items()
    ]
    if rows:
        tx.execute(new_inputs.insert().values(job=job, run_id=run_id, since=tx.now), rows)


def redo(tx: Tx, job: str, ids: Collection[int], followers: Collection[str]) -> list[int]:
    """Redo locked items that are not running, with their newest payloads. Returns those that have one."""
    inputs = of_items(tx, ids)
    ids = [item_id for item_id in ids if item_id not in inputs or inputs[item_id].payload is not None]
    payloads = {item_id: (new.payload, new.revision) for item_id, new in inputs.items() if new.payload is not None}
    item_transitions.set_payloads(tx, payloads)
    discard(tx, payloads)
    item_transitions.start_generation(tx, job, ids, followers)
    return ids


def discard(tx: Tx, ids: Collection[int]) -> None:
    if ids:
        tx.execute(new_inputs.delete().where(tx.dialect.is_in(new_inputs.c.item_id, ids)))


def dismiss(tx: Tx, job: str, run_id: int) -> int:
    """The payloads stay, so that a later redo still uses them. `NO_RUN` stands for children too."""
    c = new_inputs.c
    where = c.run_id == run_id if run_id else (c.run_id == NO_RUN) | (c.run_id > GATHERS)
    update = new_inputs.update().where(c.state == InputState.STALE, c.job == job, where)
    return int(tx.execute(update.values(state=InputState.DISMISSED)).rowcount)


def stale(tx: Tx, job: str | None = None) -> list[Stale]:
    """The stale runs of one job or of all, and stale enqueued items and children under the period None."""
    c = new_inputs.c
    groups = select(c.job, c.run_id, func.min(c.since).label("since"), func.count().label("number"))
    is_parent = case((exists().where(gathers.c.item_id == c.item_id), 1), else_=0)
    groups = groups.add_columns(func.max(is_parent).label("parents"))
    groups = groups.where(c.state == InputState.STALE, *([c.job == job] if job else [])).group_by(c.job, c.run_id)
    found = groups.subquery().c
    period = select(runs.c.period).where(runs.c.id == found.run_id).scalar_subquery()
    rows = tx.execute(select(found.job, period, found.since, found.number, found.parents))
    with_items = [Stale(row[0], row[1], row[2], row[3], has_children=bool(row.parents)) for row in rows]
    whole = select(runs.c.job, runs.c.period, runs.c.stale_since, runs.c.pruned_at, runs.c.cancelling)
    whole = whole.where(runs.c.stale_since.is_not(None))
    return with_items + [
        Stale(name, key, since, None, pruned_at is not None, cancelled=cancelled)
        for name, key, since, pruned_at, cancelled in tx.execute(whole.where(runs.c.job == job) if job else whole)
    ]
