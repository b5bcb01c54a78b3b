"""Connecting, transactions, locks and errors."""


class Connections:
    pass
