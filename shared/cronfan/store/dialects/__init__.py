"""All that differs between the databases, behind one interface."""

from cronfan.errors import UsageError
from cronfan.store.dialects.interface import Dialect
from cronfan.store.dialects.mysql import MySQL
from cronfan.store.dialects.postgresql import PostgreSQL
from cronfan.store.dialects.sqlite import SQLite

__all__ = ["DIALECTS", "Dialect", "dialect_named"]

DIALECTS: tuple[Dialect, ...] = (PostgreSQL(), MySQL(), SQLite())
_BY_NAME = {dialect.name: dialect for dialect in DIALECTS} | {"mariadb": MySQL()}


def dialect_named(name: str) -> Dialect:
    if name not in _BY_NAME:
        raise UsageError(f"cronfan runs on PostgreSQL, MySQL, MariaDB and SQLite, not on {name}")
    return _BY_NAME[name]
