"""All that differs between the databases, behind one interface."""

from cronfan.errors import UsageError
from cronfan.store.dialects.interface import Dialect
from cronfan.store.dialects.mysql import MySQL
from cronfan.store.dialects.postgresql import PostgreSQL
from cronfan.store.dialects.sqlite import SQLite

__all__ = ["Dialect", "dialect_named"]

_DIALECTS: dict[str, Dialect] = {"postgresql": PostgreSQL(), "mysql": MySQL(), "mariadb": MySQL(), "sqlite": SQLite()}


def dialect_named(name: str) -> Dialect:
    if name not in _DIALECTS:
        raise UsageError(f"cronfan runs on PostgreSQL, MySQL, MariaDB and SQLite, not on {name}")
    return _DIALECTS[name]
