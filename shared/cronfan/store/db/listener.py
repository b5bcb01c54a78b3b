"""Hearing PostgreSQL's notifications about new outbox rows. They only shorten the wait for the next poll."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from cronfan.errors import CronfanError
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
from cronfan.store.db.database import Database
from cronfan.store.dialects.postgresql.queries import CHANNEL

log = logging.getLogger("cronfan.store")


def listen(database: Database, on_job: Callable[[str], object], stop: threading.Event) -> None:
    """Call `on_job`, from a new thread, with the job that each notification names."""
    if database.dialect.name != "postgresql" or not database.settings.notify:
        return

    def hear() -> None:
        import psycopg

        with database.engine().connect() as connection:
            raw: Any = connection.connection.dbapi_connection
            try:
                connection.exec_driver_sql(f"LISTEN {CHANNEL}")
                while not stop.is_set():
                    for notification in raw.notifies(timeout=1):
                        on_job(notification.payload)
            except psycopg.Error as error:
                raise CronfanError(str(error)) from None
            finally:
                connection.invalidate()

    def run() -> None:
        try:
            keep_trying(hear, "listen for notifications", ThrottledLog(log), stop)
        except Exception:
            log.debug("Stopped listening", exc_info=True)

    threading.Thread(target=run, name="cronfan-listener", daemon=True).start()
