"""A connection in use, with the database's clock."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Table,
    literal_column,
    text,
)
from sqlalchemy.exc import OperationalError

from cronfan.store.dialects import Dialect, dialect_named
from cronfan.store.dialects.postgresql.queries import CHANNEL
from cronfan.store.types import UtcTime, as_utc

Clock = Callable[[], datetime]
Record = TypeVar("Record")

_statement = lru_cache(maxsize=256)(text)


def array_text(numbers: Collection[int]) -> str:
    """A PostgreSQL array literal, which is built many times faster than the driver adapts a list."""
    return "{" + ",".join(map(str, numbers)) + "}"


def from_row(kind: type[Record], row: Any, /, **converted: Any) -> Record:
    """A dataclass, filled from the columns that are named like its fields."""
    return kind(**{name: getattr(row, name) for name in kind.__annotations__} | converted)


class Sql:
    """Runs plain SQL with `:name` parameters. That is all that storing items needs from a caller's connection."""

    def __init__(self, dialect: Dialect, clock: Clock | None, notify: bool) -> None:
        self.dialect = dialect
        self.notify = notify and dialect.name == "postgresql"
        self._clock = clock

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        raise NotImplementedError

    @property
    def set_time(self) -> datetime | None:
        """The time, if a test has replaced the database's clock."""
        return self._clock() if self._clock else None

    @cached_property
    def now(self) -> datetime:
        """The database's time when this transaction first asked for it."""
        if self._clock or not self.dialect.now_function:
            return as_utc(self.set_time or datetime.now(UTC))
        return as_utc(self.rows(f"SELECT {self.dialect.now_function}")[0][0])


class Tx(Sql):
    def __init__(self, connection: Connection, clock: Clock | None, notify: bool) -> None:
        super().__init__(dialect_named(connection.dialect.name), clock, notify)
        self.connection = connection

    def execute(self, statement: Executable, parameters: Any = None) -> Any:
        # SQLAlchemy 2.0 and 2.1 spell the type of a result with unknown columns differently.
        return self.connection.execute(statement, parameters)

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        result = self.connection.execute(_statement(sql), parameters)
        return result.all() if result.returns_rows else []

    @property
    def now_sql(self) -> ColumnElement[datetime]:
        """The time as an expression, which saves asking for it."""
        if self._clock or not self.dialect.now_function:
            return self.dialect.time_literal(self.now)
        return literal_column(self.dialect.now_function, UtcTime)

    def delete(self, table: Table, ids: Collection[int]) -> None:
        if ids:
            self.execute(self.dialect.delete(table, ids))

    def insert_missing(self, table: Table, rows: list[dict[str, Any]]) -> None:
        """Insert the rows whose primary key is new."""
        names = list(rows[0])
        values, ending = ", ".join(f":{name}" for name in names), self.dialect.skip_known_rows.format(column=names[0])
        self.execute(_statement(f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({values}) {ending}"), rows)

    def wake(self, job: str) -> None:
        """On commit, tell whoever listens that the job has outbox rows."""
        if self.notify:
            self.rows("SELECT pg_notify(:channel, :job)", {"channel": CHANNEL, "job": job})

    def evict(self, owner: int) -> None:
        """End the open transactions of a process that was given up, so that its locks go."""
        if self.dialect.name == "postgresql":
            self.rows(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE application_name = :name AND usename = session_user AND pid <> pg_backend_pid()",
                {"name": f"cronfan-{owner}"},
            )
        elif self.dialect.name == "mysql":
            theirs = "is_used_lock(concat(:label, id)) IS NOT NULL AND id <> connection_id()"
            query = f"SELECT id FROM information_schema.processlist WHERE {theirs}"
            for (connection_id,) in self.rows(query, {"label": f"cronfan-{owner}-"}):
                # It may have closed by itself meanwhile.
                with suppress(OperationalError):
                    self.connection.exec_driver_sql(f"KILL {int(connection_id)}")
