"""Connecting to PostgreSQL, its error codes, and its notifications."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection

from cronfan.errors import CronfanError
from cronfan.store.dialects.interface.connections import Connections, PoolUser
from cronfan.store.dialects.interface.driver import Driver, Fault, Limits
from cronfan.store.dialects.interface.queries import PlainSql
from cronfan.store.dialects.postgresql.queries import CHANNEL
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
    has_search_path = True
    scratch_title = "a private PostgreSQL schema"

    def engine_arguments(self, url: URL, user: PoolUser, *, create: bool) -> dict[str, Any]:
        url = for_libpq(url)
        arguments: dict[str, Any] = {name: value for name, value in _DEFAULTS.items() if name not in url.query}
        # Prepared statements break behind older PgBouncers, and keep plans that were made for an empty table.
        arguments["prepare_threshold"] = None
        level = "AUTOCOMMIT" if user is PoolUser.CRONFAN else "READ COMMITTED"
        return {"url": url, "connect_args": arguments, "isolation_level": level}

    def connect(self, open_raw: Callable[..., Any], url: URL, limits: Limits) -> Driver:
        # Imported this late because psycopg is optional.
        from cronfan.store.dialects.postgresql.driver import PostgreSQLDriver

        seconds = url.query.get("connect_timeout") or url.query.get("timeout") or int(limits.connect) or 1
        return PostgreSQLDriver(open_raw(connect_timeout=seconds))

    def fault(self, error: BaseException) -> Fault | None:
        if not (hasattr(error, "sqlstate") or hasattr(error, "pgcode")):
            return None
        if code := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
            return _FAULTS.get(code) or _FAULTS.get(code[:2])
        # The server gave no answer. Every DB-API driver has these two classes for trouble with the connection.
        driver = sys.modules[type(error).__module__.partition(".")[0]]
        if not isinstance(error, (getattr(driver, "OperationalError", ()), getattr(driver, "InterfaceError", ()))):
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
        from cronfan.store.dialects.postgresql.driver import application_name

        sql.rows(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE application_name = :name AND usename = session_user AND pid <> pg_backend_pid()",
            {"name": application_name(owner)},
        )

    def wake(self, sql: PlainSql, job: str) -> None:
        sql.rows("SELECT pg_notify(:channel, :job)", {"channel": CHANNEL, "job": job})

    def listen(self, connection: Connection, channel: str | None = None) -> Callable[[float], Iterator[str]]:
        import psycopg

        raw: Any = connection.connection.dbapi_connection
        connection.exec_driver_sql(f"LISTEN {channel or CHANNEL}")

        def receive(seconds: float) -> Iterator[str]:
            try:
                yield from (notification.payload for notification in raw.notifies(timeout=seconds))
            except psycopg.Error as error:
                raise CronfanError(str(error)) from None

        return receive

    def create_scratch(self, sql: PlainSql, url: URL, name: str) -> URL:
        sql.rows(f'CREATE SCHEMA "{name}"')
        url = for_libpq(url)
        return url.update_query_dict({"options": f"{url.query.get('options', '')} -csearch_path={name}".strip()})

    def check_scratch(self, sql: PlainSql, name: str) -> bool:
        return bool(sql.rows("SELECT current_schema()")[0][0] == name)

    def drop_scratch(self, sql: PlainSql, name: str) -> None:
        sql.rows(f'DROP SCHEMA "{name}" CASCADE')
