"""Connections, transactions and sessions."""
