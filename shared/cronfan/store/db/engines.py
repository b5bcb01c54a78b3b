"""How each database is connected to, and how its transactions begin.

Every driver runs in autocommit mode, and BEGIN is sent from here. So one pool serves both lone statements, which
take one round trip, and transactions, which each database needs opened in its own way.
"""

import asyncio
import math
import socket
import sqlite3
import threading
import time
from enum import Enum, auto
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.exc import DisconnectionError

from cronfan.context import current_context
from cronfan.errors import CronfanError, SetupError, UsageError
from cronfan.store.db.libpq import run_command

BEGIN = "cronfan_begin"
_SQLITE_PATIENCE_SECONDS = 30
_MYSQL_NO_TIMEOUT = 31_536_000


class Begin(Enum):
    WRITE = auto()
    """cronfan's own short transaction. The server ends it if a service freezes inside it."""
    HANDLER = auto()
    """That of `ctx.session`, which lasts as long as the handler likes."""
    SCAN = auto()
    """That of `scan.session`."""
    SURVEY = auto()
    """On PostgreSQL, that of a report which counts items."""


def open_engine(url: URL, *, owner: int | None, lease: float, create: bool) -> Engine:
    """`owner` is the id of a service's process. Without one, the engine suits an application's own process."""
    options: dict[str, Any] = {"poolclass": QueuePool, "max_overflow": -1, "pool_use_lifo": True}
    # A service retries everything, and so needs no ping to weed out connections that a restart has broken.
    options |= {"pool_size": 0} if owner else {"pool_size": 5, "pool_pre_ping": url.drivername != "sqlite"}
    try:
        if url.drivername == "sqlite":
            return _sqlite(url, options, patient=owner is not None, create=create)
        if url.get_backend_name() == "mysql":
            return _mysql(url, options, owner, idle_limit(lease) if owner else None)
        return _postgresql(url, options, owner, idle_limit(lease))
    except ImportError:
        extra = "mysql" if url.get_backend_name() == "mysql" else "postgres"
        raise SetupError(
            f"The driver for this database is missing: install cronfan with its `{extra}` extra, as cronfan[{extra}]"
        ) from None


def idle_limit(lease: float) -> int:
    """Seconds after which a silent transaction is ended: before the lease, so that a successor is not held up."""
    return max(2, math.ceil(lease * 2 / 3))


def _postgresql(url: URL, options: dict[str, Any], owner: int | None, idle_seconds: int) -> Engine:
    defaults = {
        "connect_timeout": 10,
        "application_name": "cronfan",
        "client_encoding": "utf8",
        "keepalives_idle": 10,
        "keepalives_interval": 5,
        "tcp_user_timeout": 30_000,
    }
    arguments: dict[str, Any] = {name: value for name, value in defaults.items() if name not in url.query}
    # Prepared statements break behind older PgBouncers, and keep plans that were made for an empty table.
    arguments |= {"autocommit": True, "prepare_threshold": None}
    engine = create_engine(url, connect_args=arguments, **options)
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    named = f"{begin}; SET LOCAL application_name = 'cronfan-{owner}'" if owner else begin
    timed = f"{named}; SET LOCAL idle_in_transaction_session_timeout = '{idle_seconds}s'" if owner else begin
    # One plan serves every job. While one job has most of the items, it would read the whole table for each of the
    # others too, and its estimate would set off a second of compiling.
    by_index = f"{timed}; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"
    statements = {Begin.WRITE: timed, Begin.HANDLER: named, Begin.SCAN: f"{begin} READ ONLY", Begin.SURVEY: by_index}

    @event.listens_for(engine, "begin")
    def on_begin(connection: Connection) -> None:
        if mode := connection.get_execution_options().get(BEGIN):
            run_command(connection, statements[mode])

    return engine


def _mysql(url: URL, options: dict[str, Any], owner: int | None, idle_seconds: int | None) -> Engine:
    url = url.update_query_dict({"charset": "utf8mb4"})
    engine = create_engine(url, connect_args={"autocommit": True}, **options)
    if idle_seconds:
        # wait_timeout is MySQL's only idle limit. It also hits pooled connections, so these are replaced sooner.
        _replace_idle_connections(engine, idle_seconds / 2)

    @event.listens_for(engine, "connect")
    def on_connect(connection: Any, _: object) -> None:
        _notice_dead_peer(connection._sock)
        with connection.cursor() as cursor:
            if owner:
                # Nobody contends for this lock. It labels the connection, so that `Tx.evict` can find it.
                cursor.execute(f"DO get_lock(concat('cronfan-{owner}-', connection_id()), 0)")
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            if "MariaDB" in connection.get_server_info():
                # It would turn a long IN list into a join, which scans and locks other rows.
                cursor.execute("SET SESSION in_predicate_conversion_threshold = 0")

    @event.listens_for(engine, "begin")
    def on_begin(connection: Connection) -> None:
        mode = connection.get_execution_options().get(BEGIN)
        raw: Any = connection.connection.dbapi_connection
        # A deadlock ends a transaction. If a handler swallowed that error, autocommit would keep its later writes.
        if raw.get_autocommit() == (mode is Begin.HANDLER):
            connection.exec_driver_sql(f"SET autocommit = {int(mode is not Begin.HANDLER)}")
        if mode:
            limit_mysql_idling(connection, idle_seconds if mode is Begin.WRITE else None)
            connection.exec_driver_sql("START TRANSACTION READ ONLY" if mode is Begin.SCAN else "BEGIN")

    return engine


def _replace_idle_connections(engine: Engine, seconds: float) -> None:
    """`pool_recycle` would replace busy ones too, and PyMySQL spends tens of milliseconds of CPU on each connect."""

    @event.listens_for(engine, "checkin")
    def on_checkin(connection: object, record: Any) -> None:
        if connection is not None:
            record.info["cronfan_idle_since"] = time.monotonic()

    @event.listens_for(engine, "checkout")
    def on_checkout(_connection: object, record: Any, _proxy: object) -> None:
        if time.monotonic() - record.info.pop("cronfan_idle_since", math.inf) > seconds:
            raise DisconnectionError("the connection was idle for too long")


def _notice_dead_peer(connection: socket.socket) -> None:
    """What libpq's keepalive options do. By default, a query to a host that has vanished waits for two hours."""
    if connection.family != socket.AF_UNIX:
        for name, value in (("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5), ("TCP_USER_TIMEOUT", 30_000)):
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def limit_mysql_idling(connection: Connection, seconds: int | None) -> None:
    if connection.info.get("cronfan_idle_limit", -1) != seconds:
        connection.exec_driver_sql(f"SET SESSION wait_timeout = {seconds or _MYSQL_NO_TIMEOUT}")
        connection.info["cronfan_idle_limit"] = seconds


def _sqlite(url: URL, options: dict[str, Any], *, patient: bool, create: bool) -> Engine:
    path = Path(str(url.database))
    if sqlite3.sqlite_version_info < (3, 35):
        raise SetupError(f"cronfan needs SQLite 3.35 or newer, and this Python has {sqlite3.sqlite_version}")
    if not path.is_file() and not create:
        raise SetupError(
            f"There is no database at {path}. Set CRONFAN_DATABASE_URL, change to the folder that has the file, "
            "or create it with `cronfan migrate` or `cronfan dev`."
        )
    if not path.parent.is_dir():
        raise SetupError(f"CRONFAN_DATABASE_URL names a file in {path.parent}, and there is no such folder")
    arguments = {"isolation_level": None, "check_same_thread": False, "timeout": _SQLITE_PATIENCE_SECONDS}
    engine = create_engine(url, connect_args=arguments, **options)
    # One thread at a time polls for the write lock, so that threads get it in turn.
    turn = threading.Lock()

    @event.listens_for(engine, "connect")
    def on_connect(connection: sqlite3.Connection, _: object) -> None:
        # The first switch to WAL ignores the busy time-out.
        _until_unlocked(connection, "PRAGMA journal_mode = WAL", time.monotonic() + _SQLITE_PATIENCE_SECONDS)
        connection.execute("PRAGMA synchronous = FULL")

    @event.listens_for(engine, "begin")
    def on_begin(connection: Connection) -> None:
        mode = connection.get_execution_options().get(BEGIN)
        if mode is None or mode is Begin.SCAN:
            return
        if mode is Begin.WRITE:
            refuse_own_lock(None)
        # A handler's wait must not fail its item, but one that blocks the event loop may be blocking the holder.
        unbounded = patient or (current_context.get() is not None and not on_event_loop())
        deadline = math.inf if unbounded else time.monotonic() + _SQLITE_PATIENCE_SECONDS
        raw: Any = connection.connection.dbapi_connection
        if not turn.acquire(timeout=-1 if unbounded else _SQLITE_PATIENCE_SECONDS):
            raise _still_locked()
        try:
            raw.execute("PRAGMA busy_timeout = 0")
            _until_unlocked(raw, "BEGIN IMMEDIATE", deadline)
        finally:
            turn.release()
            raw.execute(f"PRAGMA busy_timeout = {_SQLITE_PATIENCE_SECONDS * 1000}")

    return engine


def refuse_own_lock(connection: Connection | None) -> None:
    """On SQLite: raise if this handler holds the write lock through another connection than the one given."""
    ctx = current_context.get()
    session = ctx._open_session if ctx else None
    if session is not None and session.in_transaction() and session.connection() is not connection:
        raise UsageError(
            "This handler holds SQLite's write lock through ctx.session, so another connection would wait for ever. "
            "Pass session=ctx.session to enqueue."
        )


def _until_unlocked(connection: sqlite3.Connection, statement: str, deadline: float) -> None:
    """SQLite's own busy handler backs off to 100 ms, at which a busy writer starves everyone else."""
    pause = 0.0001
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise _still_locked()
        time.sleep(pause)
        pause = min(pause * 1.3, 0.005)


def _still_locked() -> CronfanError:
    return CronfanError(
        f"Another transaction has held SQLite's write lock for {_SQLITE_PATIENCE_SECONDS} s. If it is your own, pass "
        "it to enqueue as session=; in async code, use `await enqueue_async(...)`."
    )


def on_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
