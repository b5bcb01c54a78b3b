"""One PyMySQL connection."""

import math
import re
import secrets
import socket
from typing import Any

from cronfan.store.dialects.interface.driver import Begin, Driver, Fault, Limits, Peer
from cronfan.store.dialects.interface.queries import PlainSql

_STATUS_IN_TRANSACTION = 1
_APP_LIMITS = "wait_timeout = 31536000, innodb_lock_wait_timeout = DEFAULT, lock_wait_timeout = DEFAULT"
_RESET_SETTINGS = (
    "SET NAMES utf8mb4, sql_mode = DEFAULT, sql_safe_updates = 0, sql_select_limit = DEFAULT, timestamp = DEFAULT"
)
_START = r"(?:\s|\(|/\*.*?\*/|--[^\n]*\n)*+"
_ONLY_ROWS = re.compile(
    rf"{_START}(select|insert|update|delete|replace|with|savepoint|release|rollback)\b", re.I | re.S
)
_VARIABLE_OR_LOCK = re.compile(r":=|\binto\s+@|\b(get_lock|release_all_locks)\b", re.I)
_SETS_ROLE = re.compile(rf"{_START}set\s+role\b", re.I | re.S)
# DDL commits too, but a handler has no other way to run it, and its later writes are in a transaction again.
_ENDS_TRANSACTION = re.compile(
    rf"{_START}(commit\b|start\s+transaction\b|(begin|rollback)(\s+work)?[\s;]*$|set\s+[@\w.\s]*autocommit\s*=\s*(1|on))",
    re.I | re.S,
)


class MySQLPeer(Peer):
    """Of any driver, since Django may bring its own."""

    def __init__(self, raw: Any, owner: int | None) -> None:
        super().__init__(raw)
        # Nobody contends for these locks. They label the connection, by its owner and by itself, for others to find.
        # Its id alone would not do, since a restarted server gives the same ids to others.
        self._name = f"cronfan-{secrets.token_hex(16)}"
        if owner:
            self._run(f"DO get_lock(concat('cronfan-{owner}-', connection_id()), 0), get_lock('{self._name}', 0)")

    def fileno(self) -> int | None:
        # mysqlclient does not show its socket.
        return int(self.raw._sock.fileno()) if hasattr(self.raw, "_sock") else None

    def is_served(self, sql: PlainSql, limits: Limits) -> bool:
        at_work = "id = is_used_lock(:name) AND (command <> 'Sleep' OR time < :lately)"
        query = f"SELECT 1 FROM information_schema.processlist WHERE {at_work}"
        return bool(sql.rows(query, {"name": self._name, "lately": limits.answer / 2}))

    def end_on_server(self, sql: PlainSql, limits: Limits) -> None:
        if connection_id := sql.rows("SELECT is_used_lock(:name)", {"name": self._name})[0][0]:
            sql.rows(f"KILL {int(connection_id)}")

    def _run(self, statement: str) -> Any:
        with self.raw.cursor() as cursor:
            cursor.execute(statement)
            return cursor.fetchone()


class MySQLDriver(MySQLPeer, Driver):
    _limits = ""
    _idle_limit = math.inf
    _for_app = False
    _changed = False
    """Whether the app has sent a statement that can leave something behind on the connection."""
    _ended = False
    _was_in_transaction = False
    _first_role: str | None = None

    def __init__(self, raw: Any, owner: int | None) -> None:
        super().__init__(raw, owner)
        _notice_dead_peer(raw._sock)
        # Every cursor sends its statements through this method, also one that an app takes from the driver.
        self._send, raw.query = raw.query, self._query
        self._run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self._is_mariadb = "MariaDB" in raw.get_server_info()
        if self._is_mariadb:
            # It would turn a long IN list into a join, which scans and locks other rows.
            self._run("SET SESSION in_predicate_conversion_threshold = 0")

    def begin(self, mode: Begin | None, limits: Limits) -> None:
        for_app = mode in (Begin.HANDLER, Begin.SCAN)
        self._limit(None if for_app or mode is None else limits)
        if mode in (Begin.WRITE, Begin.WRITE_ONCE, Begin.HANDLER):
            self.raw.begin()
        elif mode is Begin.SCAN:
            self._run("START TRANSACTION READ ONLY")
        self._for_app, self._ended, self._was_in_transaction = for_app, False, self._in_transaction()

    def take_over(self, limits: Limits) -> None:
        self._for_app = False
        if self._first_role:
            self._run(f"SET ROLE {self._first_role}")
        if self._changed:
            self._run(_RESET_SETTINGS)
            self.raw.select_db(self.raw.db)
        self._limit(limits)

    def commit(self) -> None:
        self._for_app = False
        super().commit()

    def rollback(self) -> None:
        self._for_app = False
        super().rollback()

    def transaction_ended(self) -> bool:
        # The driver's own commit() and rollback() send no statement, and show only in the server's status.
        return self._ended or (self._was_in_transaction and not self._in_transaction())

    def is_clean(self) -> bool:
        return not self._changed

    def is_expired(self, idle_seconds: float) -> bool:
        # wait_timeout is MySQL's only limit on an idle transaction, and it hits pooled connections too.
        return idle_seconds > self._idle_limit / 2

    def aborts_transaction(self, fault: Fault | None) -> bool:
        return fault is Fault.CONFLICT

    def _query(self, statement: str | bytes, unbuffered: bool = False) -> Any:
        # PyMySQL sends bytes only for an INSERT of many rows.
        if self._for_app and isinstance(statement, str):
            self._changed |= not _ONLY_ROWS.match(statement) or bool(_VARIABLE_OR_LOCK.search(statement))
            self._ended = self.transaction_ended() or bool(_ENDS_TRANSACTION.match(statement))
            if not self._first_role and _SETS_ROLE.match(statement):
                role = self._run("SELECT current_role()")[0]
                self._first_role = f"`{role.replace('`', '``')}`" if role and self._is_mariadb else role or "NONE"
        result = self._send(statement, unbuffered)
        self._was_in_transaction = self._in_transaction()
        return result

    def _in_transaction(self) -> bool:
        return bool(self.raw.server_status & _STATUS_IN_TRANSACTION)

    def _limit(self, limits: Limits | None) -> None:
        wanted = _APP_LIMITS
        if limits:
            lock = max(1, int(limits.lock))
            wanted = f"wait_timeout = {limits.idle}, innodb_lock_wait_timeout = {lock}, lock_wait_timeout = {lock}"
        if wanted != self._limits:
            self._run(f"SET SESSION {wanted}")
            self._limits, self._idle_limit = wanted, limits.idle if limits else math.inf


def _notice_dead_peer(connection: socket.socket) -> None:
    """What libpq's keepalive options do. By default, a query to a host that has vanished waits for two hours."""
    if connection.family != socket.AF_UNIX:
        for name, value in (("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5), ("TCP_USER_TIMEOUT", 30_000)):
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
