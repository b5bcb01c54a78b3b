"""PostgreSQL, through psycopg 3."""

from cronfan.store.dialects.interface import Dialect
from cronfan.store.dialects.postgresql.connections import PostgreSQLConnections
from cronfan.store.dialects.postgresql.queries import PostgreSQLQueries


class PostgreSQL(PostgreSQLConnections, PostgreSQLQueries, Dialect):
    name = "postgresql"
