"""A job: a handler with its options, and the ways to give it work."""

import asyncio
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from cronfan.admin import controls
from cronfan.admin.catalog import Catalog
from cronfan.context import Context
from cronfan.durations import Duration, to_seconds
from cronfan.errors import ConfigError, InvalidItem, UsageError
from cronfan.hooks import Event, FinishedRun, finish_hook, hook_handler
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.model.options import Named
from cronfan.runtime import tracing
from cronfan.sources import Item, Key, Scan, key_text
from cronfan.store import inserts
from cronfan.store.db.callers import callers_transaction

Payload = TypeVar("Payload")
Source = TypeVar("Source", bound=Callable[[Scan], Any])
FinishHook = TypeVar("FinishHook", bound=Callable[[Context, FinishedRun], Any])


class Enqueued(NamedTuple):
    id: int
    created: bool
    """False if the job already had an item with this key."""


class Owner(Catalog, Protocol):
    """What a job needs of its app."""

    def _add_hook(self, name: str, handler: Handler) -> None: ...


class Job(Named, Generic[Payload]):
    def __init__(self, app: Owner, name: str, handler: Handler, definition: Definition) -> None:
        self._app = app
        self.name = name
        self._handler = handler
        self.definition = definition
        self._source: Callable[[Scan], Any] | None = None
        self.__doc__ = handler.function.__doc__

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def __call__(self, *arguments: Any) -> Any:
        """Call the handler directly, as a plain function."""
        return self._handler.function(*arguments)

    def items(self, source: Source) -> Source:
        """Register the function that lists a run's items."""
        if self._source is not None:
            raise ConfigError(f"job {self.name!r} already has a source")
        self._source = source
        self.definition = replace(self.definition, has_source=True)
        return source

    def on_finish(self, hook: FinishHook) -> FinishHook:
        """Register a function to run, on a worker, each time a run succeeds or fails."""
        name = finish_hook(self.name)
        self._app._add_hook(name, Handler(name, hook_handler(hook), Event[FinishedRun]))
        self.definition = replace(self.definition, finish_hook=name)
        return hook

    def enqueue(
        self,
        payload: Payload | None = None,
        *,
        key: Key | None = None,
        session: object = None,
        run_at: datetime | None = None,
        delay: Duration | None = None,
    ) -> Enqueued:
        """Store one item. With `session`, it commits or rolls back with the caller's transaction."""
        if run_at is not None and delay is not None:
            raise InvalidItem(f"job {self.name!r}: give run_at or delay, not both")
        if run_at is not None and (not isinstance(run_at, datetime) or run_at.utcoffset() is None):
            raise InvalidItem(f"job {self.name!r}: run_at must be a datetime with a time zone, not {run_at!r}")
        seconds = 0 if delay is None else to_seconds(delay, "delay", allow_zero=True)
        row = self._encode(_random_key() if key is None else key, payload)
        return self._store([row], session, run_at, seconds)[0]

    async def enqueue_async(
        self,
        payload: Payload | None = None,
        *,
        key: Key | None = None,
        session: Any = None,
        run_at: datetime | None = None,
        delay: Duration | None = None,
    ) -> Enqueued:
        """`enqueue` for async code; `session` is an AsyncSession or AsyncConnection."""

        def store(sync_session: object) -> Enqueued:
            return self.enqueue(payload, key=key, session=sync_session, run_at=run_at, delay=delay)

        if session is None:
            return await asyncio.to_thread(store, None)
        if not hasattr(session, "run_sync"):
            raise UsageError(
                "enqueue_async takes an AsyncSession or AsyncConnection; with other sessions, call enqueue"
            )
        result: Enqueued = await session.run_sync(store)
        return result

    def enqueue_many(self, items: Iterable[Item | Payload], *, session: object = None) -> list[Enqueued]:
        """Store all of the items or none. A bare payload gets a random key."""
        rows = [
            self._encode(item.key, item.payload) if isinstance(item, Item) else self._encode(_random_key(), item)
            for item in items
        ]
        return self._store(rows, session, None, 0) if rows else []

    def run(self, period: str | None = None, *, extra: bool = False) -> controls.Started:
        """Make the run of `period`, by default the latest due one, unless it exists."""
        return controls.run(self._app, self.name, period, extra=extra)

    def _encode(self, key: object, payload: object) -> tuple[str, str]:
        """A key and a payload as they are stored."""
        try:
            return key_text(key), self._handler.codec.encode(payload)
        except InvalidItem as error:
            raise InvalidItem(f"job {self.name!r}: {error}") from None

    def _store(
        self, rows: list[tuple[str, str]], session: object, run_at: datetime | None, delay: float
    ) -> list[Enqueued]:
        batch = inserts.Batch(self.name, rows, trace=tracing.current_trace(), run_at=run_at, delay=delay)
        with callers_transaction(self._app.database, session, single_row=len(rows) == 1) as sql:
            created, ids = inserts.add_or_find(sql, batch)
        return [Enqueued(ids[key], created.pop(key, None) is not None) for key, _ in rows]


def _random_key() -> str:
    return os.urandom(16).hex()
