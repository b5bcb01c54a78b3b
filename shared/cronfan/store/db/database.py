"""cronfan's database: its connections, transactions and clock."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, PendingRollbackError

from cronfan.errors import CronfanError
from cronfan.model import urls
from cronfan.settings import Settings
from cronfan.store.db.engines import Outages, Pool
from cronfan.store.db.faults import Fault, causes, fault_of
from cronfan.store.db.pooled import Pooled
from cronfan.store.db.transaction import Clock, Tx
from cronfan.store.dialects import dialect_named
from cronfan.store.dialects.interface.connections import PoolUser
from cronfan.store.dialects.interface.driver import Begin, Limits, Peer

log = logging.getLogger("cronfan.store")

T = TypeVar("T")

_COMMAND_SECONDS = 30
_REPORT_SECONDS = 600
_MIGRATION_SECONDS = 86_400
# However short the lease, a busy server gets this long to answer.
_SHORTEST_SECONDS = 5
_USERS: dict[Begin | None, PoolUser] = {Begin.HANDLER: PoolUser.HANDLER, Begin.SCAN: PoolUser.SOURCE}
_OUTAGES = (Fault.DISCONNECTED, Fault.UNAVAILABLE, Fault.READ_ONLY_TRANSACTION, Fault.REFUSED)
_timeout: ContextVar[float | None] = ContextVar("cronfan_database_timeout", default=None)


class Database:
    """`owner` is the id of a service's process, `clock` replaces the time in tests, `create` allows a new file."""

    any_thread = True
    """False if the threads of this process would not see each other's writes."""
    own_transactions = True
    """False if `write` may join a transaction of the app's, which keeps its locks for as long as the app likes."""

    def __init__(
        self, settings: Settings, *, owner: int | None = None, clock: Clock | None = None, create: bool = False
    ) -> None:
        self.settings = settings
        self.url = urls.database_url(settings.database_url)
        self.dialect = dialect_named(self.url.get_backend_name())
        self.clock = clock
        self.outages = Outages()
        self._owner, self._create = owner, create
        usual = max(settings.lease_seconds, _SHORTEST_SECONDS) if owner else _COMMAND_SECONDS
        self.usual_limits = self._limits_for(settings.database_timeout_seconds or usual)
        self._schema: str | None = None
        self._engines: dict[PoolUser, Engine] = {}
        self._pid = os.getpid()
        self._opening = threading.Lock()

    @property
    def last_outage(self) -> float:
        """The monotonic time at which a connection last broke or was refused, or the server took no write."""
        return self.outages.last

    @property
    def schema(self) -> str | None:
        """The schema that holds cronfan's tables, on a database with a search path. It is looked up once."""
        if self._schema is None and self.dialect.has_search_path:
            with self._connect(Begin.READ) as connection:
                self._schema = self.dialect.find_schema(Tx(connection, self.clock, False))
        return self._schema

    def engine(self, mode: Begin | None = None) -> Engine:
        """The engine of handlers or of sources, or else cronfan's own, on which each statement commits by itself."""
        user = _USERS.get(mode, PoolUser.CRONFAN)
        with self._opening:
            if self._pid != os.getpid():
                # The process has forked, and the pooled connections belong to its parent.
                for engine in self._engines.values():
                    engine.dispose(close=False)
                self._pid = os.getpid()
            if user not in self._engines:
                create = self._create and not self._engines
                pool = Pool(self.dialect, self.url, user, self._limits, self.outages, self.is_served, create=create)
                self._engines[user] = pool.engine
            return self._engines[user]

    @contextmanager
    def timeout(self, seconds: float) -> Iterator[None]:
        """Inside this block, wait that long for a new connection and for each statement, in place of the usual time."""
        outer = _timeout.set(seconds)
        try:
            yield
        finally:
            _timeout.reset(outer)

    def read(self) -> AbstractContextManager[Tx]:
        return self._transaction(Begin.READ)

    def survey(self) -> AbstractContextManager[Tx]:
        """`read`, for the store functions that count items. They get more time."""
        usual = self.usual_limits.answer
        return self._transaction(Begin.SURVEY, 2 * usual if self._owner else max(usual, _REPORT_SECONDS))

    def write(self, *, lock_wait: float | None = None) -> AbstractContextManager[Tx]:
        return self._transaction(Begin.WRITE, lock_wait=lock_wait)

    def write_once(self) -> AbstractContextManager[Tx]:
        """For the store functions that are a single statement on PostgreSQL, and need no BEGIN there."""
        return self._transaction(Begin.WRITE_ONCE)

    @contextmanager
    def migration(self, table_wait: float) -> Iterator[Tx]:
        """A transaction with time to rebuild a large table, while no other migration runs."""
        with self._transaction(Begin.MIGRATE, _MIGRATION_SECONDS) as tx, self.dialect.migration_lock(tx, table_wait):
            yield tx

    def transact(self, work: Callable[[Tx], T]) -> T:
        """Do the work in a transaction, again if the database picks it as a deadlock's victim."""
        while True:
            try:
                with self.write() as tx:
                    return work(tx)
            except DBAPIError as error:
                if fault_of(error) is not Fault.CONFLICT:
                    raise

    def is_outage(self, error: BaseException | None, *, since: float) -> bool:
        """Whether user code failed with the error of an outage, and this database has had one too."""
        if not any(isinstance(each, PendingRollbackError) or fault_of(each) in _OUTAGES for each in causes(error)):
            return False
        if self.last_outage < since:
            # The app's own connection may have met the outage before any of cronfan's did.
            self.takes_writes()
        return self.last_outage >= since

    def takes_writes(self) -> bool:
        """Try a write that changes nothing. False if the server refuses it, or the connection."""
        began = time.monotonic()
        with suppress(DBAPIError, CronfanError), self.write_once() as tx:
            tx.rows("UPDATE cronfan_lease SET term = term WHERE id < 0")
        return self.outages.last_refusal < began

    def is_served(self, peer: Peer, limits: Limits) -> bool:
        """Whether the server is still working on the statement of an app's connection."""
        if not self._owner:
            # Only a service's transactions carry the label by which the server can be asked about them.
            return True
        with self.timeout(limits.answer / 2), self.read() as tx:
            return peer.is_served(tx, limits)

    def close(self) -> None:
        for engine in self._engines.values():
            engine.dispose()
            # SQLAlchemy's own caches keep an engine alive, and its compiled statements would pile up in a test suite.
            engine.clear_compiled_cache()

    @contextmanager
    def _transaction(self, mode: Begin, seconds: float | None = None, lock_wait: float | None = None) -> Iterator[Tx]:
        schema = self.schema
        self._end_abandoned()
        with self._connect(mode, seconds, lock_wait) as connection, connection.begin():
            pooled = Pooled.of(connection.connection)
            tx = Tx(connection, self.clock, self.settings.notify, schema)
            tx.writers_waited = pooled.driver.writers_waited
            yield tx

    def _end_abandoned(self) -> None:
        """Free the locks of broken connections. Those that an outage keeps out of reach wait for the next call.

        The server's limit on idle transactions does not cover a handler's, nor one that broke in mid-statement.
        """
        while abandoned := self.outages.abandoned:
            try:
                peer = abandoned.popleft()
            except IndexError:
                # Another thread has taken the last one.
                return
            try:
                with self._connect(Begin.READ) as connection, connection.begin():
                    peer.end_on_server(Tx(connection, self.clock, False), self.usual_limits)
            except (DBAPIError, CronfanError) as error:
                if isinstance(error, CronfanError) or fault_of(error) in _OUTAGES:
                    abandoned.append(peer)
                    raise
                log.warning("Cannot end a broken connection on the server: %s", error.orig)

    def _connect(self, mode: Begin, seconds: float | None = None, lock_wait: float | None = None) -> Connection:
        """`seconds` is the time for each statement, unless the caller has set a `timeout`."""
        connection = self.engine().connect()
        pooled = Pooled.of(connection.connection)
        pooled.mode = mode
        if seconds and not _timeout.get():
            pooled.limits = self._limits_for(seconds)
        if mode is Begin.SURVEY:
            # A report locks no row, so a busy process can be allowed a longer pause between its statements.
            pooled.limits = replace(pooled.limits, idle=max(pooled.limits.idle, _COMMAND_SECONDS))
        if lock_wait:
            pooled.limits = replace(pooled.limits, lock=lock_wait)
        return connection

    def _limits(self) -> Limits:
        return self._limits_for(seconds) if (seconds := _timeout.get()) else self.usual_limits

    def _limits_for(self, seconds: float) -> Limits:
        # A frozen process loses its locks before its lease ends, so that its successor is not held up.
        idle = max(2, math.ceil(self.settings.lease_seconds * 2 / 3))
        # A service has other work to go on with, while a command can wait until a frozen process has lost its locks.
        return Limits(self._owner, seconds, seconds / 3 if self._owner else seconds * 2 / 3, idle)
