"""Hearing the database's notifications about new outbox rows. They only shorten the wait for the next poll."""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection

from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store.db.database import Database

log = logging.getLogger("cronfan.store")


def listen(database: Database, on_job: Callable[[str], object], stop: threading.Event) -> None:
    """Call `on_job`, from a new thread, with the job that each notification names."""
    if not (database.dialect.notifies and database.settings.notify):
        return

    def hear() -> None:
        with _unpooled(database) as connection:
            while not stop.is_set():
                # Subscribing again each lease shows whether the connection has fallen silent.
                receive = database.dialect.listen(connection)
                until = time.monotonic() + database.settings.lease_seconds
                while not stop.is_set() and time.monotonic() < until:
                    for job in receive(database.settings.lease_seconds / 5):
                        on_job(job)

    def run() -> None:
        try:
            keep_trying(hear, "listen for notifications", ThrottledLog(log), stop)
        except Exception:
            log.debug("Stopped listening", exc_info=True)

    threading.Thread(target=run, name="cronfan-listener", daemon=True).start()


def hears_notifications(database: Database, seconds: float = 2) -> bool:
    """Behind a pooler in transaction mode, LISTEN is accepted and hears nothing."""
    channel = f"cronfan_probe_{secrets.token_hex(6)}"
    with _unpooled(database) as connection, database.read() as sender:
        receive = database.dialect.listen(connection, channel)
        sender.rows(f"NOTIFY {channel}")
        heard = any(True for _ in receive(seconds))
        connection.exec_driver_sql(f"UNLISTEN {channel}")
        return heard


@contextmanager
def _unpooled(database: Database) -> Iterator[Connection]:
    with database.engine().connect() as connection:
        try:
            yield connection
        finally:
            connection.invalidate()
