"""The short way to PostgreSQL, for the two statements that cronfan adds to every `ctx.session` transaction."""

from typing import Any

from sqlalchemy import Connection

_COMMAND_OK = 1


def run_command(connection: Connection, sql: str) -> int:
    """Run SQL that has no parameters and returns no rows, and return how many rows it changed.

    A statement through SQLAlchemy and psycopg gives up the GIL half a dozen times, and each time a busy worker
    switches threads. libpq's blocking call does so once.
    """
    raw: Any = connection.connection.dbapi_connection
    try:
        result = raw.pgconn.exec_(sql.encode())
        if result.status == _COMMAND_OK:
            return int(result.command_tuples or 0)
    except connection.dialect.loaded_dbapi.Error:
        pass
    # The connection or its transaction is broken, so this fails too, in the way that SQLAlchemy must hear of.
    return connection.exec_driver_sql(sql).rowcount
