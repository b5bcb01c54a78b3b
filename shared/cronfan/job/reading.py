"""Reading a job's items and results from the app's code."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from cronfan.admin import history, reports
from cronfan.admin.history import HistoryEntry
from cronfan.admin.reports import RunReport, Selection
from cronfan.context import current_context
from cronfan.durations import Duration, to_seconds
from cronfan.engine import results
from cronfan.errors import InvalidItem, UsageError
from cronfan.job import paging
from cronfan.job.base import JobBase, item_state
from cronfan.job.kept import kept_items
from cronfan.model import followers
from cronfan.model.item_states import ItemState
from cronfan.model.json_text import write_json
from cronfan.model.payloads import PayloadCodec
from cronfan.model.schedules import Period
from cronfan.sources import Key, key_text
from cronfan.store.db.transaction import from_row
from cronfan.store.items.inserts import Batch
from cronfan.store.items.query import Progress, StoredItem

Payload = TypeVar("Payload")
Result = TypeVar("Result")

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 0.25


@dataclass(frozen=True)
class ItemInfo(Generic[Payload, Result]):
    """A payload or result that no longer fits the handler's annotation is given as plain JSON."""

    id: int
    key: str
    period: str | None
    state: ItemState
    attempts: int
    generation: int
    payload: Payload
    result: Result | None
    progress: Progress | None
    last_error: str | None
    finished_at: datetime | None
    group: str | None
    waiting_for: str | None = None
    """While it waits: the name of the signal, or else of the sleep or gather."""
    erased: bool = False
    """Its payload and result are then None."""


class Reading(JobBase, Generic[Payload, Result]):
    def get(
        self, key: Key | None = None, period: str | None = None, *, id: int | None = None
    ) -> ItemInfo[Payload, Result] | None:
        """The item with this key in that period, or without one the enqueued item. Or else the item with this id."""
        if (key is None) == (id is None) or (id is not None and period is not None):
            raise UsageError(f"job {self.name!r}: name an item by its key, perhaps with a period, or by its id alone")
        item = reports.find_item(self._app, self.name, key, period, id)
        return self._info(item) if item else None

    async def get_async(
        self, key: Key | None = None, period: str | None = None, *, id: int | None = None
    ) -> ItemInfo[Payload, Result] | None:
        return await self._app._off_loop(lambda: self.get(key, period, id=id))

    def wait(
        self,
        key: Key | None = None,
        period: str | None = None,
        *,
        id: int | None = None,
        timeout: Duration | None = None,
    ) -> ItemInfo[Payload, Result]:
        """The item once it is done, dead or cancelled, or else TimeoutError. It need not exist yet."""
        waiter = _Waiter(self, key, period, id, timeout)
        while (item := waiter.look()) is None:
            time.sleep(waiter.pause)
        return item

    async def wait_async(
        self,
        key: Key | None = None,
        period: str | None = None,
        *,
        id: int | None = None,
        timeout: Duration | None = None,
    ) -> ItemInfo[Payload, Result]:
        waiter = _Waiter(self, key, period, id, timeout)
        while (item := await self._app._off_loop(waiter.look)) is None:
            await asyncio.sleep(waiter.pause)
        return item

    def runs(self) -> Iterator[RunReport]:
        """Newest first, read page by page."""
        return paging.all_runs(self._app, self.name)

    def list_items(
        self, period: str | None = None, *, state: str | None = None, group: Key | None = None, error: str | None = None
    ) -> Iterator[ItemInfo[Payload, Result]]:
        """Newest first, read page by page. Without a period, those of all periods and the enqueued ones."""
        chosen = Selection(self.name, period, error=error, group=None if group is None else key_text(group, "group"))
        only = None if state is None else item_state(state)
        return map(self._info, paging.all_items(self._app, chosen, state=only, reveal=True))

    def history(self, key: Key, *, limit: int = history.DEFAULT_LIMIT) -> list[HistoryEntry]:
        """What became of the key in each period, newest first."""
        return history.history(self._app, self.name, key, limit=limit)

    def _info(self, item: StoredItem) -> ItemInfo[Payload, Result]:
        payload = _typed(self._handler.codec, item.payload)
        result = None if item.result is None else _typed(self._handler.result_codec, item.result)
        return from_row(ItemInfo, item, payload=payload, result=result)

    def _results(
        self, period: Period | None, reader: str, key: object = None, group: object = None
    ) -> Iterator[tuple[str, Result]]:
        if not self.definition.result:
            raise UsageError(f"The job {self.name!r} keeps no results; give it result=True")
        if period is None:
            raise UsageError(f"Results are read by period, and an enqueued item has none; use {self.name}.get(key)")
        job = self._as_stored()
        if job.name in followers.fed_by([reader], definitions := job._app.definitions()):
            raise UsageError(f"The run of {self.name} cannot end before that of {reader}, which would wait for it")
        decode = self._handler.result_codec.decode
        only = None if key is None else key_text(key), None if group is None else key_text(group, "group")
        request = results.Request(job.name, period, reader, followers.awaiting(job.name, reader, definitions), *only)
        stored = results.read(self._app.database, request, self._store_with_outcome)
        return ((its_key, decode(result)) for its_key, result in stored)

    def _store_with_outcome(self, write: results.Write) -> None:
        """Like a handler's enqueue, since its session may hold the only write lock. A source writes at once."""
        database, kept = self._app.database, kept_items.get()
        if kept is None or kept.add(database, Batch(self.name, ()), lambda tx, _: write(tx)) is None:
            database.transact(write)


class _Waiter(Generic[Payload, Result]):
    def __init__(
        self,
        job: Reading[Payload, Result],
        key: Key | None,
        period: str | None,
        id: int | None,
        timeout: Duration | None,
    ) -> None:
        self._job, self._key, self._period, self._id = job, key, period, id
        seconds = math.inf if timeout is None else to_seconds(timeout, "timeout", allow_zero=True)
        self._deadline = time.monotonic() + seconds
        self.pause = _FIRST_PAUSE_SECONDS

    def look(self) -> ItemInfo[Payload, Result] | None:
        """The item if it has ended. Otherwise `pause` says when to look again."""
        self._refuse_kept()
        if drain := self._job._app._drain:
            # In the test kit nothing happens between two looks, so one has to do.
            self._deadline = 0
            if current_context.get() is None:
                drain()
        item = self._job.get(self._key, self._period, id=self._id)
        if item is not None and item.state not in (ItemState.QUEUED, ItemState.RUNNING):
            if item.period is not None:
                return item
            # Read once more, since a change may have gone all the way between the two looks.
            if not reports.is_coming(self._job._app, self._job.name, item.key) and item == self._job.get(id=item.id):
                return item
        if (left := self._deadline - time.monotonic()) <= 0:
            name = self._id if self._key is None else self._key
            raise TimeoutError(
                f"The item {name!r} of {self._job.name} {f'is still {item.state}' if item else 'does not exist'}"
            )
        self.pause = min(1.5 * self.pause, _LONGEST_PAUSE_SECONDS, left)
        return None

    def _refuse_kept(self) -> None:
        if not (kept := kept_items.get()):
            return
        job = self._job._as_stored()
        name, jobs = job.name, job._app.definitions()
        # A follower's item has the key of its parent's.
        origins = [name, *(other for other in jobs if name in followers.fed_by([other], jobs))]
        key = None if self._key is None else key_text(self._key)
        if self._id == 0 or (key and any(kept.has(origin, self._period, key) for origin in origins)):
            raise UsageError(
                f"This wait for {self._job.name} would never end: what a handler enqueues is stored only when the "
                "handler has ended. Enqueue the item with detached=True"
            )


def _typed(codec: PayloadCodec, plain: Any) -> Any:
    try:
        return codec.decode(write_json(plain))
    except InvalidItem:
        return plain
