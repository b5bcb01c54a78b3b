"""A connection in use, with the clock and the places where the dialects differ."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeVar

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    Table,
    Text,
    and_,
    any_,
    cast,
    func,
    literal,
    or_,
    select,
    text,
    tuple_,
)
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.exc import OperationalError

from cronfan.errors import UsageError
from cronfan.store.types import UtcTime, as_utc

Dialect = Literal["postgresql", "mysql", "sqlite"]
Clock = Callable[[], datetime]
Record = TypeVar("Record")
Query = TypeVar("Query", bound=Any)

CHANNEL = "cronfan"
_NOW = {"postgresql": "statement_timestamp()", "mysql": "utc_timestamp(6)"}
_statement = lru_cache(maxsize=256)(text)


def dialect_named(name: str) -> Dialect:
    known: dict[str, Dialect] = {"postgresql": "postgresql", "mysql": "mysql", "mariadb": "mysql", "sqlite": "sqlite"}
    if name not in known:
        raise UsageError(f"cronfan runs on PostgreSQL, MySQL, MariaDB and SQLite, not on {name}")
    return known[name]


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
        self.notify = notify and dialect == "postgresql"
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
        if self._clock or self.dialect == "sqlite":
            return as_utc(self.set_time or datetime.now(UTC))
        return as_utc(self.rows(f"SELECT {_NOW[self.dialect]}")[0][0])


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
        if self._clock or self.dialect == "sqlite":
            now = literal(self.now, UtcTime)
            # PyMySQL sends a time as text, and text is what would come back.
            return now.cast(UtcTime) if self.dialect == "mysql" else now
        if self.dialect == "mysql":
            return func.utc_timestamp(text("6"), type_=UtcTime)
        return func.statement_timestamp(type_=UtcTime)

    def among(self, column: ColumnElement[int], numbers: Collection[int]) -> ColumnElement[bool]:
        if self.dialect != "postgresql":
            return column.in_(list(numbers))
        # Behind a subquery the planner cannot see how many there are, and never prefers to read the whole table.
        array = ARRAY(BigInteger)
        return column == any_(select(cast(literal(array_text(numbers), Text), array)).scalar_subquery().cast(array))

    def first(self, count: int) -> Any:
        """A LIMIT under which PostgreSQL walks the ordered index, even if its statistics are of an empty table."""
        return select(literal(count)).scalar_subquery() if self.dialect == "postgresql" else count

    def using(self, query: Query, table: Table, index: str = "PRIMARY") -> Query:
        """Pin MySQL to an index. Scanning a small table instead, it would wait on rows that others have locked."""
        hinted: Query = query.with_hint(table, f"FORCE INDEX ({index})", "mysql")
        return hinted

    def beyond(self, columns: tuple[Any, Any], values: tuple[Any, Any], *, descending: bool = False) -> Any:
        """The rows past a position in a two-column order, written so that the index is entered there."""
        (major, minor), (at, within) = columns, values
        if self.dialect == "mysql" and descending:
            return or_(major < at, and_(major == at, minor < within))
        if self.dialect == "mysql":
            return or_(major > at, and_(major == at, minor > within))
        position = tuple_(literal(at, major.type), literal(within, minor.type))
        return tuple_(major, minor) < position if descending else tuple_(major, minor) > position

    def delete(self, table: Table, ids: Collection[int]) -> None:
        if ids and self.dialect == "mysql":
            listed = ",".join(str(int(number)) for number in ids)
            # Only this form of DELETE takes the hint that `using` explains.
            self.connection.exec_driver_sql(
                f"DELETE t FROM {table.name} t FORCE INDEX (PRIMARY) WHERE id IN ({listed})"
            )
        elif ids:
            self.execute(table.delete().where(self.among(table.c.id, ids)))

    def insert_missing(self, table: Table, rows: list[dict[str, Any]]) -> None:
        """Insert the rows whose primary key is new."""
        names = list(rows[0])
        clash = "ON CONFLICT DO NOTHING"
        if self.dialect == "mysql":
            clash = f"ON DUPLICATE KEY UPDATE {names[0]} = {names[0]}"
        values = ", ".join(f":{name}" for name in names)
        self.execute(_statement(f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({values}) {clash}"), rows)

    def wake(self, job: str) -> None:
        """On commit, tell whoever listens that the job has outbox rows."""
        if self.notify:
            self.rows("SELECT pg_notify(:channel, :job)", {"channel": CHANNEL, "job": job})

    def evict(self, owner: int) -> None:
        """End the open transactions of a process that was given up, so that its locks go."""
        if self.dialect == "postgresql":
            self.rows(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
                " WHERE application_name = :name AND usename = session_user AND pid <> pg_backend_pid()",
                {"name": f"cronfan-{owner}"},
            )
        elif self.dialect == "mysql":
            theirs = "is_used_lock(concat(:label, id)) IS NOT NULL AND id <> connection_id()"
            query = f"SELECT id FROM information_schema.processlist WHERE {theirs}"
            for (connection_id,) in self.rows(query, {"label": f"cronfan-{owner}-"}):
                # It may have closed by itself meanwhile.
                with suppress(OperationalError):
                    self.connection.exec_driver_sql(f"KILL {int(connection_id)}")
