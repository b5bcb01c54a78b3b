"""cronfan's statements on Django's own connection, inside whichever transaction Django has open."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import cache, partial
from typing import Any

from django.db import connection, transaction
from sqlalchemy import Engine, NullPool, create_engine

from cronfan.errors import SetupError, UsageError
from cronfan.store.db.callers import CallersTx
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx
from cronfan.store.dialects.interface.driver import Begin
from cronfan_tools.django import connections, other_databases

# SQLAlchemy's name for each driver, by the driver's module.
_DRIVERS = {
    "psycopg": "postgresql+psycopg",
    "pymysql": "mysql+pymysql",
    "MySQLdb": "mysql+mysqldb",
    "sqlite3": "sqlite",
}
_READING = (Begin.READ, Begin.SURVEY)
_first_use = threading.Lock()


class _Borrowed:
    """This thread's connection, as SQLAlchemy sees it. Only Django ends its transactions, or closes it."""

    def __init__(self) -> None:
        connection.ensure_connection()
        self._raw = connection.connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def cursor(self) -> Any:
        """Django has the driver convert times to its own taste, which this cursor undoes."""
        cursor = self._raw.cursor()
        if connection.vendor == "sqlite":
            cursor.row_factory = _with_times_as_text
        elif connection.vendor == "postgresql":
            from psycopg.types.datetime import TimestamptzLoader

            cursor.adapters.register_loader("timestamptz", TimestamptzLoader)
        return cursor

    def _leave_to_django(self, *_: object, **__: object) -> None:
        pass

    commit = rollback = close = add_notice_handler = create_function = _leave_to_django


class BorrowedDatabase(Database):
    any_thread = False
    own_transactions = False

    @property
    def schema(self) -> None:
        """Django's search path finds the tables."""

    def engine(self, mode: Begin | None = None) -> Engine:
        if mode is Begin.HANDLER:
            raise UsageError(
                "ctx.session has connections of its own, which Django's tests cannot share: use atomic=True"
            )
        connection.ensure_connection()
        with _first_use:
            return _engine(type(connection.connection).__module__ if connection.vendor != "sqlite" else "sqlite3")

    @contextmanager
    def _transaction(self, mode: Begin, seconds: float | None = None, lock_wait: float | None = None) -> Iterator[Tx]:
        connection.validate_no_broken_transaction()
        writes = mode not in _READING
        if writes:
            self.dialect.refuse_own_lock(None)
            other_databases.refuse_open_transaction()
        # On SQLite, `atomic` may take the write lock, so a read goes without it where it can.
        atomic = transaction.atomic() if writes or connection.in_atomic_block else nullcontext()
        with connections.dropping_if_broken(), atomic, self.engine().connect() as borrowed:
            tx = Tx(borrowed, self.clock, False) if mode is Begin.MIGRATE else CallersTx(borrowed, self)
            if writes and mode is not Begin.MIGRATE and not self.dialect.concurrent_writers:
                # A transaction that reads first fails at once if another writes meanwhile. This one waits instead.
                tx.rows("UPDATE cronfan_lease SET term = term WHERE id < 0")
            yield tx


@cache
def _engine(module: str) -> Engine:
    if (driver := _DRIVERS.get(module.partition(".")[0])) is None:
        raise SetupError(f"cronfan cannot share Django's {module} connection: pip install 'cronfan[postgres]'")
    options = {"use_native_hstore": False} if driver.startswith("postgresql") else {}
    engine = create_engine(f"{driver}://", creator=_Borrowed, poolclass=NullPool, **options)
    for name in ("do_execute", "do_executemany"):
        setattr(engine.dialect, name, partial(connections.watched, getattr(engine.dialect, name)))
    return engine


def _with_times_as_text(_: object, row: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(value.isoformat(" ", "microseconds") if isinstance(value, datetime) else value for value in row)
