"""One psycopg connection, as cronfan's own statements use it.

A pooler in transaction mode lends each transaction another server connection. So behind one, every setting is local
to a transaction. Otherwise the usual settings stay on the connection.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from cronfan.errors import ConfigError
from cronfan.store.dialects.interface.driver import Begin, Driver, Limits, Pulse
from cronfan.store.dialects.postgresql import statement_text
from cronfan.store.dialects.postgresql.peer import PostgreSQLPeer, application_name
from cronfan.store.dialects.postgresql.url import first_schema, search_path_in
from cronfan.store.dialects.postgresql.wire import Cursor, Wire

# One plan serves every job. While one job has most of the items, a bitmap scan would suit none of the others.
_NO_BITMAPS = "enable_bitmapscan = off"
# The planner expects a statement to read a tenth of a backlog, since its limit is hidden. For a large backlog, the
# server would then spend far longer on compiling the statement than on running it.
_NO_JIT = "jit = off"
# A drained queue has many pages and few rows, and the next backlog fits in those pages. Until the table is analysed
# again, the planner would read and sort that whole backlog for each batch.
BY_INDEX = "enable_seqscan = off"
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# A snapshot says which transactions have ended, in all of the server's databases. It reads no table.
_PULSE = "SELECT txid_current_snapshot(), extract(epoch FROM statement_timestamp())"


class PostgreSQLDriver(PostgreSQLPeer, Driver):
    _opening: Sequence[str] = ()
    """BEGIN and its settings, until they go with the first statement."""
    _prelude = ""
    """Behind a pooler, outside a transaction: the settings to send in one message with each statement."""
    _kept: Sequence[str] = ()
    """The settings that are on the connection."""
    _mode: Begin | None = None

    def __init__(self, raw: Any) -> None:
        super().__init__(raw)
        raw.cursor_factory = Cursor
        self._wire = Wire(raw)

    def check_arrival(self) -> None:
        # A pooler makes up the process id that it tells its clients.
        self._wire.is_direct = int(self._wire.run("SELECT pg_backend_pid()").get_value(0, 0)) == self._server_pid
        if (asked := search_path_in(self.raw.info.options)) is None:
            return
        actual = self._wire.run("SHOW search_path").get_value(0, 0).decode(self.raw.info.encoding)
        if first_schema(actual) != first_schema(asked):
            raise ConfigError(
                f"CRONFAN_DATABASE_URL asks for the schema {asked}, but the server's search path is {actual}: "
                "a pooler such as PgBouncer has dropped the option. If cronfan's tables are already in that path, "
                "remove the schema from the URL. Otherwise connect to PostgreSQL itself, "
                f"or run ALTER ROLE CURRENT_USER SET search_path = {asked} and restart the pooler"
            )

    def begin(self, mode: Begin | None, limits: Limits) -> None:
        self._mode, self._opening, self._prelude = mode, (), ""
        settings = own_settings(limits)
        if mode in (None, Begin.MIGRATE):
            self._keep(())
            if mode:
                self._wire.run("; ".join([_BEGIN, *local([each for each in settings if each != BY_INDEX])]))
        elif mode in (Begin.WRITE, Begin.SURVEY):
            missing = [each for each in settings if each not in self._kept] + [_NO_BITMAPS] * (mode is Begin.SURVEY)
            self._opening = [_BEGIN, *local(missing)]
        elif self._wire.is_direct:
            self._keep(settings)
        else:
            self._prelude = "; ".join(["SET TRANSACTION ISOLATION LEVEL READ COMMITTED", *local(settings)])

    def execute(self, send: Callable[..., None], cursor: Any, statement: str, parameters: Any) -> None:
        is_usual = self._mode not in (None, Begin.MIGRATE) and type(cursor) is Cursor and type(parameters) is dict
        if is_usual and not self._prelude and (parsed := statement_text.parse(statement)):
            # A report's best plan depends on its parameters.
            prepare = self._mode is not Begin.SURVEY
            self._wire.execute(cursor, parsed, parameters, self._opening, self._opened, prepare=prepare)
            return
        self._open()
        Cursor.forget(cursor)
        if isinstance(parameters, list):
            # Many rows go as many messages, so the settings cannot join them.
            send(cursor, statement, parameters)
        elif self._prelude or (is_usual and ";" in statement):
            cursor.execute(f"{self._prelude}; {psycopg.ClientCursor(self.raw).mogrify(statement, parameters)}")
            while cursor.nextset():
                pass
        else:
            send(cursor, statement, parameters)

    def pulse(self) -> Pulse:
        result = self._wire.run(_PULSE)
        return Pulse(result.get_value(0, 0), datetime.fromtimestamp(float(result.get_value(0, 1)), UTC))

    def read_names(self, sql: str, limits: Limits) -> list[str]:
        self.begin(Begin.READ, limits)
        result = self._wire.run(f"{self._prelude}; {self._wire.by_name(sql, at_once=True) or sql}")
        self._prelude = ""
        return [result.get_value(row, 0).decode() for row in range(result.ntuples)]

    def commit(self) -> None:
        self._end("COMMIT")

    def rollback(self) -> None:
        self._end("ROLLBACK")

    def transaction_ended(self) -> bool:
        return not self._opening and self.raw.pgconn.transaction_status == TransactionStatus.IDLE

    def _open(self) -> None:
        if self._opening:
            self._opened(self._wire.run("; ".join(self._opening)))

    def _opened(self, last_result: Any) -> None:
        self._opening = ()

    def _end(self, command: str) -> None:
        self._opening, self._prelude = (), ""
        if self.raw.pgconn.transaction_status != TransactionStatus.IDLE:
            self._wire.run(command)

    def _keep(self, settings: Sequence[str]) -> None:
        if settings != self._kept:
            isolation = ["default_transaction_isolation = 'read committed'"] if settings else []
            self._wire.run("; SET ".join(["RESET ALL", *settings, *isolation]))
            self._kept = settings


def local(settings: Sequence[str]) -> list[str]:
    return [f"SET LOCAL {each}" for each in settings]


def label(limits: Limits) -> list[str]:
    """Marks a service's transactions, so that they can be ended if the service or the connection is given up."""
    return [f"application_name = '{application_name(limits.owner)}'"] if limits.owner else []


def lock_limit(limits: Limits) -> str:
    return f"lock_timeout = {limits.lock * 1000:.0f}"


@lru_cache(maxsize=32)
def own_settings(limits: Limits) -> tuple[str, ...]:
    # The server gives up on a slow statement just before the client would, which keeps the connection.
    slow = f"statement_timeout = {limits.answer * 900:.0f}"
    idle = f"idle_in_transaction_session_timeout = '{limits.idle}s'"
    return *label(limits), lock_limit(limits), slow, idle, _NO_JIT, BY_INDEX
