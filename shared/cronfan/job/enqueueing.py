"""Giving a job items from the app's code."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from cronfan.admin import amendments
from cronfan.admin.actors import Actor, actor
from cronfan.durations import Duration, to_seconds
from cronfan.errors import InvalidItem, UsageError
from cronfan.job.base import JobBase
from cronfan.model import enqueue_rules
from cronfan.runtime import tracing
from cronfan.sources import Item, Key, key_text, random_key
from cronfan.store import admission, changes, inserts
from cronfan.store.db.callers import callers_transaction
from cronfan.store.db.transaction import Tx

Payload = TypeVar("Payload")


class Enqueued(NamedTuple):
    id: int
    """With `again`, 0 until the scheduler has made the key's first item."""
    created: bool
    """False if the job already had an item with this key."""


class Enqueueing(JobBase, Generic[Payload]):
    def enqueue(
        self,
        payload: Payload | None = None,
        *,
        key: Key | None = None,
        session: object = None,
        run_at: datetime | None = None,
        delay: Duration | None = None,
        group: Key | None = None,
        again: bool = False,
        period: str | None = None,
        by: str | Actor | None = None,
    ) -> Enqueued:
        """Store one item. With `session`, it commits or rolls back with the caller's transaction.

        With `again`, a known key runs once more, with this payload.
        With `period`, the item is added to that run, and the audit trail names `by`.
        """
        if period is not None and key is None:
            raise UsageError(f"job {self.name!r}: an item of a period needs its key, or a repeat would add it twice")
        if again and (key is None or period is not None):
            raise UsageError(f"job {self.name!r}: again needs a key, and takes no period")
        if again or run_at is not None or delay is not None:
            self._check_rules(delayed=True, again=again)
        if run_at is not None and delay is not None:
            raise InvalidItem(f"job {self.name!r}: give run_at or delay, not both")
        if run_at is not None and (not isinstance(run_at, datetime) or run_at.utcoffset() is None):
            raise InvalidItem(f"job {self.name!r}: run_at must be a datetime with a time zone, not {run_at!r}")
        seconds = 0 if delay is None else to_seconds(delay, "delay", allow_zero=True)
        batch = self._batch([Item(random_key() if key is None else key, payload, group=group)], run_at, seconds)
        if again:
            with callers_transaction(self._app.database, session, single_row=False) as sql:
                item_id = changes.append(sql, batch)
            return Enqueued(item_id or 0, item_id is None)
        return self._store(batch, session)[0] if period is None else self._add_to_run(batch, session, period, actor(by))

    async def enqueue_async(
        self,
        payload: Payload | None = None,
        *,
        key: Key | None = None,
        session: Any = None,
        run_at: datetime | None = None,
        delay: Duration | None = None,
        group: Key | None = None,
        again: bool = False,
        period: str | None = None,
        by: str | Actor | None = None,
    ) -> Enqueued:
        """`enqueue` for async code; `session` is an AsyncSession or AsyncConnection."""

        def store(sync_session: object) -> Enqueued:
            return self.enqueue(
                payload,
                key=key,
                session=sync_session,
                run_at=run_at,
                delay=delay,
                group=group,
                again=again,
                period=period,
                by=by,
            )

        if session is None:
            return await self._app._off_loop(lambda: store(None))
        if not hasattr(session, "run_sync"):
            raise UsageError(
                "enqueue_async takes an AsyncSession or AsyncConnection; with other sessions, call enqueue"
            )
        result: Enqueued = await session.run_sync(store)
        return result

    def enqueue_many(self, items: Iterable[Item | Payload], *, session: object = None) -> list[Enqueued]:
        """Store all of the items or none. A bare payload gets a random key."""
        listed = [item if isinstance(item, Item) else Item(random_key(), item) for item in items]
        return self._store(self._batch(listed), session) if listed else []

    def _encode(self, key: object, payload: object) -> tuple[str, str]:
        """A key and a payload as they are stored."""
        try:
            return key_text(key), self._handler.codec.encode(payload)
        except InvalidItem as error:
            raise InvalidItem(f"job {self.name!r}: {error}") from None

    def _group(self, group: object) -> str:
        try:
            return key_text(group, "group")
        except InvalidItem as error:
            raise InvalidItem(f"job {self.name!r}: {error}") from None

    def _check_rules(self, **kinds: bool) -> None:
        enqueue_rules.check(self.name, self.definition, self._app.definitions, **kinds)

    def _batch(self, items: list[Item], run_at: datetime | None = None, delay: float = 0) -> inserts.Batch:
        self._check_rules(grouped=any(item.group is not None for item in items))
        rows = [self._encode(item.key, item.payload) for item in items]
        batch = inserts.Batch(self.name, rows, trace=tracing.current_trace(), run_at=run_at, delay=delay)
        # Backwards, since the first of two items with one key is the one that is stored.
        pairs = zip(reversed(rows), reversed(items), strict=True)
        groups = {row[0]: self._group(item.group) for row, item in pairs if item.group is not None}
        return inserts.grouped(batch, groups, self.definition) if groups else batch

    def _store(self, batch: inserts.Batch, session: object) -> list[Enqueued]:
        database = self._app.database
        stored = admission.add_to_many_groups(database, batch) if session is None and batch.parked else None
        if stored is None:
            with callers_transaction(database, session, single_row=len(batch.rows) == 1) as sql:
                stored = inserts.add_or_find(sql, batch)
        created, ids = stored
        return [Enqueued(ids[key], created.pop(key, None) is not None) for key, _ in batch.rows]

    def _add_to_run(self, batch: inserts.Batch, session: object, period: str, by: Actor) -> Enqueued:
        def add(tx: Tx) -> Enqueued:
            return Enqueued(*amendments.add_item(self._app, tx, batch, period, by))

        if session is None:
            return self._app.database.transact(add)
        with callers_transaction(self._app.database, session, single_row=False) as sql:
            if isinstance(sql, Tx):
                return add(sql)
        raise UsageError("An item of a period cannot join Django's transaction; enqueue it without a session")
