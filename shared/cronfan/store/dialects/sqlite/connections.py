"""Opening a SQLite file, and SQLite's error codes."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from sqlalchemy import URL, Connection

from cronfan.errors import SetupError
from cronfan.store.dialects.interface.connections import Connections, PoolUser
from cronfan.store.dialects.interface.driver import Driver, Fault, Limits
from cronfan.store.dialects.interface.queries import PlainSql
from cronfan.store.dialects.sqlite import write_lock
from cronfan.store.dialects.sqlite.driver import SQLiteDriver, refuse_own_lock

# By extended code, or else by primary code.
_FAULTS = {
    sqlite3.SQLITE_FULL: Fault.UNAVAILABLE,
    sqlite3.SQLITE_IOERR: Fault.UNAVAILABLE,
    sqlite3.SQLITE_CANTOPEN: Fault.UNAVAILABLE,
    sqlite3.SQLITE_READONLY_DBMOVED: Fault.UNAVAILABLE,
    sqlite3.SQLITE_READONLY: Fault.READ_ONLY_TRANSACTION,
    sqlite3.SQLITE_NOTADB: Fault.REFUSED,
    sqlite3.SQLITE_BUSY: Fault.LOCK_TIMEOUT,
}


class MissingFile(SetupError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"There is no database at {path}. Set CRONFAN_DATABASE_URL, change to the folder that has the file, "
            "or create it with `cronfan migrate` or `cronfan dev`."
        )


class _Connection(sqlite3.Connection):
    """Unlike its base class, it takes attributes."""


class SQLiteConnections(Connections):
    title = "SQLite"
    concurrent_writers = False
    is_file = True
    has_pulse = True
    scratch_title = "a temporary SQLite file"

    def engine_arguments(self, url: URL, user: PoolUser, *, create: bool) -> dict[str, Any]:
        path = Path(str(url.database))
        if sqlite3.sqlite_version_info < (3, 35):
            raise SetupError(f"cronfan needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}")
        if not path.is_file() and not create:
            raise MissingFile(path)
        if not path.parent.is_dir():
            raise SetupError(f"CRONFAN_DATABASE_URL names a file in {path.parent}, and there is no such folder")
        if not path.is_file():
            sqlite3.connect(path).close()
        # With mode=rw, no connection creates an empty file in the place of one that was deleted.
        existing = URL.create("sqlite", database=f"file:{quote(str(path))}", query={"mode": "rw", "uri": "true"})
        arguments = {"isolation_level": None, "check_same_thread": False, "timeout": write_lock.BUSY_SECONDS}
        return {"url": existing, "connect_args": arguments | {"factory": _Connection}}

    def connect(self, open_raw: Callable[..., Any], url: URL, user: PoolUser, limits: Limits) -> Driver:
        if not (path := Path(str(url.database))).is_file():
            raise MissingFile(path)
        return SQLiteDriver(open_raw(), str(path))

    def fault(self, error: BaseException) -> Fault | None:
        if isinstance(error, MissingFile):
            return Fault.UNAVAILABLE
        if isinstance(error, write_lock.StillLocked):
            return Fault.LOCK_TIMEOUT
        if (code := getattr(error, "sqlite_errorcode", None)) is None:
            return None
        # A missing table has no code of its own.
        return Fault.MISSING_TABLE if "no such table" in str(error) else _FAULTS.get(code) or _FAULTS.get(code & 0xFF)

    def version_warning(self, sql: PlainSql) -> tuple[str, str] | None:
        version = sqlite3.sqlite_version_info
        if version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45):
            return None
        return (
            f"SQLite {sqlite3.sqlite_version} has the WAL-reset bug, which in rare cases corrupts a file that several "
            "processes write.",
            "Use a Python with SQLite 3.51.3 or newer, or PostgreSQL.",
        )

    def place(self, url: URL) -> str:
        return str(url.database)

    def refuse_own_lock(self, connection: Connection | None) -> None:
        refuse_own_lock(connection)
