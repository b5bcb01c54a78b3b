"""One psycopg connection.

A pooler in transaction mode lends each transaction another server connection. So every setting here is local to a
transaction, and what a handler has set is undone in the same message that ends its transaction.
"""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.sql import quote

from cronfan.store.dialects.interface.driver import Begin, Driver, Limits
from cronfan.store.dialects.interface.queries import PlainSql

_RESET_SETTINGS = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL"
# These are the parts of DISCARD ALL, which cannot share a message with other statements.
_DISCARD = "CLOSE ALL; UNLISTEN *; DEALLOCATE ALL; DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()"
# One plan serves every job. While one job has most of the items, a bitmap scan would suit none of the others.
_NO_BITMAPS = "SET LOCAL enable_bitmapscan = off"
# The planner expects a statement to read a tenth of a backlog, since its limit is hidden. For a large backlog, the
# server would then spend far longer on compiling the statement than on running it.
_NO_JIT = "SET LOCAL jit = off"
# A drained queue has many pages and few rows, and the next backlog fits in those pages. Until the table is analysed
# again, the planner would read and sort that whole backlog for each batch.
_BY_INDEX = "SET LOCAL enable_seqscan = off"
_PLANNING = f"{_NO_JIT}; {_BY_INDEX}"
# Behind a pooler the client does not know its server process, so any old transaction of the same owner counts.
_SERVED = """
SELECT 1 FROM pg_stat_activity, CAST(now() - make_interval(secs => :seconds) AS timestamptz) AS lately
WHERE (pid = :pid OR application_name = :name) AND (
    state = 'disabled' OR xact_start < lately AND (
        state_change > lately OR state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'
    )
)"""
# The label keeps this from another client that has the same process id, as after a restart or a failover.
_TERMINATE = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = :pid AND application_name = :name AND pid <> pg_backend_pid()"""


class PostgreSQLDriver(Driver):
    _prelude = ""
    """Settings to send in one message with the next statement, which saves their round trip."""
    _repeat_prelude = False
    _cleanup = ""
    """What must follow the transaction's end."""
    _saw_commit = False
    _taken_over = False

    def __init__(self, raw: Any) -> None:
        super().__init__(raw)
        # A broken connection no longer tells it.
        self._server_pid = raw.pgconn.backend_pid

    def begin(self, mode: Begin | None, limits: Limits) -> None:
        self._prelude, self._repeat_prelude, self._saw_commit, self._taken_over = "", False, False, False
        if mode in (Begin.READ, Begin.WRITE_ONCE):
            self._prelude = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {_time_limits(limits)}; {_PLANNING}"
            if mode is Begin.WRITE_ONCE:
                # It keeps its locks until the server has sent all of its rows.
                self._prelude += f"; {_label(limits.owner)}"
            self._repeat_prelude = True
        elif mode in (Begin.HANDLER, Begin.SCAN):
            self._begin_for_app(mode, limits)
        elif mode is not None:
            planning = {Begin.MIGRATE: _NO_JIT, Begin.SURVEY: f"{_PLANNING}; {_NO_BITMAPS}"}.get(mode, _PLANNING)
            self._run(f"BEGIN ISOLATION LEVEL READ COMMITTED; {_own_settings(limits)}; {planning}")

    def take_over(self, limits: Limits) -> None:
        # Deferred triggers run first, while the handler's role and settings still hold.
        self._prelude = f"SET CONSTRAINTS ALL IMMEDIATE; {_RESET_SETTINGS}; {_own_settings(limits)}; {_PLANNING}"
        self._taken_over = True

    def finds_a_row(self, sql: str, parameters: Mapping[str, Any]) -> bool:
        prelude, self._prelude = self._prelude, ""
        literals = {name: self._literal(value) for name, value in parameters.items()}
        return bool(self._run(f"{prelude}; {_template(sql).format_map(literals)}").ntuples)

    def execute(self, send: Callable[..., None], cursor: Any, statement: str, parameters: Any) -> None:
        if not (prelude := self._prelude):
            send(cursor, statement, parameters)
            self._saw_commit |= bool(self._cleanup) and cursor.statusmessage == "COMMIT"
            return
        if not self._repeat_prelude:
            self._prelude = ""
        if isinstance(parameters, list):
            # Many rows go as many messages, so the settings cannot join them.
            self._run(prelude)
            send(cursor, statement, parameters)
            return
        cursor.execute(f"{prelude}; {psycopg.ClientCursor(self.raw).mogrify(statement, parameters)}")
        while cursor.nextset():
            pass

    def commit(self) -> None:
        # The settings that `take_over` has reset stay so.
        self._end("COMMIT", _DISCARD if self._taken_over and not self._prelude else self._cleanup)

    def rollback(self) -> None:
        self._end("ROLLBACK", self._cleanup)

    def transaction_ended(self) -> bool:
        return self._saw_commit or self.raw.pgconn.transaction_status == TransactionStatus.IDLE

    def fileno(self) -> int:
        return int(self.raw.pgconn.socket)

    def is_served(self, sql: PlainSql, limits: Limits) -> bool:
        return bool(sql.rows(_SERVED, self._identity(limits) | {"seconds": limits.answer / 2}))

    def end_on_server(self, sql: PlainSql, limits: Limits) -> None:
        sql.rows(_TERMINATE, self._identity(limits))

    def _identity(self, limits: Limits) -> dict[str, Any]:
        return {"pid": self._server_pid, "name": application_name(limits.owner)}

    def _begin_for_app(self, mode: Begin, limits: Limits) -> None:
        """SQLAlchemy has put the session's execution options, such as its isolation level, on the connection."""
        raw = self.raw
        level = raw.isolation_level.name.replace("_", " ") if raw.isolation_level else "READ COMMITTED"
        self._cleanup = f"{_RESET_SETTINGS}; {_DISCARD}"
        result = self._run(f"BEGIN ISOLATION LEVEL {level}; {_label(limits.owner)}; SHOW transaction_read_only")
        if result.get_value(0, 0) == b"on":
            raise psycopg.errors.CannotConnectNow("the database is read-only")
        if mode is Begin.SCAN or raw.read_only:
            self._run(f"SET TRANSACTION READ ONLY{', DEFERRABLE' if raw.deferrable else ''}")

    def _end(self, command: str, cleanup: str) -> None:
        self._prelude = ""
        if cleanup or self.raw.pgconn.transaction_status != TransactionStatus.IDLE:
            self._run(f"{command}; {cleanup}")
            self._cleanup = ""

    def _literal(self, value: object) -> str:
        return "NULL" if value is None else f"{value:d}" if isinstance(value, int) else quote(value, self.raw)

    def _run(self, statements: str) -> Any:
        """Send statements that have no parameters, and return the result of the last.

        A cursor gives up the GIL half a dozen times, and each time a busy worker switches threads. This does so once.
        """
        result = self.raw.pgconn.exec_(statements.encode("ascii" if statements.isascii() else self.raw.info.encoding))
        if result.status == ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result, self.raw.info.encoding)
            raise error if error.sqlstate else psycopg.OperationalError(str(error))
        return result


def application_name(owner: int | None) -> str:
    return f"cronfan-{owner}"


@lru_cache(maxsize=8)
def _template(sql: str) -> str:
    return re.sub(r"(?<![:\w]):(\w+)", r"{\1}", sql)


def _label(owner: int | None) -> str:
    """Marks a service's transaction, so that it can be ended if the service or the connection is given up."""
    return f"SET LOCAL application_name = '{application_name(owner)}'" if owner else ""


def _time_limits(limits: Limits) -> str:
    # The server gives up on a slow statement just before the client would, which keeps the connection.
    return f"SET LOCAL lock_timeout = {limits.lock * 1000:.0f}; SET LOCAL statement_timeout = {limits.answer * 900:.0f}"


@lru_cache(maxsize=32)
def _own_settings(limits: Limits) -> str:
    idle = f"SET LOCAL idle_in_transaction_session_timeout = '{limits.idle}s'"
    return f"{_label(limits.owner)}; {_time_limits(limits)}; {idle}"
