"""Sending statements through libpq itself, and preparing those that a connection repeats.

A psycopg cursor gives up the GIL half a dozen times for a statement, and each time a busy worker switches threads.
These calls do so once. Parameters and rows are still converted by psycopg, with the connection's own adapters.
"""

import re
import select
import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus
from psycopg.sql import quote

from cronfan.store.dialects.postgresql.statement_text import Parsed

# A prepared statement keeps its plan, which may have been made for an empty table. So all are dropped this often.
_PERIOD_SECONDS = 5
_USES_BEFORE_PREPARING = 3
_MOST_PREPARED = 100
_HAS_PIPELINES = psycopg.Pipeline.is_supported() and hasattr(select, "poll")


class Cursor(psycopg.Cursor[Any]):
    """It can also hand out the result of a statement that `Wire` has sent."""

    _loaded: Any = None
    _columns: list[psycopg.Column] | None = None

    def show(self, result: Any, rows: Sequence[Any], columns: list[psycopg.Column] | None) -> None:
        """`columns` describes the result, if that is known from an earlier one."""
        self.pgresult, self._loaded, self._columns = result, iter(rows), columns

    @property
    def description(self) -> list[psycopg.Column] | None:
        return self._columns or super().description

    @staticmethod
    def forget(cursor: Any) -> None:
        """Before psycopg sends a statement on a cursor of any kind."""
        if type(cursor) is Cursor:
            cursor._loaded = cursor._columns = None

    @property
    def rowcount(self) -> int:
        if self._loaded is None:
            return super().rowcount
        count = self.pgresult.command_tuples if self.pgresult else None
        return -1 if count is None else count

    def fetchone(self) -> Any:
        return super().fetchone() if self._loaded is None else next(self._loaded, None)

    def fetchmany(self, size: int = 0) -> list[Any]:
        return super().fetchmany(size) if self._loaded is None else list(islice(self._loaded, size or self.arraysize))

    def fetchall(self) -> list[Any]:
        return super().fetchall() if self._loaded is None else list(self._loaded)


class Wire:
    is_direct = False
    """No pooler lends the server's connection to others, so what is set or prepared on it stays there."""

    def __init__(self, raw: Any) -> None:
        self._raw, self._pgconn, self._encoding = raw, raw.pgconn, raw.info.encoding
        self._uses: Counter[Hashable] = Counter()
        self._names: dict[Hashable, str] = {}
        self._columns: dict[str | None, list[psycopg.Column] | None] = {}
        """By the name of a prepared statement. The server refuses to run one whose columns would change."""
        self._has_leftovers = False
        self._period_ends_at = 0.0

    def run(self, statements: str) -> Any:
        """Send statements that have no parameters, and return the result of the last."""
        encoding = "ascii" if statements.isascii() else self._raw.info.encoding
        return self._checked(self._pgconn.exec_(statements.encode(encoding)))

    def execute(
        self,
        cursor: Cursor,
        statement: Parsed,
        parameters: Mapping[str, Any],
        before: Sequence[str],
        after_those: Callable[[Any], None],
        *,
        prepare: bool,
    ) -> None:
        """`before` are statements to send in the same round trip. `after_those` gets the result of the last."""
        adapter, pgconn = Transformer(cursor), self._pgconn
        try:
            values = [parameters[name] for name in statement.names]
        except KeyError as error:
            raise psycopg.ProgrammingError(f"query parameter missing: {error.args[0]}") from None
        dumped = adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        types, formats = adapter.types, adapter.formats
        with self._raw.lock:
            key = statement.sql, types
            must_prepare = (name := self._name(key) if prepare else None) == ""
            if before and (must_prepare or not _HAS_PIPELINES):
                after_those(self.run("; ".join(before)))
                before = ()
            if must_prepare:
                name = self._prepare(key, statement.sql, types)
            if name:
                send, call = pgconn.send_query_prepared, pgconn.exec_prepared
                arguments: tuple[Any, ...] = name.encode(), dumped, formats
            else:
                send, call = pgconn.send_query_params, pgconn.exec_params
                arguments = statement.sql.encode(self._encoding), dumped, types, formats
            if before:
                *earlier, result = self._in_pipeline(before, send, arguments)
                after_those([self._checked(each) for each in earlier][-1])
            else:
                result = call(*arguments)
        self._checked(result)
        rows = []
        if result.status == ExecStatus.TUPLES_OK:
            adapter.set_pgresult(result)
            rows = adapter.load_rows(0, result.ntuples, tuple)
        cursor.show(result, rows, self._columns.get(name))
        if name and name not in self._columns:
            self._columns[name] = cursor.description

    def with_literals(self, statement: Parsed, parameters: Mapping[str, Any], *, prepare: bool) -> str:
        """The statement as text that can share a message with others. It must cast each of its parameters."""
        literals = [self._literal(parameters[name]) for name in statement.names]
        if prepare and (call := self.by_name(statement.sql)):
            return f"{call}({', '.join(literals)})"
        return _template(statement.sql).format(None, *literals)

    def by_name(self, sql: str, *, at_once: bool = False) -> str | None:
        """What to send in place of the statement, before any arguments, if it is prepared."""
        name = self._name(sql, 0 if at_once else _USES_BEFORE_PREPARING)
        return None if name is None else f"EXECUTE {name or self._prepare(sql, sql, None)}"

    def uses(self, key: Hashable) -> int:
        """Count one more, and return how many there have been since the prepared statements were last dropped."""
        if (now := time.monotonic()) >= self._period_ends_at:
            self.forget(dropped=False)
            self._period_ends_at = now + _PERIOD_SECONDS
        self._uses[key] += 1
        return self._uses[key]

    def forget(self, *, dropped: bool) -> None:
        """Use none of the prepared statements again. `dropped` if the server no longer has them."""
        self._has_leftovers = not dropped and (self._has_leftovers or bool(self._names))
        self._uses.clear()
        self._names.clear()
        self._columns.clear()

    def _name(self, key: Hashable, uses_before: int = _USES_BEFORE_PREPARING) -> str | None:
        """None if the statement is to go unprepared, and empty if it is time to prepare it."""
        if not self.is_direct or self.uses(key) <= uses_before:
            return None
        return self._names.get(key, "" if len(self._names) < _MOST_PREPARED else None)

    def _prepare(self, key: Hashable, sql: str, types: Sequence[int] | None) -> str:
        if self._has_leftovers:
            self.run("DEALLOCATE ALL")
            self._has_leftovers = False
        name = f"cronfan_{len(self._names)}"
        self._checked(self._pgconn.prepare(name.encode(), sql.encode(self._encoding), types))
        self._names[key] = name
        return name

    def _in_pipeline(self, before: Sequence[str], send: Any, arguments: Sequence[Any]) -> list[Any]:
        pgconn = self._pgconn
        results: list[Any] = []
        pgconn.enter_pipeline_mode()
        try:
            for each in before:
                pgconn.send_query_params(each.encode(), None)
            send(*arguments)
            pgconn.pipeline_sync()
            while pgconn.flush():
                self._wait(select.POLLIN | select.POLLOUT)
            self._wait(select.POLLIN)
            while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
                while pgconn.is_busy():
                    self._wait(select.POLLIN)
                if (result := pgconn.get_result()) is None:
                    raise psycopg.OperationalError("the connection is lost")
                results.append(result)
                if result.status != ExecStatus.PIPELINE_SYNC:
                    # The end of that statement's results.
                    pgconn.get_result()
            pgconn.exit_pipeline_mode()
        except BaseException:
            # Answers may still be on their way, so the connection is of no more use.
            self._raw.close()
            raise
        return results[:-1]

    def _wait(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._pgconn.socket, events)
        poll.poll()
        self._pgconn.consume_input()

    def _literal(self, value: object) -> str:
        return "NULL" if value is None else str(value) if type(value) is int else quote(value, self._raw)

    def _checked(self, result: Any) -> Any:
        if result.status != ExecStatus.FATAL_ERROR:
            return result
        error = psycopg.errors.error_from_result(result, self._raw.info.encoding)
        if isinstance(error, psycopg.errors.FeatureNotSupported):
            # A table may have changed under a prepared statement.
            self.forget(dropped=False)
        raise error if error.sqlstate else psycopg.OperationalError(str(error))


@lru_cache(maxsize=32)
def _template(sql: str) -> str:
    return re.sub(r"\$(\d+)", r"{\1}", sql)
