"""A connection in use, with the database's clock."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Executable, Table, bindparam, literal_column, text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from cronfan.store.dialects import Dialect, dialect_named
from cronfan.store.dialects.interface.queries import Merge, Statement
from cronfan.store.types import UtcTime, as_utc

Clock = Callable[[], datetime]
Record = TypeVar("Record")

_ROWS_PER_FETCH = 10_000
_TABLE_NAME = re.compile(r"(\b(?:FROM|JOIN|INTO|UPDATE|USING|TABLE)\s+|,\s*)(?=cronfan_\w+\b(?!\.))", re.IGNORECASE)


class _Now(FunctionElement[datetime]):
    inherit_cache = True
    type = UtcTime


@compiles(_Now)
def _compile_now(now: _Now, compiler: SQLCompiler, **options: Any) -> str:
    servers = dialect_named(compiler.dialect.name).now_function
    if seconds := options.get("seconds_ahead"):
        return f"({servers} + INTERVAL '{seconds}' SECOND)"
    given = compiler.process(now.clauses, **options)
    return f"coalesce({given}, {servers})" if servers else given


NOW = _Now(bindparam("now", type_=UtcTime))
"""The time in a statement that is built once, which costs a fraction of building it anew. Run it with `Tx.timed`."""


@lru_cache(maxsize=256)
def in_schema(sql: str, schema: str | None) -> str:
    """The statement with cronfan's tables named in full, so that no search path can move them."""
    if schema is None:
        return sql
    # Written as Unicode escapes, no character of the name can be taken for a quote or a parameter.
    escaped = re.sub(r"\W", lambda found: f"\\+{ord(found[0]):06X}", schema)
    name = f'"{schema}"' if escaped == schema else f'U&"{escaped}"'
    return _TABLE_NAME.sub(lambda found: f"{found[1]}{name}.", sql)


@lru_cache(maxsize=256)
def _statement(sql: str, schema: str | None) -> Executable:
    return text(in_schema(sql, schema))


def array_text(numbers: Collection[int]) -> str:
    """A PostgreSQL array literal, which is built many times faster than the driver adapts a list."""
    return "{" + ",".join(map(str, numbers)) + "}"


def from_row(kind: type[Record], row: Any, /, **converted: Any) -> Record:
    """A dataclass, filled from the columns that are named like its fields."""
    return kind(**{name: getattr(row, name) for name in kind.__annotations__ if name not in converted}, **converted)


class Sql:
    """Runs plain SQL with `:name` parameters. That is all that storing items needs from a caller's connection."""

    defers = False

    def __init__(self, dialect: Dialect, clock: Clock | None, notify: bool, schema: str | None) -> None:
        self.dialect, self.schema = dialect, schema
        self.notify = notify and dialect.notifies
        self._clock = clock
        self._now: datetime | None = None

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        raise NotImplementedError

    def defer(self, sql: str, parameters: Mapping[str, Any]) -> None:
        self.rows(sql, parameters)

    def attempt(self, statements: Sequence[Statement], otherwise: Callable[[], None]) -> None:
        otherwise()

    @property
    def set_time(self) -> datetime | None:
        """The time, if a test has replaced the database's clock."""
        return self._clock() if self._clock else None

    @property
    def now(self) -> datetime:
        """The database's time when this transaction first asked for it."""
        # Python 3.11's cached_property has one lock for all instances: one silent connection would stop all threads.
        self._now = self._now or self._read_clock()
        return self._now

    def _read_clock(self) -> datetime:
        if self._clock or not self.dialect.now_function:
            return as_utc(self.set_time or datetime.now(UTC))
        return as_utc(self.rows(f"SELECT {self.dialect.now_function}")[0][0])


class Tx(Sql):
    writers_waited = 0.0
    """For how many seconds its start waited for a lock that kept all other writers waiting too."""

    def __init__(self, connection: Connection, clock: Clock | None, notify: bool, schema: str | None = None) -> None:
        super().__init__(dialect_named(connection.dialect.name), clock, notify, schema)
        self.connection = connection
        self._options: dict[str, Any] = {"schema_translate_map": {None: schema} if schema else None}

    def execute(self, statement: Executable, parameters: Any = None) -> Any:
        # SQLAlchemy 2.0 and 2.1 spell the type of a result with unknown columns differently.
        result = self.connection.execute(statement, parameters, execution_options=self._options)
        # Otherwise a loop over the result would ask the driver for each row singly.
        return result.yield_per(_ROWS_PER_FETCH) if result.returns_rows else result

    def timed(self, statement: Executable, **parameters: Any) -> Any:
        """Execute a statement that has `NOW` in it."""
        now = self.now if self._clock or not self.dialect.now_function else None
        return self.execute(statement, {"now": now, **parameters})

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]:
        result = self.connection.execute(_statement(sql, self.schema), parameters)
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

    def insert(self, table: Table, rows: list[dict[str, Any]]) -> None:
        """Rows of numbers, text and times, which get their ids in this order."""
        self.execute(*self.dialect.insert(table, rows))

    def insert_missing(self, table: Table, rows: list[dict[str, Any]]) -> None:
        """Insert the rows whose primary key is new."""
        names = list(rows[0])
        values, ending = ", ".join(f":{name}" for name in names), self.dialect.skip_known_rows.format(column=names[0])
        sql = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({values}) {ending}"
        self.execute(_statement(sql, self.schema), rows)

    def upsert(self, table: Table, rows: list[dict[str, Any]], merge: Merge) -> None:
        """Insert the rows in this order, but merge each into the row that already has its primary key, if any."""
        if rows:
            self.execute(*self.dialect.upsert(table, rows, merge))

    def wake(self, *jobs: str) -> None:
        """On commit, tell whoever listens that the jobs have outbox rows."""
        if self.notify:
            self.dialect.wake(self, jobs)

    def evict(self, owner: int) -> None:
        """End the open transactions of a process that was given up, so that its locks go."""
        self.dialect.evict(self, owner)
