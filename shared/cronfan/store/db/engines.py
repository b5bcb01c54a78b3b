"""SQLAlchemy engines whose calls of the driver go through `Pooled`, and whose pools hold only sound connections."""

import math
import select
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from sqlalchemy import URL, Engine, QueuePool, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DisconnectionError

from cronfan.errors import SetupError
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.pooled import Pooled, ServedCheck
from cronfan.store.db.watchdog import Wait
from cronfan.store.dialects import Dialect
from cronfan.store.dialects.interface.connections import PoolUser
from cronfan.store.dialects.interface.driver import Begin, Limits, Peer

__all__ = ["PING_AFTER_SECONDS", "Begin", "MissingDriver", "Outages", "Pool"]

# Only a connection that has lain idle for this long is pinged, since a busy one would pay for every item.
PING_AFTER_SECONDS = 0.5
_MODES = {PoolUser.CRONFAN: None, PoolUser.HANDLER: Begin.HANDLER, PoolUser.SOURCE: Begin.SCAN}


class MissingDriver(SetupError):
    def __init__(self, extra: str | None) -> None:
        super().__init__(
            f"The driver for this database is missing: install cronfan with its `{extra}` extra, as cronfan[{extra}]"
        )


class Outages:
    """When, on the monotonic clock, any pool of one database last met trouble."""

    def __init__(self) -> None:
        self.last = -math.inf
        self.last_refusal = -math.inf
        """The server took no connection, or no write. Unlike a broken connection, that is not a handler's doing."""
        self.stale_before = -math.inf
        """Connections made before this may be silent, or lead to a server that has been demoted."""
        self.abandoned: deque[Peer] = deque()
        """A service's broken connections. The server may not have noticed, and then keeps their locks."""

    def note(self, *, refusal: bool, drop_connections: bool) -> None:
        self.last = time.monotonic()
        if refusal:
            self.last_refusal = self.last
        if drop_connections:
            self.stale_before = self.last


class Pool:
    def __init__(
        self,
        dialect: Dialect,
        url: URL,
        user: PoolUser,
        limits: Callable[[], Limits],
        outages: Outages,
        is_served: ServedCheck,
        *,
        create: bool,
    ) -> None:
        self._dialect, self._url, self._user, self._limits, self._outages = dialect, url, user, limits, outages
        self._is_served = None if user is PoolUser.CRONFAN else is_served
        sizes = {"pool_size": 0 if limits().owner else 5, "max_overflow": -1, "pool_use_lifo": True}
        try:
            arguments = dialect.engine_arguments(url, user, create=create)
            self.engine: Engine = create_engine(arguments.pop("url"), **arguments, poolclass=QueuePool, **sizes)
        except ImportError:
            raise MissingDriver(dialect.extra) from None
        self._route_driver_calls()
        event.listen(self.engine, "checkout", self._on_checkout)
        event.listen(self.engine, "checkin", self._on_checkin)
        event.listen(self.engine, "close", _on_close)
        event.listen(self.engine, "handle_error", self._on_error, retval=True)

    def _route_driver_calls(self) -> None:
        """SQLAlchemy reaches the driver through these methods, and turns what they raise into its own errors."""
        calls = self.engine.dialect
        vars(calls).update(
            connect=partial(self._connect, calls.connect),
            do_begin=lambda connection: Pooled.of(connection).begin(),
            do_commit=lambda connection: Pooled.of(connection).commit(),
            do_rollback=lambda connection: Pooled.of(connection).rollback(),
            set_isolation_level=partial(_set_isolation_level, calls.set_isolation_level),
            do_execute=partial(_execute, calls.do_execute),
            do_executemany=partial(_execute, calls.do_executemany),
        )

    def _connect(self, connect: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        limits = self._limits()
        try:
            driver = self._dialect.connect(partial(connect, *arguments, **options), self._url, self._user, limits)
            with ExitStack() as on_failure, Wait(driver, limits.connect):
                on_failure.callback(driver.raw.close)
                driver.check_arrival()
                on_failure.pop_all()
        except Exception:
            self._outages.note(refusal=True, drop_connections=False)
            raise
        # SQLAlchemy now sets the connection up, partly on the driver's own cursors. That ends with the checkout.
        Pooled(driver, limits, self._is_served).setup.begin()
        return driver.raw

    def _on_checkout(self, connection: Any, _record: object, _proxy: object) -> None:
        """On a `DisconnectionError`, the pool closes the connection and makes a new one."""
        pooled = Pooled.of(connection)
        pooled.mode, pooled.limits = _MODES[self._user], self._limits()
        if pooled.returned_at is None:
            pooled.setup.end()
            return
        idle = time.monotonic() - pooled.returned_at
        if pooled.driver.is_displaced():
            self._outages.note(refusal=False, drop_connections=False)
            raise DisconnectionError("the database was replaced")
        if pooled.connected_at < self._outages.stale_before or pooled.driver.is_expired(idle):
            raise DisconnectionError("the connection is too old")
        if (descriptor := pooled.driver.fileno()) is None:
            return
        # A service tries again after an error. An app does not, so it also looks for a server's goodbye.
        if idle > PING_AFTER_SECONDS or (not pooled.limits.owner and _is_readable(descriptor)):
            self._ping(pooled)

    def _ping(self, pooled: Pooled) -> None:
        try:
            with Wait(pooled.driver, pooled.limits.connect / 3):
                self.engine.dialect.do_ping(pooled.driver.raw)
        except self.engine.dialect.loaded_dbapi.Error as error:
            self._outages.note(refusal=False, drop_connections=True)
            raise DisconnectionError("the connection is dead") from error

    def _on_checkin(self, connection: Any, record: Any) -> None:
        if connection is not None:
            pooled = Pooled.of(connection)
            pooled.returned_at, pooled.check_transaction = time.monotonic(), None
            if not pooled.driver.is_clean():
                record.invalidate()

    def _on_error(self, context: ExceptionContext) -> BaseException | None:
        error, connection = context.sqlalchemy_exception, context.connection
        if error is None or connection is None or connection.closed or connection.invalidated:
            return None
        fault, pooled = fault_of(error), Pooled.of(connection.connection)
        if context.is_disconnect and pooled.limits.owner:
            self._outages.abandoned.append(pooled.driver)
        # An app may have made its own transaction read-only, but cronfan never does.
        refusal = fault is Fault.UNAVAILABLE or (
            fault is Fault.READ_ONLY_TRANSACTION and self._user is PoolUser.CRONFAN
        )
        if refusal or context.is_disconnect:
            self._outages.note(refusal=refusal, drop_connections=True)
            context.is_disconnect = True
            return None
        cause = pooled.real_cause(error, fault)
        return None if cause is error else cause


def _is_readable(descriptor: int) -> bool:
    readable = select.poll()
    readable.register(descriptor, select.POLLIN)
    return bool(readable.poll(0))


def _on_close(connection: Any, _record: object) -> None:
    Pooled.of(connection).check_transaction = None


def _execute(send: Callable[..., None], cursor: Any, statement: str, parameters: Any, context: Any = None) -> None:
    Pooled.of(cursor.connection).execute(partial(send, context=context), cursor, statement, parameters)


def _set_isolation_level(send: Callable[..., None], connection: Any, level: str) -> None:
    pooled = Pooled.of(connection)
    with Wait(pooled.driver, pooled.limits.answer):
        send(connection, level)
