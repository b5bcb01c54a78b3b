"""What an item has done and waits for: its checkpoints, its children and its parent."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from cronfan.admin.catalog import Catalog
from cronfan.model.checkpoints import Checkpoint, Kind
from cronfan.model.item_states import ItemState
from cronfan.model.json_text import read_json
from cronfan.model.privacy.fields import masked, texts_of
from cronfan.model.privacy.texts import hide_in_json
from cronfan.store.db.transaction import Tx
from cronfan.store.items import checkpoints, gathers, query
from cronfan.store.items.gathers import Gather
from cronfan.store.items.query import Filter, StoredItem
from cronfan.store.jobs import revisions

_MOST_LISTED = 20


@dataclass(frozen=True)
class Relative:
    id: int
    job: str
    key: str
    state: ItemState


@dataclass(frozen=True)
class Children:
    job: str
    counts: dict[str, int]
    """By state."""
    unfinished: list[Relative]
    """Up to 20 of those that are not done, the dead ones first."""


@dataclass(frozen=True)
class Step:
    name: str
    kind: Kind
    state: Literal["done", "timed_out", "waiting", "abandoned"]
    """A wait is abandoned once its item is done or cancelled without it."""
    value: Any
    """A step's result, or the payload of the signal that came."""
    signal: str | None
    began_at: datetime | None
    deadline: datetime | None
    ended_at: datetime | None
    children: Children | None


@dataclass(frozen=True)
class Course:
    steps: list[Step]
    parent: Relative | None


def of_item(catalog: Catalog, item: StoredItem, *, reveal: bool = False) -> Course:
    names = catalog._stored(item.job)._names
    with catalog.database.survey() as tx:

        def relatives(ids: list[int]) -> list[Relative]:
            return [Relative(each.id, names.shown(each.job), each.key, each.state) for each in query.load(tx, ids)]

        def children(gather: Gather) -> Children:
            match = Filter(gather.job, gather.run_id)
            counts = {state.value: query.count(tx, match, [state]) for state in ItemState}
            states = ItemState.DEAD, ItemState.CANCELLED, ItemState.RUNNING, ItemState.QUEUED
            ids = [id_ for state in states for id_ in sorted(gathers.in_states(tx, gather, [state], _MOST_LISTED))]
            return Children(names.shown(gather.job), counts, relatives(ids[:_MOST_LISTED]))

        by_name = {each.name: children(each) for each in gathers.of_parent(tx, item.id, item.generation)}
        stored = checkpoints.of_item(tx, item.id, item.generation)
        values = _values(tx, item, stored, reveal)
        parents = relatives([each.item_id for each in gathers.by_run_id(tx, [item.run_id]).values()])
    steps = [_step(each, item, value, by_name.pop(each.name, None)) for each, value in zip(stored, values, strict=True)]
    # A gather has its checkpoint only once its last child is stored.
    unsealed = (Checkpoint(name, Kind.GATHER, len(stored)) for name in by_name)
    steps += [_step(each, item, None, by_name[each.name]) for each in unsealed]
    return Course(steps, parents[0] if parents else None)


def _values(tx: Tx, item: StoredItem, stored: list[Checkpoint], reveal: bool) -> list[Any]:
    values = [read_json(each.value) if each.value and each.kind is not Kind.GATHER else None for each in stored]
    if reveal or not values:
        return values
    fields = revisions.private_fields(tx)[item.job]
    texts = [text for each in query.load(tx, [item.id], reveal=True) for text in texts_of(each.payload, fields.payload)]
    # A later step may repeat, under any name, what the payload or an earlier step has as private.
    texts += [text for each, value in zip(stored, values, strict=True) for text in texts_of(value, each.private)]
    return [hide_in_json(masked(value, each.private), texts) for each, value in zip(stored, values, strict=True)]


def _step(stored: Checkpoint, item: StoredItem, value: Any, children: Children | None) -> Step:
    state: Literal["done", "timed_out", "waiting", "abandoned"]
    if stored.ended_at is None:
        state = "abandoned" if item.state in (ItemState.DONE, ItemState.CANCELLED) else "waiting"
    else:
        state = "timed_out" if stored.kind is Kind.WAIT_FOR and stored.sent_at is None else "done"
    times = stored.began_at, stored.deadline, stored.ended_at
    return Step(stored.name, stored.kind, state, value, stored.signal_name, *times, children)
