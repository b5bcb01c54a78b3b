"""The statements, and parts of statements, that differ between databases. The defaults are standard SQL."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, Protocol

from sqlalchemy import ColumnElement, Executable, LargeBinary, Table, cast, func, literal, tuple_

from cronfan.store.types import UtcTime

Row = tuple[str, str]
"""An item's key and payload. A payload is compact JSON, so it holds no line break."""

Merge = Callable[[Any], dict[str, Any]]
"""Given the columns of a new row, the values for the stored one. On MySQL, each sees those before it as set."""

Statement = tuple[str, Mapping[str, Any]]
"""With its parameters."""

BY_ID = datetime(2000, 1, 1, tzinfo=UTC)
"""The due time of every item in an ordered group, which leaves their order to their ids."""


class PlainSql(Protocol):
    """A connection that runs SQL text with `:name` parameters. It may be an application's own."""

    notify: bool
    defers: bool
    """It is the end of a handler's transaction, which must complete all of its items or none."""

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Sequence[Any]: ...

    def defer(self, sql: str, parameters: Mapping[str, Any]) -> None:
        """Run a statement whose rows are not needed. If `defers`, it goes in one message with the COMMIT."""

    def attempt(self, statements: Sequence[Statement], otherwise: Callable[[], None]) -> None:
        """If `defers`: run these last, with the COMMIT. If one calls itself off, undo them and call `otherwise`."""

    @property
    def set_time(self) -> datetime | None: ...

    @property
    def now(self) -> datetime: ...


@dataclass(frozen=True)
class Batch:
    """New items of one job and run."""

    job: str
    rows: Sequence[Row]
    run_id: int = 0
    trace: str | None = None
    run_at: datetime | None = None
    delay: float = 0
    groups: Mapping[str, str] = field(default_factory=dict)
    """By key, for the items that have one."""
    parked: bool = False
    """The items that have a group wait to be admitted, and get no outbox row yet."""
    ordered: bool = False
    heads: Collection[str] = frozenset()
    """Keys, one to a group, of due items to admit at once if their group is empty. See `admitting.with_heads`."""
    revision: int | None = None
    """The fingerprint of the revision under which the payloads were made."""
    relayed: bool = False
    """There is a broker, so outbox rows may be pages."""

    def due_at(self, now: datetime) -> datetime:
        return max(self.run_at or now, now + timedelta(seconds=self.delay))


class Completion(NamedTuple):
    item_id: int
    token: int
    result: str | None = None
    """As compact JSON, if the job keeps results."""


class Feed(NamedTuple):
    follower: str
    revision: int | None
    by_result: bool


class Queries(ABC):
    now_function: str | None = None
    """The server's time in SQL. Without a server, the time is this machine's."""
    identity: str | None = None
    """A query for a text that tells this database from others, by whichever address it was reached."""
    rows_per_insert = 250
    skip_known_rows = "ON CONFLICT DO NOTHING"
    """Ends an INSERT so that it leaves rows that exist as they are. `{column}` stands for any of its columns."""
    past_snapshot = ""
    """Ends a SELECT so that it sees a row which an INSERT has just met, although the transaction is older."""
    delete_by_key = "DELETE FROM {table} WHERE {key} IN ({ids})"
    single_statements = False
    """Whether it has the claims, `mark_done` and the like, each one statement, and admits `Batch.heads`."""

    def time_literal(self, moment: datetime) -> ColumnElement[datetime]:
        return literal(moment, UtcTime)

    def time_parameter(self, moment: datetime) -> object:
        """A time as a parameter of plain SQL."""
        return moment.astimezone(UTC).replace(tzinfo=None).isoformat(" ", "microseconds")

    def key_parameter(self, key: str | None) -> object:
        """A key or a group as a parameter of plain SQL."""
        return key

    def is_in(self, column: ColumnElement[int], numbers: Collection[int]) -> ColumnElement[bool]:
        return column.in_(list(numbers))

    def first(self, count: Any) -> Any:
        """A LIMIT under which the database walks the index that gives the order."""
        return count

    def using(self, query: Any, table: Table, index: str = "PRIMARY") -> Any:
        """The query, tied to an index on a database that would otherwise lock rows which it only passes."""
        return query

    def beyond(self, columns: tuple[Any, Any], values: tuple[Any, Any], *, descending: bool = False) -> Any:
        """The rows past a position in a two-column order, written so that the index is entered there."""
        position = tuple_(*(literal(value, column.type) for column, value in zip(columns, values, strict=True)))
        return tuple_(*columns) < position if descending else tuple_(*columns) > position

    def series(self, first: Any, more: Any) -> Any:
        """A column that gives a row for each item of an outbox row. Only PostgreSQL writes pages."""
        return first

    def exactly(self, long_text: Any) -> Any:
        """What to compare, or group by, so that only equal texts are equal."""
        return long_text

    def byte_length(self, long_text: Any) -> Any:
        return func.length(cast(long_text, LargeBinary))

    def utf8(self, text: Any) -> Any:
        """The text's bytes."""
        return cast(text, LargeBinary)

    def insert(self, table: Table, rows: list[dict[str, Any]]) -> tuple[Executable, Any]:
        """A statement and its parameters."""
        return table.insert(), rows

    @abstractmethod
    def upsert(self, table: Table, rows: list[dict[str, Any]], merge: Merge) -> tuple[Executable, Any]:
        """A statement and its parameters."""

    def delete(self, table: Table, ids: Collection[int]) -> Executable:
        return table.delete().where(self.is_in(table.primary_key.columns[0], ids))

    def claim(self, sql: PlainSql, parameters: Mapping[str, Any]) -> Sequence[Any]:
        """Rows of a claimed item, or of NULLs, followed by the claim's `used`, `reached`, `wiring` and `held`."""
        raise NotImplementedError

    def claim_first_items(
        self, sql: PlainSql, jobs: Sequence[Mapping[str, Any]], parameters: Mapping[str, Any]
    ) -> Sequence[Any]:
        """Rows of a claimed item and its job, or of NULLs, followed by the last place reached and those with more."""
        raise NotImplementedError

    def mark_done(self, sql: PlainSql, completions: Sequence[Completion]) -> list[int]:
        """Returns the ids of the items whose claims still held."""
        raise NotImplementedError

    def feed_at_commit(
        self, sql: PlainSql, feeds: Sequence[Feed], ids: Collection[int], otherwise: Callable[[], None]
    ) -> None:
        """Attempt to give each follower a new item for each of these done ones."""
        raise NotImplementedError

    def leave_groups(self, sql: PlainSql, ids: Collection[int]) -> None:
        """Delete the places of these items, and append a check for each of their groups."""
        raise NotImplementedError

    @abstractmethod
    def insert_items(self, sql: PlainSql, batch: Batch) -> dict[str, int]:
        """Store the items whose keys are new, with their outbox rows, and return their ids by key.

        If the batch is parked, all of its items have groups, and they get their places in these instead.
        """

    @abstractmethod
    def find_items(self, sql: PlainSql, job: str, run_id: int, keys: Sequence[str], column: str) -> dict[str, Any]:
        """That column, by key, of the items that exist."""
