"""Finding items. `claims`, `endings` and `transitions` change them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import product
from typing import Any

from sqlalchemy import func, select, union_all
from typing_extensions import TypedDict

from cronfan.model import causes
from cronfan.model.caps import AtLeast, Cap
from cronfan.model.item_states import ERASED, PARKED, InputState, ItemState
from cronfan.model.json_text import read_json
from cronfan.model.privacy.fields import PrivateFields, masked, texts_of
from cronfan.model.privacy.texts import hide, hide_in_json
from cronfan.store.db.hints import equals_in_order, unindexed
from cronfan.store.db.transaction import Tx, from_row
from cronfan.store.items import gathers, waits
from cronfan.store.items.counting import in_index_order, item_beyond
from cronfan.store.jobs import revisions
from cronfan.store.schema.tables import NO_RUN, attempts, group_items, items, new_inputs, progress, runs

Position = tuple[int, int]
"""A place in a list of items: run id, item id."""
_KEYS_PER_QUERY = 500

NOT_ERASED = items.c.payload != ERASED
LACKS_INPUT = items.c.no_input
HAS_INPUT = ~items.c.no_input & NOT_ERASED
MARKED_FOR_CANCELLING = items.c.cancelling
RUN_STATE = select(runs.c.state).where(runs.c.id == items.c.run_id).scalar_subquery()
"""For a query on items: the state of the item's run."""


@dataclass(frozen=True)
class Filter:
    job: str
    run_id: int | None = None
    keys: tuple[str, ...] | None = None
    error: str | None = None
    """Text that the last error contains, in any case."""
    exact_error: str | None = None
    item_id: int | None = None
    stale: bool = False
    """Only items whose parent has been redone since they ran."""
    group: str | None = None
    cause: str | None = None
    ids: tuple[int, ...] | None = None
    children_in: str | None = None
    """Only children with this period, which have no run."""

    @property
    def picks_items(self) -> bool:
        """Whether it takes some items out of a run rather than the run as a whole."""
        return (
            self.stale
            or self.ids is not None
            or self.children_in is not None
            or any(
                part is not None
                for part in (self.keys, self.error, self.exact_error, self.item_id, self.group, self.cause)
            )
        )

    def parts(self) -> list["Filter"]:
        """Filters that together match the same items, each with no more keys than one statement takes."""
        if self.keys is None:
            return [self]
        starts = range(0, len(self.keys), _KEYS_PER_QUERY)
        return [replace(self, keys=self.keys[start : start + _KEYS_PER_QUERY]) for start in starts]


class Progress(TypedDict):
    """What a handler last told `ctx.progress`."""

    done: float
    total: float | None


@dataclass(frozen=True)
class StoredItem:
    id: int
    job: str
    period: str | None
    key: str
    state: ItemState
    attempts: int
    payload: Any
    finished_at: datetime | None
    last_error: str | None
    created_at: datetime
    due_at: datetime
    first_attempt_at: datetime | None
    started_at: datetime | None
    run_id: int
    generation: int
    result: Any
    progress: Progress | None
    group: str | None
    erased: bool
    waiting_for: str | None
    """While it waits: the name of the signal, or else of the sleep or gather."""

    @property
    def position(self) -> Position:
        return self.run_id, self.id


@dataclass(frozen=True)
class Attempt:
    number: int
    ending: str
    worker: str
    started_at: datetime
    finished_at: datetime
    seconds: float | None
    error: str | None
    traceback: str | None
    exit_code: int | None
    output: str | None


@dataclass(frozen=True)
class ErrorGroup:
    job: str
    error: str
    """If the items' errors differ, what they have in common."""
    count: int
    last_at: datetime
    example_id: int


def positions(
    tx: Tx, match: Filter, states: Collection[ItemState], limit: int, before: Position | None = None
) -> list[Position]:
    """Matching items, newest first. One statement reads all states, so an item that moves between them is seen."""
    c, found = items.c, set[Position]()
    for part in match.parts():
        walks = []
        for state in states:
            query = _matching(tx, select(c.run_id, c.id), part, state)
            if before is not None:
                query = query.where(tx.dialect.beyond((c.run_id, c.id), before, descending=True))
            # Left to sort, a database might walk the whole index by state to find a few keys.
            if part.keys is None:
                query = query.order_by(c.run_id.desc(), c.id.desc()).limit(tx.dialect.first(limit))
                query = tx.dialect.using(query, items, "cronfan_items_by_state")
            walks.append(select(query.subquery()))
        found.update((run_id, item_id) for run_id, item_id in tx.execute(union_all(*walks)))
    return sorted(found, reverse=True)[:limit]


def count_by_run(tx: Tx, match: Filter, states: Collection[ItemState], *where: Any) -> Counter[int]:
    counts = Counter[int]()
    for part, state in product(match.parts(), states):
        query = _matching(tx, select(items.c.run_id, func.count()), part, state).where(*where)
        counts.update(dict(tx.execute(query.group_by(items.c.run_id)).all()))
    return counts


def count(tx: Tx, match: Filter, states: Collection[ItemState], *where: Any) -> int:
    return count_by_run(tx, match, states, *where).total()


def unmatched_keys(tx: Tx, match: Filter, states: Collection[ItemState]) -> list[str]:
    """The filter's keys for which it finds no item in these states."""
    if match.keys is None:
        return []
    queries = (_matching(tx, select(items.c.key), part, state) for part, state in product(match.parts(), states))
    found = {key for query in queries for key in tx.execute(query).scalars()}
    return [key for key in match.keys if key not in found]


def count_attempted_followers(
    tx: Tx, match: Filter, states: Collection[ItemState], follower: str, follower_run_id: int
) -> int:
    """How many of the matching items have an item of the follower, with their key, that has been attempted."""
    other = items.alias("follower").c
    attempted = select(other.first_attempt_at).where(other.job == follower, other.key == items.c.key)
    return count(tx, match, states, attempted.where(other.run_id == follower_run_id).scalar_subquery().is_not(None))


def earliest_start(tx: Tx, job: str, run_id: int) -> datetime | None:
    """When the first of the run's done and running items began its last attempt."""
    c = items.c
    where = c.job == job, c.state.in_([ItemState.DONE, ItemState.RUNNING]), c.run_id == run_id
    began: datetime | None = tx.execute(select(func.min(c.started_at)).where(*where)).scalar()
    return began


def ids_with_key(tx: Tx, jobs: Collection[str], key: str, limit: int) -> list[int]:
    found = tx.execute(select(items.c.id).where(items.c.job.in_(jobs), items.c.key == key)).scalars()
    return sorted(found, reverse=True)[:limit]


def ids_in_runs(tx: Tx, job: str, key: str, run_ids: Collection[int]) -> list[int]:
    c = items.c
    query = select(c.id, c.run_id).where(c.job == job, c.key == key)
    rows = tx.execute(query.where((c.run_id == NO_RUN) | (c.run_id >= min(filter(None, run_ids), default=0))))
    wanted = set(run_ids)
    return [item_id for item_id, run_id in rows if run_id in wanted]


def children_with_key(tx: Tx, job: str, key: str) -> list[tuple[int, str | None]]:
    """Ids and periods, newest first."""
    c = items.c
    query = select(c.id, gathers.period_of(c.run_id)).where(c.job == job, c.key == key, c.run_id > gathers.GATHERS)
    return list(tx.execute(query.order_by(c.run_id.desc())))


def load(tx: Tx, ids: Sequence[int], *, reveal: bool = False) -> list[StoredItem]:
    """The items that exist, in the order of the ids. Their private fields are masked, unless `reveal`."""
    period = gathers.period_of(items.c.run_id).label("period")
    # The report of an earlier attempt says nothing about the present one.
    current = (progress.c.token == items.c.token) | (items.c.state == ItemState.DONE)
    report = select(progress.c.report).where(progress.c.item_id == items.c.id, current).scalar_subquery()
    place = select(group_items.c.due_at).where(group_items.c.item_id == items.c.id).scalar_subquery()
    query, found = select(items, period, report.label("progress"), place.label("due_in_group")), {}
    query = query.add_columns(waits.subject(tx.now_sql).label("waiting_for"))
    for start in range(0, len(ids), 1000):
        for row in tx.execute(query.where(tx.dialect.is_in(items.c.id, ids[start : start + 1000]))):
            values = {name: read_json(getattr(row, name) or "null") for name in ("payload", "result", "progress")}
            values["erased"] = row.payload == ERASED
            if row.due_at == PARKED:
                values["due_at"] = max(row.due_in_group or row.created_at, row.created_at)
            found[row.id] = from_row(StoredItem, row, state=ItemState(row.state), group=row.item_group, **values)
    if found and not reveal and (private := revisions.private_fields(tx)):
        found = {item.id: _masked(item, private[item.job]) for item in found.values()}
    return [found[item_id] for item_id in ids if item_id in found]


def _masked(item: StoredItem, fields: PrivateFields) -> StoredItem:
    """A result or an error may repeat a value of the payload under any name."""
    values = list(texts_of(item.payload, fields.payload))
    result = hide_in_json(masked(item.result, fields.result), values)
    error = item.last_error and hide(item.last_error, values)
    return replace(item, payload=masked(item.payload, fields.payload), result=result, last_error=error)


def attempts_of(tx: Tx, item_id: int, limit: int = 100) -> list[Attempt]:
    """The last attempts, oldest first."""
    query = select(*(attempts.c[name] for name in Attempt.__annotations__)).where(attempts.c.item_id == item_id)
    return [Attempt(*row) for row in tx.execute(query.order_by(attempts.c.id.desc()).limit(limit))][::-1]


def last_tracebacks(tx: Tx, ids: Collection[int]) -> dict[int, str | None]:
    c = attempts.c
    last = (
        tx.execute(select(func.max(c.id)).where(tx.dialect.is_in(c.item_id, ids)).group_by(c.item_id)).scalars().all()
    )
    rows = tx.execute(select(c.item_id, c.output, c.traceback).where(tx.dialect.is_in(c.id, last)))
    return {item_id: output or traceback for item_id, output, traceback in rows}


def like(tx: Tx, match: Filter, example_id: int) -> Filter | None:
    """The filter, narrowed to the example's error group. None if the job has no such item with an error."""
    cause = tx.execute(select(items.c.cause).where(items.c.id == example_id, items.c.job == match.job)).scalar()
    return replace(match, cause=cause) if cause else None


def dead_groups(
    tx: Tx, jobs: Collection[str], text: str | None, limit: int, offset: int, cap: Cap | None
) -> list[ErrorGroup]:
    """Dead items by job and cause, the largest group first. If they are more than the cap, only some are grouped."""
    where = items.c.job.in_(jobs), items.c.state == ItemState.DEAD
    columns = items.c.id, items.c.job, items.c.last_error, items.c.cause, items.c.finished_at
    if cap is None or tx.execute(select(item_beyond(cap, *where))).scalar() is None:
        return _groups(tx, select(*columns).where(*where), text, limit, offset)
    groups = _groups(tx, in_index_order(*columns).where(*where).limit(cap.most // 2), text, limit, offset)
    cap.reached = True
    return [replace(group, count=AtLeast(group.count)) for group in groups]


def _groups(tx: Tx, dead: Any, text: str | None, limit: int, offset: int) -> list[ErrorGroup]:
    c = dead.subquery().c
    query = select(c.job, func.min(c.last_error), func.max(c.last_error), func.count())
    query = query.add_columns(func.max(c.finished_at), func.max(c.id))
    if text is not None:
        query = query.where(c.last_error.icontains(text, autoescape=True))
    query = query.group_by(c.job, c.cause)
    query = query.order_by(func.count().desc(), func.max(c.id).desc()).limit(limit).offset(offset)
    return [
        ErrorGroup(job, first if first == last else causes.pattern(first), *rest)
        for job, first, last, *rest in tx.execute(query)
    ]


def deaths(tx: Tx, jobs: Collection[str]) -> dict[int, tuple[str, datetime]]:
    """Every dead item's job and time of death, by id."""
    c = items.c
    rows = tx.execute(select(c.id, c.job, c.finished_at).where(c.job.in_(jobs), c.state == ItemState.DEAD))
    return {item_id: (job, died_at) for item_id, job, died_at in rows}


def _matching(tx: Tx, query: Any, match: Filter, state: ItemState) -> Any:
    c = items.c
    query = query.where(c.job == match.job)
    if match.keys is None:
        query = query.where(c.state == state)
    else:
        query = query.where(c.key.in_(match.keys), unindexed(c.state) == state)
    if match.stale:
        query = query.where(c.id.in_(select(new_inputs.c.item_id).where(new_inputs.c.state == InputState.STALE)))
    if match.run_id is not None:
        query = query.where(equals_in_order(c.run_id, match.run_id))
    if match.children_in is not None:
        query = query.where(c.run_id.in_(gathers.run_ids_in(match.children_in)))
    if match.group is not None:
        query = query.where(c.item_group == match.group)
    if match.cause is not None:
        query = query.where(c.cause == match.cause)
    if match.item_id is not None:
        query = query.where(c.id == match.item_id)
    if match.ids is not None:
        query = query.where(c.id.in_(match.ids))
    if match.error is not None:
        query = query.where(c.last_error.icontains(match.error, autoescape=True))
    if match.exact_error is not None:
        query = query.where(tx.dialect.exactly(c.last_error) == tx.dialect.exactly(match.exact_error))
    return query


def last_worker(tx: Tx, item_id: int) -> int | None:
    """The id of the worker process that claimed the item last."""
    worker_id: int | None = tx.execute(select(items.c.worker_id).where(items.c.id == item_id)).scalar()
    return worker_id


def dead_without_input(tx: Tx, job: str, limit: int) -> list[tuple[str | None, str, datetime]]:
    """Period, key and time of death."""
    c = items.c
    period = gathers.period_of(c.run_id)
    query = in_index_order(period, c.key, c.finished_at).where(c.job == job, c.state == ItemState.DEAD, c.no_input)
    return list(tx.execute(query.limit(limit)))
