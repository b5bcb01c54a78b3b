"""Looking after Django's connections in cronfan's services, and around each item as Django does around a request."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django import db

from cronfan import Context, Reject, Snooze, Unavailable
from cronfan.errors import ConnectionLost
from cronfan.store.db.adopted import BROKEN, Adopted
from cronfan.store.db.database import Database
from cronfan.store.db.faults import causes, fault_of


def adopt(database: Database) -> None:
    """From now on, each thread's connection to the default database is watched like those of the service itself."""
    for connection in db.connections.all(initialized_only=True):
        connection.close()
        if connection.vendor == "postgresql":
            connection.close_pool()
    for settings in db.connections.settings.values():
        settings["CONN_HEALTH_CHECKS"] = True
    _watch(db.connections[db.DEFAULT_DB_ALIAS], database)
    # Django has no signal for a connection that is about to be opened, or that could not be.
    create = db.connections.create_connection
    db.connections.create_connection = lambda alias: (
        _watch(create(alias), database) if alias == db.DEFAULT_DB_ALIAS else create(alias)
    )


def _watch(connection: Any, database: Database) -> Any:
    adopted, plain = Adopted(database), type(connection)

    def close() -> None:
        # Django's pool would keep it, and lend it again.
        if connection.connection is not None and getattr(connection, "pool", None) and adopted.is_stale:
            connection.connection.close()
        plain.close(connection)

    @adopted.calling()
    def execute(send: Any, *statement: Any) -> Any:
        return send(*statement)

    connection.execute_wrappers.insert(0, execute)
    vars(connection).update(
        get_connection_params=lambda: plain.get_connection_params(connection) | adopted.arguments,
        get_new_connection=lambda given: adopted.connect(partial(plain.get_new_connection, connection, given)),
        is_usable=partial(adopted.is_sound, connection.is_usable),
        commit=adopted.calling()(connection.commit),
        rollback=adopted.calling()(connection.rollback),
        close=close,
        cronfan_calling=adopted.calling,
    )
    return connection


def watched(send: Callable[..., None], *statement: Any) -> None:
    """For cronfan's own statements on Django's connection, which pass its cursors by."""
    if note := getattr(db.connection, "cronfan_note", None):
        note(statement[1])
    with getattr(db.connection, "cronfan_calling", nullcontext)():
        send(*statement)


@contextmanager
def dropping_if_broken() -> Iterator[None]:
    """Around such statements, in any process. Django sees none of their errors, and would keep the connection."""
    if not db.connection.in_atomic_block:
        db.connection.close_if_health_check_failed()
    try:
        yield
    except Exception as error:
        if fault_of(error) in BROKEN:
            if db.connection.in_atomic_block:
                db.connection.close_at = time.monotonic()
            else:
                db.connection.close()
        raise


def close(*, even_sound: bool) -> None:
    """This thread's connections: those that Django would close after a request, or all."""
    for connection in db.connections.all(initialized_only=True):
        # Otherwise it holds a test's transaction.
        if not connection.in_atomic_block:
            connection.close() if even_sound else connection.close_if_unusable_or_obsolete()
            connection.queries_log.clear()


def after_scan() -> None:
    """The next scan may be a month away. An async source reaches the ORM through asgiref's one shared thread."""
    close(even_sound=True)
    SyncToAsync.single_thread_executor.submit(close, even_sound=True).result()


@contextmanager
def noticing_loss(kind: type[BaseException] = Exception) -> Iterator[None]:
    """If an error of this kind says that its connection is no good any more, the call costs the item no attempt."""
    try:
        yield
    except (ConnectionLost, Reject, Snooze, Unavailable):
        raise
    except Exception as error:
        if any(isinstance(each, kind) and fault_of(each) in BROKEN for each in causes(error)):
            raise ConnectionLost(f"Django's connection to the database failed: {error}") from error
        raise


def around_item(ctx: Context) -> Iterator[None]:
    close(even_sound=False)
    lost = False
    try:
        with noticing_loss(db.Error):
            yield
    except ConnectionLost:
        # One that has turned read-only would pass Django's check.
        lost = True
        raise
    finally:
        close(even_sound=lost)


def on_own_thread(awaitable: Awaitable[Any]) -> Awaitable[Any]:
    """The ORM serves async code from another thread. Each call gets one, and so connections, to itself."""
    tests_own = [each for each in db.connections.all(initialized_only=True) if any(map(is_tests, each.atomic_blocks))]

    async def call() -> Any:
        async with ThreadSensitiveContext() as context:
            try:
                for connection in tests_own:
                    connection.inc_thread_sharing()
                    await sync_to_async(db.connections.__setitem__)(connection.alias, connection)
                return await awaitable
            finally:
                # A call that has not used the ORM has no thread yet.
                if context in SyncToAsync.context_to_thread_executor:
                    await sync_to_async(close)(even_sound=True)
                for connection in tests_own:
                    connection.dec_thread_sharing()

    return call()


def is_tests(atomic_block: Any) -> bool:
    """Whether it is the transaction that a TestCase puts around a test."""
    return bool(atomic_block._from_testcase)
