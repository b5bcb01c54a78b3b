"""cronfan's database: its connections, transactions and clock."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from sqlalchemy import Connection, Engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DBAPIError

from cronfan.model import urls
from cronfan.settings import Settings
from cronfan.store.db.engines import BEGIN, Begin, idle_limit, limit_mysql_idling, open_engine
from cronfan.store.db.transaction import Clock, Tx
from cronfan.store.dialects import dialect_named

T = TypeVar("T")
_CONNECTION_ERRORS = {"OperationalError", "InterfaceError", "IdleInTransactionSessionTimeout", "PendingRollbackError"}


class Database:
    """`owner` is the id of a service's process, `clock` replaces the time in tests, `create` allows a new file."""

    def __init__(
        self, settings: Settings, *, owner: int | None = None, clock: Clock | None = None, create: bool = False
    ) -> None:
        self.settings = settings
        self.url = urls.database_url(settings.database_url)
        self.dialect = dialect_named(self.url.get_backend_name())
        self.clock = clock
        self.last_outage = float("-inf")
        """The monotonic time at which a connection last broke or was refused."""
        self._owner, self._create = owner, create
        self._engines: dict[Begin | None, Engine] = {}
        self._pid = os.getpid()
        self._opening = threading.Lock()

    def engine(self, mode: Begin | None = None) -> Engine:
        """An engine whose transactions begin in this way. Without a mode, each statement commits by itself."""
        with self._opening:
            if not self._engines:
                base = open_engine(self.url, owner=self._owner, lease=self.settings.lease_seconds, create=self._create)
                event.listen(base, "handle_error", self._note_outage)
                self._engines = {None: base} | {each: base.execution_options(**{BEGIN: each}) for each in Begin}
            elif self._pid != os.getpid():
                # A web server has forked: the pooled connections belong to its parent.
                self._engines[None].dispose(close=False)
            self._pid = os.getpid()
            return self._engines[mode]

    def on(self, connection: Connection) -> Tx:
        return Tx(connection, self.clock, self.settings.notify)

    @contextmanager
    def read(self) -> Iterator[Tx]:
        with self.engine().connect() as connection:
            yield self.on(connection)

    @contextmanager
    def survey(self) -> Iterator[Tx]:
        """`read`, for the store functions that count items."""
        with self.engine(Begin.SURVEY if self.dialect.name == "postgresql" else None).begin() as connection:
            yield self.on(connection)

    @contextmanager
    def write(self) -> Iterator[Tx]:
        with self.engine(Begin.WRITE).begin() as connection:
            yield self.on(connection)

    def write_once(self) -> AbstractContextManager[Tx]:
        """For the store functions that are a single statement on PostgreSQL, and need no BEGIN there."""
        return self.read() if self.dialect.name == "postgresql" else self.write()

    def transact(self, work: Callable[[Tx], T]) -> T:
        """Do the work in a transaction, again if the database picks it as a deadlock's victim."""
        while True:
            try:
                with self.write() as tx:
                    return work(tx)
            except DBAPIError as error:
                if not is_deadlock(error):
                    raise

    def take_over(self, connection: Connection) -> Tx:
        """Continue a handler's transaction as cronfan's own, which must not keep its locks through a freeze."""
        if self.dialect.name == "mysql" and self._owner:
            limit_mysql_idling(connection, idle_limit(self.settings.lease_seconds))
        return self.on(connection)

    def is_outage(self, error: BaseException | None, *, since: float) -> bool:
        """Whether user code failed with a connection error while this database was failing too."""
        for _ in range(20):
            if error is None or self.last_outage < since:
                break
            # By name, so that the errors of any driver and of Django count too.
            if {kind.__name__ for kind in type(error).__mro__} & _CONNECTION_ERRORS:
                return True
            error = error.__cause__ or error.__context__
        return False

    def close(self) -> None:
        if self._engines:
            self._engines[None].dispose()

    def _note_outage(self, context: ExceptionContext) -> None:
        if context.is_disconnect or context.connection is None:
            self.last_outage = time.monotonic()


def is_deadlock(error: DBAPIError) -> bool:
    return getattr(error.orig, "sqlstate", None) == "40P01" or _mysql_code(error) == 1213


def is_missing_table(error: BaseException) -> bool:
    cause = getattr(error, "orig", None) or error.__cause__ or error
    code = getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)
    return code == "42P01" or cause.args[:1] == (1146,) or "no such table" in str(cause)


def is_refusal(error: BaseException) -> bool:
    """Whether the server is up and has turned down the user, the password or the database's name."""
    if not isinstance(error, DBAPIError):
        return False
    phrases = ("authentication failed", "does not exist", "no password supplied", "pg_hba.conf", "not a database")
    return _mysql_code(error) in (1044, 1045, 1049) or any(phrase in str(error.orig) for phrase in phrases)


def _mysql_code(error: DBAPIError) -> object:
    return next(iter(error.orig.args), None) if error.orig else None
