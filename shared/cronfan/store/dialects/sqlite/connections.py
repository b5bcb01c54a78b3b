"""Connecting, transactions, locks and errors."""

from cronfan.store.dialects.interface.connections import Connections


class SQLiteConnections(Connections):
    pass
