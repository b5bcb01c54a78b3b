"""One sqlite3 connection."""

import fcntl
import math
import os
import sqlite3
import time
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import Connection

from cronfan.context import current_context, on_event_loop
from cronfan.errors import UsageError
from cronfan.store.dialects.interface.driver import Begin, Driver, Fault, Limits, Pulse
from cronfan.store.dialects.sqlite import write_lock

_LASTING_ACTIONS = {
    sqlite3.SQLITE_PRAGMA,
    sqlite3.SQLITE_ATTACH,
    sqlite3.SQLITE_CREATE_TEMP_TABLE,
    sqlite3.SQLITE_CREATE_TEMP_TRIGGER,
    sqlite3.SQLITE_CREATE_TEMP_VIEW,
}


class SQLiteDriver(Driver):
    _for_app = False
    _changed = False
    """Whether the app has sent a statement that can leave something behind on the connection."""

    def __init__(self, raw: sqlite3.Connection, path: str) -> None:
        super().__init__(raw)
        self._path, file = path, _inode(path)
        # The first switch to WAL ignores the busy time-out. The read after it creates the log.
        write_lock.run_when_unlocked(raw, "PRAGMA journal_mode = WAL", write_lock.BUSY_SECONDS)
        raw.execute("PRAGMA synchronous = FULL")
        raw.execute("PRAGMA schema_version").fetchall()
        raw.set_authorizer(self._observe)
        self._real_path = os.path.realpath(path)
        self._file, self._log = file, _inode(f"{self._real_path}-wal")

    def begin(self, mode: Begin | None, limits: Limits) -> None:
        self._for_app, self.writers_waited = False, 0
        if mode not in (None, Begin.READ, Begin.SURVEY, Begin.SCAN):
            self._take_write_lock(mode, limits)
        self._for_app = mode in (Begin.HANDLER, Begin.SCAN)

    def _take_write_lock(self, mode: Begin | None, limits: Limits) -> None:
        if mode is not Begin.HANDLER:
            refuse_own_lock(None)
        # A handler's wait must not fail its item, but one that blocks the event loop may be blocking the holder.
        unbounded = limits.owner or (current_context.get() is not None and not on_event_loop())
        asked_at = time.monotonic()
        write_lock.take(self.raw, self._path, math.inf if unbounded else limits.answer)
        self.writers_waited = time.monotonic() - asked_at

    def take_over(self, limits: Limits) -> None:
        self._for_app = False
        if self._changed:
            self.raw.execute("PRAGMA query_only = OFF")

    def _observe(self, action: int, *_: object) -> int:
        """SQLite calls this as it compiles a statement, whichever cursor has sent it."""
        self._changed |= self._for_app and action in _LASTING_ACTIONS
        return sqlite3.SQLITE_OK

    def pulse(self) -> Pulse:
        # The version changes with the commits of other connections, and means something only on this one.
        (version,) = self.raw.execute("PRAGMA data_version").fetchone()
        return Pulse((self, version, self.raw.total_changes), datetime.now(UTC))

    def commit(self) -> None:
        if self.raw.in_transaction and _inode(self._path) != self._file:
            error = sqlite3.OperationalError("the database file was deleted or replaced during this transaction")
            error.sqlite_errorcode = sqlite3.SQLITE_READONLY_DBMOVED
            self.raw.rollback()
            self.is_displaced()
            raise error
        self.raw.commit()

    def transaction_ended(self) -> bool:
        return not self.raw.in_transaction

    def aborts_transaction(self, fault: Fault | None) -> bool:
        return not self.raw.in_transaction

    def is_clean(self) -> bool:
        return not self._changed

    def is_displaced(self) -> bool:
        if _inode(self._path) == self._file:
            return _inode(f"{self._real_path}-wal") != self._log
        self._remove_old_log()
        return True

    def _remove_old_log(self) -> None:
        """SQLite finds the write-ahead log by its name, and would apply the old file's log to the new file."""
        if not (folder := Path(self._real_path).parent).is_dir():
            return
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            # Without this lock, a second process could remove the new log that the first has just made.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            if _inode(f"{self._real_path}-wal") == self._log:
                # The old file may only have been renamed, so it gets what the log holds for it.
                self.raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                for suffix in ("-shm", "-wal"):
                    Path(self._real_path + suffix).unlink(missing_ok=True)
        finally:
            os.close(descriptor)


def refuse_own_lock(connection: Connection | None) -> None:
    ctx = current_context.get()
    session = ctx._open_session if ctx else None
    if session is not None and session.in_transaction() and session.connection() is not connection:
        raise UsageError(
            "This handler holds SQLite's write lock through ctx.session, so another connection would wait for ever. "
            "Pass session=ctx.session, or make this call before the session is first used."
        )


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except FileNotFoundError:
        return None
