"""Connecting to MySQL and MariaDB, their error codes, and their named locks."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL
from sqlalchemy.exc import OperationalError

from cronfan.errors import SetupError
from cronfan.store.dialects.interface.connections import Connections, PoolUser
from cronfan.store.dialects.interface.driver import Driver, Fault, Limits, Peer
from cronfan.store.dialects.interface.queries import PlainSql
from cronfan.store.dialects.mysql.driver import MySQLDriver, MySQLPeer
from cronfan.store.dialects.mysql.url import for_pymysql, tls_arguments

# The first with SKIP LOCKED.
_OLDEST_VERSIONS = {"MySQL": (8, 0), "MariaDB": (10, 6)}
_OPTION_PREVENTS_STATEMENT = 1290
_CODES = {
    # 0 is PyMySQL's code for a connection that it has closed.
    Fault.DISCONNECTED: (0, 1053, 1152, 1158, 1159, 1160, 1161, 1927, 2002, 2003, 2006, 2013, 2055, 4031),
    # A full disk (3, 1021, 1114), too many connections (1040, 1203), a node out of its cluster (1047), read-only.
    Fault.UNAVAILABLE: (3, 1021, 1114, 1040, 1203, 1047, _OPTION_PREVENTS_STATEMENT, 1836, 1874),
    Fault.READ_ONLY_TRANSACTION: (1792,),
    Fault.REFUSED: (1044, 1045, 1049),
    Fault.LOCK_TIMEOUT: (1205,),
    Fault.CONFLICT: (1020, 1213),
    Fault.MISSING_TABLE: (1146,),
}
_FAULTS = {code: fault for fault, codes in _CODES.items() for code in codes}
_DRIVERS = ("pymysql", "MySQLdb", "asyncmy", "mysql")
# Under this setting, MariaDB rolls a REPEATABLE READ transaction back when it meets a key that another has just
# stored. MySQL skips the comment.
_WITHOUT_SNAPSHOT_ISOLATION = "/*M! SET STATEMENT innodb_snapshot_isolation = OFF FOR */ "


class MySQLConnections(Connections):
    title = "MySQL or MariaDB"
    extra = "mysql"
    scratch_title = "a private MySQL database"

    def engine_arguments(self, url: URL, user: PoolUser, *, create: bool) -> dict[str, Any]:
        url = for_pymysql(url)
        if user is PoolUser.CRONFAN:
            return {"url": url, "connect_args": {"autocommit": True}}
        return {"url": url, "isolation_level": "READ COMMITTED"}

    def connect(self, open_raw: Callable[..., Any], url: URL, user: PoolUser, limits: Limits) -> Driver:
        # PyMySQL's connect_timeout ends with the TCP handshake. The server's greeting is under read_timeout.
        seconds = float(str(url.query.get("connect_timeout", limits.connect)))
        driver = MySQLDriver(
            open_raw(connect_timeout=seconds, read_timeout=seconds, **tls_arguments(url)), limits.owner
        )
        driver.raw._read_timeout = float(str(url.query.get("read_timeout", 0))) or None
        return driver

    def adopt(self, raw: Any, limits: Limits) -> Peer:
        return MySQLPeer(raw, limits.owner)

    def fault(self, error: BaseException) -> Fault | None:
        code = next(iter(error.args), None)
        if type(error).__module__.partition(".")[0] not in _DRIVERS or not isinstance(code, int):
            return None
        # Options other than --read-only share this code, and the message names the option.
        if code == _OPTION_PREVENTS_STATEMENT and not re.search("read.only", str(error)):
            return None
        return _FAULTS.get(code)

    def version_warning(self, sql: PlainSql) -> tuple[str, str] | None:
        version = str(sql.rows("SELECT version()")[0][0])
        product = "MariaDB" if "MariaDB" in version else "MySQL"
        major, minor = oldest = _OLDEST_VERSIONS[product]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) >= oldest:
            return None
        return f"{product} {version} is older than cronfan supports.", f"Upgrade to {major}.{minor} or newer."

    def on_callers_connection(self, statement: str, version: tuple[int, ...]) -> str:
        has_setting = (10, 6, 18) <= version < (10, 7) or (10, 11, 8) <= version < (11,) or version >= (11, 4, 2)
        return _WITHOUT_SNAPSHOT_ISOLATION + statement if has_setting else statement

    @contextmanager
    def migration_lock(self, sql: PlainSql, table_wait: float) -> Iterator[None]:
        # MySQL commits each DDL statement, so this lock belongs to the connection, not to a transaction.
        name = "concat('cronfan:', left(database(), 50))"
        if sql.rows(f"SELECT get_lock({name}, 3600)")[0][0] != 1:
            raise SetupError("Another `cronfan migrate` has been running for an hour")
        try:
            sql.rows(f"SET SESSION lock_wait_timeout = {math.ceil(table_wait)}")
            yield
        finally:
            sql.rows(f"SELECT release_lock({name})")

    def evict(self, sql: PlainSql, owner: int) -> None:
        theirs = "is_used_lock(concat(:label, id)) IS NOT NULL AND id <> connection_id()"
        query = f"SELECT id FROM information_schema.processlist WHERE {theirs}"
        for (connection_id,) in sql.rows(query, {"label": f"cronfan-{owner}-"}):
            # It may have closed by itself meanwhile.
            with suppress(OperationalError):
                sql.rows(f"KILL {int(connection_id)}")

    def create_scratch(self, sql: PlainSql, url: URL, name: str) -> URL:
        sql.rows(f"CREATE DATABASE `{name}`")
        return url.set(database=name)

    def drop_scratch(self, sql: PlainSql, name: str) -> None:
        sql.rows(f"DROP DATABASE `{name}`")
