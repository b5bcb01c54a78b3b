"""Connecting to PostgreSQL, its error codes, and its notifications."""

import json
import select
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection

from cronfan.errors import CronfanError
from cronfan.store.dialects.interface.connections import Connections, PoolUser
from cronfan.store.dialects.interface.driver import Driver, Fault, Limits, Peer
from cronfan.store.dialects.interface.queries import PlainSql
from cronfan.store.dialects.postgresql.peer import AS_LOGIN_USER, PostgreSQLPeer, application_name
from cronfan.store.dialects.postgresql.queries import CHANNEL, CLAIM_LOST
from cronfan.store.dialects.postgresql.url import for_libpq

_OLDEST_VERSION = 13
_MIGRATION_LOCK = int.from_bytes(b"cronfan")
_DEFAULTS = {
    "application_name": "cronfan",
    "client_encoding": "utf8",
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
# By SQLSTATE, or by its first two characters, which name a class of errors.
_FAULTS = {
    "08": Fault.DISCONNECTED,
    "25P03": Fault.DISCONNECTED,  # idle_in_transaction_session_timeout
    "25P04": Fault.DISCONNECTED,  # transaction_timeout
    "57P01": Fault.DISCONNECTED,  # admin_shutdown
    "57P02": Fault.DISCONNECTED,  # crash_shutdown
    "57P05": Fault.DISCONNECTED,  # idle_session_timeout
    "57P03": Fault.UNAVAILABLE,  # cannot_connect_now
    "53100": Fault.UNAVAILABLE,  # disk_full
    "53300": Fault.UNAVAILABLE,  # too_many_connections
    "58030": Fault.UNAVAILABLE,  # io_error
    "25006": Fault.READ_ONLY_TRANSACTION,
    "55P03": Fault.LOCK_TIMEOUT,
    "40001": Fault.CONFLICT,
    "40P01": Fault.CONFLICT,
    "42P01": Fault.MISSING_TABLE,
    "25P02": Fault.AFTERMATH,
}
# libpq gives no code for a failure to connect, only the server's words.
_REFUSALS = ("authentication failed", "does not exist", "no password supplied", "pg_hba.conf")


class PostgreSQLConnections(Connections):
    title = "PostgreSQL"
    extra = "postgres"
    notifies = True
    has_pulse = True
    has_search_path = True
    scratch_title = "a private PostgreSQL schema"

    def engine_arguments(self, url: URL, user: PoolUser, *, create: bool) -> dict[str, Any]:
        url = for_libpq(url)
        arguments: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name not in url.query}
        # psycopg's prepared statements break behind older PgBouncers, and keep their plans for good. See `Wire`.
        arguments["prepare_threshold"] = None
        level = "AUTOCOMMIT" if user is PoolUser.CRONFAN else "READ COMMITTED"
        return {"url": url, "connect_args": arguments, "isolation_level": level}

    def connect(self, open_raw: Callable[..., Any], url: URL, user: PoolUser, limits: Limits) -> Driver:
        # Imported this late because psycopg is optional.
        from cronfan.store.dialects.postgresql.app_driver import AppDriver
        from cronfan.store.dialects.postgresql.driver import PostgreSQLDriver

        seconds = url.query.get("connect_timeout") or url.query.get("timeout") or int(limits.connect) or 1
        raw = open_raw(connect_timeout=seconds)
        return PostgreSQLDriver(raw) if user is PoolUser.CRONFAN else AppDriver(raw, limits)

    def label_arguments(self, limits: Limits) -> dict[str, Any]:
        return {"application_name": application_name(limits.owner)}

    def adopt(self, raw: Any, limits: Limits) -> Peer:
        return PostgreSQLPeer(raw)

    def fault(self, error: BaseException) -> Fault | None:
        if not (hasattr(error, "sqlstate") or hasattr(error, "pgcode")):
            return None
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            if code == "22P02" and CLAIM_LOST in str(error):
                return Fault.CLAIM_LOST
            if code == "0A000" and getattr(error, "diag").source_function == "RevalidateCachedQuery":  # noqa: B009
                return Fault.OUTDATED_STATEMENT
            return _FAULTS.get(code) or _FAULTS.get(code[:2])
        # The server gave no answer. Every DB-API driver has these two classes for trouble with the connection.
        if not any(kind.__name__ in ("OperationalError", "InterfaceError") for kind in type(error).__mro__):
            return None
        return Fault.REFUSED if any(phrase in str(error) for phrase in _REFUSALS) else Fault.DISCONNECTED

    def version_warning(self, sql: PlainSql) -> tuple[str, str] | None:
        version = int(sql.rows("SHOW server_version_num")[0][0]) // 10_000
        if version >= _OLDEST_VERSION:
            return None
        return f"PostgreSQL {version} is older than cronfan supports.", f"Upgrade to {_OLDEST_VERSION} or newer."

    def find_schema(self, sql: PlainSql) -> str | None:
        rows = sql.rows(
            "SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace"
            " WHERE pg_class.oid = to_regclass('cronfan_items')"
        )
        return str(rows[0][0]) if rows else None

    @contextmanager
    def migration_lock(self, sql: PlainSql, table_wait: float) -> Iterator[None]:
        sql.rows(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        sql.rows(f"SET LOCAL lock_timeout = {table_wait * 1000:.0f}")
        if schema := self.find_schema(sql):
            # New tables go beside the old ones, even if the search path has since gained a schema in front.
            sql.rows("SELECT set_config('search_path', quote_ident(:schema), true)", {"schema": schema})
        yield

    def evict(self, sql: PlainSql, owner: int) -> None:
        sql.rows(AS_LOGIN_USER)
        sql.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = :name AND usename = session_user AND pid <> pg_backend_pid()",
            {"name": application_name(owner)},
        )
        sql.rows("SET LOCAL role TO DEFAULT")

    def wake(self, sql: PlainSql, jobs: Sequence[str]) -> None:
        each = "json_array_elements_text(CAST(CAST(:jobs AS text) AS json))"
        sql.rows(f"SELECT pg_notify(:channel, job) FROM {each} AS job", {"channel": CHANNEL, "jobs": json.dumps(jobs)})

    def listen(self, connection: Connection, channel: str | None = None) -> Callable[[float], Iterator[str]]:
        import psycopg

        raw: Any = connection.connection.dbapi_connection
        connection.exec_driver_sql(f"LISTEN {channel or CHANNEL}")

        readable = select.poll()
        readable.register(raw.fileno(), select.POLLIN)

        def receive(seconds: float) -> Iterator[str]:
            """The driver's own wait would wake ten times a second."""
            try:
                if readable.poll(seconds * 1000):
                    raw.pgconn.consume_input()
                while notification := raw.pgconn.notifies():
                    yield notification.extra.decode()
            except psycopg.Error as error:
                raise CronfanError(str(error)) from None

        return receive

    def create_scratch(self, sql: PlainSql, url: URL, name: str) -> URL:
        sql.rows(f'CREATE SCHEMA "{name}"')
        url = for_libpq(url)
        return url.update_query_dict({"options": f"{url.query.get('options', '')} -csearch_path={name}".strip()})

    def drop_scratch(self, sql: PlainSql, name: str) -> None:
        sql.rows(f'DROP SCHEMA "{name}" CASCADE')
