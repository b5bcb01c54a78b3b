"""One psycopg connection, as handlers and sources use it.

A handler's transaction costs no round trip that its own statements and a COMMIT would not: BEGIN goes with its first
statement, and its item's completion with the COMMIT. Whatever it may have set is undone in that same message, since a
pooler lends the next transaction another server connection.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from cronfan.store.dialects.interface.driver import Begin, Limits
from cronfan.store.dialects.interface.queries import Statement
from cronfan.store.dialects.postgresql import statement_text
from cronfan.store.dialects.postgresql.driver import BY_INDEX, PostgreSQLDriver, label, local, lock_limit, own_settings
from cronfan.store.dialects.postgresql.queries import CALLED_OFF
from cronfan.store.dialects.postgresql.wire import Cursor

_RESET_SETTINGS = "RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL"
# These are the other parts of DISCARD ALL, which cannot share a message with other statements.
_DISCARD = "CLOSE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; SELECT pg_advisory_unlock_all()"
# Whether a trigger, view, policy, default or the like calls a function that is not built in. Those have the ids from
# 16384 on. A plain statement can then run any code.
_HAS_HIDDEN_CALLS = """
SELECT EXISTS (
    SELECT FROM pg_catalog.pg_depend WHERE refclassid = 'pg_catalog.pg_proc'::regclass AND refobjid >= 16384
)"""
# Asking that costs more than a few resets.
_CALLS_BEFORE_ASKING = 4
# An attempt that is called off leaves an error in the server's log, and the next would probably go the same way.
_PAUSE_OF_ATTEMPTS_SECONDS = 5
_READ_ONLY_REPORTS = (b"default_transaction_read_only", b"in_hot_standby")


class AppDriver(PostgreSQLDriver):
    _in_use = False
    _changed = False
    """The app has done something that may have changed the connection."""
    _has_hidden_calls = True
    _is_labelled = False
    _saw_commit = False
    _inside = False
    """psycopg is at work for this class, and not for an app that uses the driver directly."""
    _taken_over = False
    """The statements that come now are cronfan's."""
    _reset_is_owed = _settings_are_owed = False
    _attempted: Sequence[Statement] = ()
    _otherwise: Callable[[], None] | None = None
    _no_attempts_until = 0.0

    def __init__(self, raw: Any, limits: Limits) -> None:
        super().__init__(raw)
        self._limits = limits
        self._deferred: list[Statement] = []
        # Whatever psycopg sends goes through this method.
        self._wait, raw.wait = raw.wait, self._before_psycopg

    def begin(self, mode: Begin | None, limits: Limits) -> None:
        """SQLAlchemy has put the session's execution options, such as its isolation level, on the connection."""
        raw, wire = self.raw, self._wire
        self._limits, self._changed, self._saw_commit = limits, mode is Begin.SCAN, False
        if wire.is_direct and not self._is_labelled:
            wire.run(self._reset_settings())
            self._is_labelled = True
        if (calls := wire.uses(_HAS_HIDDEN_CALLS)) <= _CALLS_BEFORE_ASKING:
            is_time = calls == _CALLS_BEFORE_ASKING
            self._has_hidden_calls = not is_time or wire.run(_HAS_HIDDEN_CALLS).get_value(0, 0) == b"t"
        level = raw.isolation_level.name.replace("_", " ") if raw.isolation_level else "READ COMMITTED"
        self._in_use, self._opening = True, [f"BEGIN ISOLATION LEVEL {level}"]
        if not self._reports_read_only:
            self._opening += [*local([] if wire.is_direct else label(limits)), "SHOW transaction_read_only"]
        if mode is Begin.SCAN or raw.read_only:
            self._open()
            wire.run(f"SET TRANSACTION READ ONLY{', DEFERRABLE' if raw.deferrable else ''}")

    def execute(self, send: Callable[..., None], cursor: Any, statement: str, parameters: Any) -> None:
        parsed = statement_text.parse(statement)
        if self._otherwise:
            self._go_the_longer_way()
        if self._settings_are_owed or self._deferred:
            self._send_owed(own_settings(self._limits) if self._settings_are_owed else ())
        if not self._taken_over and not (parsed and parsed.is_plain):
            # First, so that what is learnt about the server is not the statement's doing.
            self._open()
            self._changed = True
        if parsed and not self._changed and type(cursor) is Cursor and type(parameters) is dict:
            self._wire.execute(cursor, parsed, parameters, self._opening, self._opened, prepare=True)
            return
        self._open()
        Cursor.forget(cursor)
        self._inside = True
        try:
            send(cursor, statement, parameters)
        finally:
            self._inside = False
        self._saw_commit |= self._in_use and cursor.statusmessage == "COMMIT"

    def take_over(self, limits: Limits) -> None:
        self._limits = limits
        self._taken_over = self._reset_is_owed = self._settings_are_owed = True

    def defer(self, sql: str, parameters: Mapping[str, Any]) -> None:
        self._deferred.append((sql, parameters))

    def attempt(self, statements: Sequence[Statement], otherwise: Callable[[], None]) -> None:
        if time.monotonic() < self._no_attempts_until:
            otherwise()
        else:
            self._attempted, self._otherwise = statements, otherwise

    def hand_back(self) -> None:
        self._taken_over = False

    def commit(self) -> None:
        # Nothing can stand idle within one message, and what is deferred goes by an index, so few settings are needed.
        settings = (lock_limit(self._limits), BY_INDEX) if self._settings_are_owed else ()
        try:
            if not self._try_to_commit(settings):
                self._go_the_longer_way()
                self._try_to_commit(())
        except Exception:
            with suppress(psycopg.Error):
                self.rollback()
            raise
        self._ended()

    def rollback(self) -> None:
        self._opening = ()
        if self._changed or self.raw.pgconn.transaction_status != TransactionStatus.IDLE:
            self._wire.run(f"ROLLBACK; {self._cleanup()}")
        self._ended()

    def transaction_ended(self) -> bool:
        return self._saw_commit or super().transaction_ended()

    @property
    def _reports_read_only(self) -> bool:
        """From PostgreSQL 14 on, the server says so unasked."""
        return self._wire.is_direct and self.raw.pgconn.server_version >= 140_000

    def _opened(self, last_result: Any) -> None:
        self._opening = ()
        reports = map(self.raw.pgconn.parameter_status, _READ_ONLY_REPORTS)
        if b"on" in (reports if self._reports_read_only else [last_result.get_value(0, 0)]):
            raise psycopg.errors.CannotConnectNow("the database is read-only")

    def _before_psycopg(self, *arguments: Any, **options: Any) -> Any:
        if self._in_use and not self._inside:
            self._changed = True
            self._open()
        return self._wait(*arguments, **options)

    def _try_to_commit(self, settings: Sequence[str]) -> bool:
        """False if what was attempted has called itself off. The rest of the transaction then stands."""
        if not self._otherwise:
            self._send_owed(settings, "COMMIT", self._cleanup())
            return True
        try:
            attempted = map(self._as_text, self._attempted)
            self._send_owed(settings, "SAVEPOINT cronfan", *attempted, "COMMIT", self._cleanup())
        except psycopg.errors.InvalidTextRepresentation as error:
            if CALLED_OFF not in str(error):
                raise
            self._wire.run("; ".join(["ROLLBACK TO SAVEPOINT cronfan", *local(own_settings(self._limits))]))
            self._no_attempts_until = time.monotonic() + _PAUSE_OF_ATTEMPTS_SECONDS
            return False
        return True

    def _go_the_longer_way(self) -> None:
        otherwise, self._otherwise, before, self._taken_over = self._otherwise, None, self._taken_over, True
        assert otherwise is not None
        otherwise()
        self._taken_over = before

    def _as_text(self, statement: Statement) -> str:
        parsed = statement_text.parse(statement_text.in_driver_style(statement[0]))
        assert parsed is not None
        return self._wire.with_literals(parsed, statement[1], prepare=not self._changed)

    def _send_owed(self, settings: Sequence[str], *then: str) -> None:
        """One message: what `take_over` and `defer` have left, and then these statements."""
        self._open()
        statements = []
        if self._reset_is_owed:
            # Deferred triggers run first, while the handler's role and settings still hold.
            statements.append("SET CONSTRAINTS ALL IMMEDIATE")
            statements += [self._reset_settings()] if self._changed or self._has_hidden_calls else []
        statements += local(settings)
        statements += map(self._as_text, self._deferred)
        self._reset_is_owed, self._settings_are_owed, self._deferred = False, False, []
        self._wire.run("; ".join([*statements, *then]))

    def _cleanup(self) -> str:
        if self._changed:
            return f"{self._reset_settings()}; {_DISCARD}; DEALLOCATE ALL"
        return f"{self._reset_settings()}; {_DISCARD}" if self._has_hidden_calls else ""

    def _reset_settings(self) -> str:
        return "; SET ".join([_RESET_SETTINGS, *(label(self._limits) if self._wire.is_direct else ())])

    def _ended(self) -> None:
        if self._changed:
            self._wire.forget(dropped=True)
        self._in_use = self._changed = self._taken_over = self._reset_is_owed = self._settings_are_owed = False
        self._deferred, self._otherwise = [], None
