"""SQLite, through the standard library."""

from cronfan.store.dialects.interface import Dialect
from cronfan.store.dialects.sqlite.connections import SQLiteConnections
from cronfan.store.dialects.sqlite.queries import SQLiteQueries


class SQLite(SQLiteConnections, SQLiteQueries, Dialect):
    name = "sqlite"
