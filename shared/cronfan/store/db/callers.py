"""Joining the transaction of whoever calls `enqueue`: SQLAlchemy's, Django's, or else one of cronfan's own."""

import importlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection

from cronfan.errors import KeyConflict, SetupError, UsageError
from cronfan.store.db.database import Database
from cronfan.store.db.engines import MissingDriver
from cronfan.store.db.faults import is_missing_table
from cronfan.store.db.transaction import Sql, Tx, in_schema
from cronfan.store.dialects import dialect_named


class DjangoSql(Sql):
    def __init__(self, connection: Any, database: Database) -> None:
        schema = _schema_for(connection.vendor, database)
        super().__init__(dialect_named(connection.vendor), database.clock, database.settings.notify, schema)
        self._connection = connection

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        version = getattr(self._connection, "mysql_version", ())
        sql = in_schema(self.dialect.on_callers_connection(sql, version), self.schema)
        with self._connection.cursor() as cursor:
            cursor.execute(re.sub(r"(?<![:\w]):(\w+)", r"%(\1)s", sql), parameters)
            return list(cursor.fetchall()) if cursor.description else []


class CallersTx(Tx):
    def __init__(self, connection: Connection, database: Database) -> None:
        schema = _schema_for(connection.dialect.name, database)
        super().__init__(connection, database.clock, database.settings.notify, schema)

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        version = tuple(part for part in self.connection.dialect.server_version_info or () if isinstance(part, int))
        return super().rows(self.dialect.on_callers_connection(sql, version), parameters)


@contextmanager
def callers_transaction(database: Database, session: Any, *, single_row: bool) -> Iterator[Sql]:
    try:
        if session is None:
            with database.write_once() if single_row else database.write() as tx:
                yield tx
        elif hasattr(session, "vendor"):
            sql = DjangoSql(session, database)
            sql.dialect.refuse_own_lock(None)
            with _atomic(session.alias):
                yield sql
        else:
            tx = CallersTx(_connection_of(session), database)
            tx.dialect.refuse_own_lock(tx.connection)
            yield tx
    except Exception as error:
        if not is_missing_table(error):
            raise
        where = "the database of this session" if session is not None else "CRONFAN_DATABASE_URL"
        raise SetupError(f"cronfan's tables are missing from {where}: run `cronfan migrate` on it") from error


@contextmanager
def _atomic(alias: str) -> Iterator[None]:
    """Outside atomic() Django commits each statement, which would part an item from its outbox row."""
    with importlib.import_module("django.db.transaction").atomic(using=alias, savepoint=False):
        try:
            yield
            return
        except KeyConflict as error:
            conflict = error
    # Out here, since Django rolls back the caller's whole transaction if an error leaves the block.
    raise conflict


def _schema_for(dialect_name: str, database: Database) -> str | None:
    """An app that always passes its session need not have set cronfan's URL, nor installed cronfan's driver."""
    with suppress(MissingDriver):
        if dialect_named(dialect_name).name == database.dialect.name:
            return database.schema
    return None


def _connection_of(session: Any) -> Connection:
    if hasattr(session, "run_sync"):
        raise UsageError("With an AsyncSession, use `await job.enqueue_async(..., session=session)`")
    if isinstance(session, Connection):
        return session
    if callable(getattr(session, "connection", None)) and isinstance(connection := session.connection(), Connection):
        return connection
    raise UsageError(
        f"session must be a SQLAlchemy Session or Connection, or Django's connection, not {type(session).__name__}"
    )
