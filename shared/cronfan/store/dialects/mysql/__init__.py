"""MySQL and MariaDB, through PyMySQL."""

from cronfan.store.dialects.interface import Dialect
from cronfan.store.dialects.mysql.connections import MySQLConnections
from cronfan.store.dialects.mysql.queries import MySQLQueries


class MySQL(MySQLConnections, MySQLQueries, Dialect):
    name = "mysql"
