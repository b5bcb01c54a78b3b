"""Looking after Django's connections around each item, as Django does around each request."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import sync_to_async
from django import db

from cronfan import Context, Reject, Snooze, Unavailable
from cronfan.errors import ConnectionLost
from cronfan.store.db.faults import Fault, causes, fault_of


def close_stale() -> None:
    for connection in db.connections.all(initialized_only=True):
        # Otherwise it holds a test's transaction.
        if not connection.in_atomic_block:
            connection.close_if_unusable_or_obsolete()
            connection.queries_log.clear()


@contextmanager
def noticing_loss(kind: type[BaseException] = Exception) -> Iterator[None]:
    """If an error of this kind says that its connection broke, the call costs the item no attempt."""
    try:
        yield
    except (ConnectionLost, Reject, Snooze, Unavailable):
        raise
    except Exception as error:
        if any(isinstance(each, kind) and fault_of(each) is Fault.DISCONNECTED for each in causes(error)):
            raise ConnectionLost(f"Django's connection to the database broke: {error}") from error
        raise


def around_item(ctx: Context) -> Iterator[None]:
    close_stale()
    try:
        with noticing_loss(db.Error):
            yield
    finally:
        close_stale()


def around_async(handler: Callable[..., Any]) -> Callable[..., Any]:
    """The ORM serves async code from another thread, which has connections of its own."""

    @functools.wraps(handler)
    async def call(*arguments: Any) -> Any:
        try:
            return await handler(*arguments)
        finally:
            await sync_to_async(close_stale)()

    return call
