"""Giving a job items from the app's code."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from typing import Any, Generic, NamedTuple, Self, TypeVar

from cronfan.admin import amendments
from cronfan.admin.actors import Actor, actor
from cronfan.durations import Duration, to_seconds
from cronfan.engine import admitting, intake
from cronfan.errors import InvalidItem, UsageError
from cronfan.job.base import JobBase
from cronfan.job.kept import KeptItems, Write, kept_items
from cronfan.model import enqueue_rules
from cronfan.model.enqueue_rules import OnConflict, ignores_conflicts
from cronfan.runtime import tracing
from cronfan.sources import Item, Key, key_text, random_key
from cronfan.store.db.callers import callers_transaction
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.items import inserts
from cronfan.store.jobs import revisions as stored_revisions

Payload = TypeVar("Payload")
T = TypeVar("T")


class Enqueued(NamedTuple):
    id: int
    """0 until the item exists: a handler keeps it, or it goes through the inbox, as with `again`."""
    created: bool
    """False if the job already had an item with this key. For a kept item, only the same call's enqueues count."""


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
        detached: bool = False,
        on_conflict: OnConflict = "error",
    ) -> Enqueued:
        """Store one item. With `session`, it commits or rolls back with the caller's transaction.

        In a handler and without `session`, it is kept, and stored with the handler's outcome unless that is a failure.
        With `detached`, it commits at once.
        A known key with another payload raises KeyConflict, unless `on_conflict` is "ignore", which keeps the first.
        With `again`, a known key runs once more, with this payload.
        With `period`, the item is added to that run, and the audit trail names `by`.
        """
        if period is not None and key is None:
            raise UsageError(f"job {self.name!r}: an item of a period needs its key, or a repeat would add it twice")
        if again and (key is None or period is not None):
            raise UsageError(f"job {self.name!r}: again needs a key, and takes no period")
        ignore = ignores_conflicts(on_conflict, again=again)
        if again or run_at is not None or delay is not None:
            self._check_rules(delayed=True, again=again)
        if run_at is not None and delay is not None:
            raise InvalidItem(f"job {self.name!r}: give run_at or delay, not both")
        if run_at is not None and (not isinstance(run_at, datetime) or run_at.utcoffset() is None):
            raise InvalidItem(f"job {self.name!r}: run_at must be a datetime with a time zone, not {run_at!r}")
        seconds = 0 if delay is None else to_seconds(delay, "delay", allow_zero=True)
        batch = self._batch([Item(random_key() if key is None else key, payload, group=group)], run_at, seconds)
        job, batch = self._under_stored_name(batch, session, detached)
        if again:
            return job._add_change(batch, session, detached)
        if period is not None:
            return job._add_to_run(batch, session, detached, period, actor(by), ignore)
        return job._store(batch, session, detached, ignore)[0]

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
        detached: bool = False,
        on_conflict: OnConflict = "error",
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
                detached=detached,
                on_conflict=on_conflict,
            )

        return await self._from_async("enqueue", store, session)

    def enqueue_many(
        self,
        items: Iterable[Item | Payload],
        *,
        session: object = None,
        detached: bool = False,
        on_conflict: OnConflict = "error",
    ) -> list[Enqueued]:
        """Store all of the items or none. A bare payload gets a random key."""
        ignore = ignores_conflicts(on_conflict)
        listed = [item if isinstance(item, Item) else Item(random_key(), item) for item in items]
        if not listed:
            return []
        job, batch = self._under_stored_name(self._batch(listed), session, detached)
        return job._store(batch, session, detached, ignore)

    async def enqueue_many_async(
        self,
        items: Iterable[Item | Payload],
        *,
        session: Any = None,
        detached: bool = False,
        on_conflict: OnConflict = "error",
    ) -> list[Enqueued]:
        """`enqueue_many` for async code; `session` is an AsyncSession or AsyncConnection."""

        def store(sync_session: object) -> list[Enqueued]:
            return self.enqueue_many(items, session=sync_session, detached=detached, on_conflict=on_conflict)

        return await self._from_async("enqueue_many", store, session)

    async def _from_async(self, name: str, store: Callable[[object], T], session: Any) -> T:
        if session is None:
            return await self._app._off_loop(lambda: store(None))
        if not hasattr(session, "run_sync"):
            raise UsageError(f"{name}_async takes an AsyncSession or AsyncConnection; with other sessions, call {name}")
        result: T = await session.run_sync(store)
        return result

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
        revision = self._app.revisions[self.name].fingerprint
        trace, relayed = tracing.current_trace(), bool(self._app.database.settings.broker_url)
        batch = inserts.Batch(
            self.name, rows, trace=trace, run_at=run_at, delay=delay, revision=revision, relayed=relayed
        )
        groups = [None if item.group is None else self._group(item.group) for item in items]
        return inserts.with_groups(batch, groups, self.definition)

    def _under_stored_name(self, batch: inserts.Batch, session: object, detached: bool) -> tuple[Self, inserts.Batch]:
        # Beside a handler, whose session may hold the only write lock, the look-up only reads.
        is_kept = (kept := self._keeper(session, detached)) is not None and kept.takes(self._app.database, self.name)
        if (job := self._as_stored(None if is_kept else lambda: self._first_use(session, detached))) is self:
            return self, batch
        return job, replace(batch, job=job.name, revision=job._app.revisions[job.name].fingerprint)

    @contextmanager
    def _first_use(self, session: object, detached: bool = False) -> Iterator[Sql]:
        with callers_transaction(self._database(detached), session, single_row=True) as sql:
            stored_revisions.begin_writing(sql)
            yield sql

    def _store_revision(self, session: object, detached: bool) -> None:
        """Once for each process and job. A worker stores all of its code's revisions when it starts."""
        revisions, database = self._app.revisions, self._app.database
        if not revisions.is_stored(self.name, database):
            with callers_transaction(self._database(detached), session, single_row=True) as sql:
                revisions.store(self.name, database, sql)

    def _keeper(self, session: object, detached: bool) -> KeptItems | None:
        if detached and session is not None:
            raise UsageError(f"job {self.name!r}: give session or detached, not both")
        if session is not None or detached or (kept := kept_items.get()) is None or self._app._in_transaction():
            return None
        return kept

    def _keep(
        self, batch: inserts.Batch, session: object, detached: bool, write: Write, period: str | None = None
    ) -> list[Enqueued] | None:
        """None unless a handler's call takes the items. Neighbours whose `write` is equal become one batch."""
        if (kept := self._keeper(session, detached)) is None:
            return None
        are_new = kept.add(self._app.database, batch, write, period)
        return None if are_new is None else [Enqueued(0, is_new) for is_new in are_new]

    def _database(self, detached: bool) -> Database:
        return self._app._detached_database() if detached else self._app.database

    def _store(self, batch: inserts.Batch, session: object, detached: bool, ignore: bool) -> list[Enqueued]:
        add = self._add_or_ignore if ignore else self._add_or_refuse
        if kept := self._keep(batch, session, detached, add):
            return kept
        self._store_revision(session, detached)
        database = self._database(detached)
        stored = admitting.add_to_many_groups(database, batch, add) if session is None and batch.parked else None
        if stored is None:
            with callers_transaction(database, session, single_row=len(batch.rows) == 1) as sql:
                stored = add(sql, batch)
        return [Enqueued(*each) for each in stored]

    def _add_or_refuse(self, sql: Sql, batch: inserts.Batch) -> list[inserts.Stored]:
        return intake.add(sql, batch, self._handler.codec)

    def _add_or_ignore(self, sql: Sql, batch: inserts.Batch) -> list[inserts.Stored]:
        return intake.add(sql, batch, None)

    def _add_change(self, batch: inserts.Batch, session: object, detached: bool) -> Enqueued:
        # A function of its own each time, since a change is a batch of one.
        if kept := self._keep(batch, session, detached, lambda tx, one: intake.change(tx, one)):
            return kept[0]
        self._store_revision(session, detached)
        with callers_transaction(self._database(detached), session, single_row=False) as sql:
            return Enqueued(*intake.change(sql, batch)[0])

    def _add_to_run(
        self, batch: inserts.Batch, session: object, detached: bool, period: str, by: Actor, ignore: bool
    ) -> Enqueued:
        def add(tx: Tx, one: inserts.Batch = batch) -> Enqueued:
            return Enqueued(
                *amendments.add_item(self._app, tx, one, period, None if ignore else self._handler.codec, by)
            )

        if kept := self._keep(batch, session, detached, add, period):
            return kept[0]
        self._store_revision(session, detached)
        if session is None:
            return self._database(detached).transact(add)
        with callers_transaction(self._app.database, session, single_row=False) as sql:
            if isinstance(sql, Tx):
                return add(sql)
        raise UsageError("An item of a period cannot join Django's transaction; enqueue it without a session")
