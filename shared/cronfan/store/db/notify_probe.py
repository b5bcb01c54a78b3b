"""Finding out whether LISTEN works. Behind a pooler in transaction mode it is accepted, and hears nothing."""

import secrets
from typing import Any

from cronfan.store.db.database import Database


def hears_notifications(database: Database, seconds: float = 2) -> bool:
    channel = f"cronfan_probe_{secrets.token_hex(6)}"
    with database.read() as listener, database.read() as sender:
        raw: Any = listener.connection.connection.dbapi_connection
        listener.rows(f"LISTEN {channel}")
        try:
            sender.rows(f"NOTIFY {channel}")
            return bool(list(raw.notifies(timeout=seconds, stop_after=1)))
        finally:
            listener.rows(f"UNLISTEN {channel}")
