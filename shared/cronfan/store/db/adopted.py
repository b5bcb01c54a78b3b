"""Connections to cronfan's database that the app's framework opens in a service. They are treated like pooled ones."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from cronfan.store.db.database import Database
from cronfan.store.db.engines import PING_AFTER_SECONDS
from cronfan.store.db.faults import Fault, fault_of
from cronfan.store.db.watchdog import Wait
from cronfan.store.dialects.interface.driver import Peer

BROKEN = (Fault.DISCONNECTED, Fault.UNAVAILABLE, Fault.READ_ONLY_TRANSACTION)
"""The faults that a new connection may not have."""


class Adopted:
    """One of the framework's connections, through all of its reconnects. `database` is the service's own."""

    def __init__(self, database: Database) -> None:
        self._database, self._outages, self._limits = database, database.outages, database.usual_limits
        self.arguments = database.dialect.label_arguments(self._limits)
        """To add to those with which the driver connects."""
        self._peer, self._connected_at, self._used_at = Peer(None), 0.0, 0.0

    def connect(self, open_raw: Callable[[], Any]) -> Any:
        self._connected_at = self._used_at = time.monotonic()
        try:
            raw = open_raw()
            self._peer = self._database.dialect.adopt(raw, self._limits)
        except Exception:
            self._outages.note(refusal=True, drop_connections=False)
            raise
        return raw

    @contextmanager
    def calling(self) -> Iterator[None]:
        """Around a statement, a commit or a rollback. It may take any time while the server works on it."""
        try:
            with Wait(self._peer, self._limits.answer, partial(self._database.is_served, self._peer, self._limits)):
                yield
        except Exception as error:
            if (fault := fault_of(error)) in BROKEN:
                self._outages.note(refusal=fault is Fault.UNAVAILABLE, drop_connections=True)
            if fault is Fault.DISCONNECTED:
                self._outages.abandoned.append(self._peer)
            elif fault is Fault.READ_ONLY_TRANSACTION:
                # This notes a refusal if the whole database is read-only, and not just this connection.
                self._database.takes_writes()
            raise
        finally:
            self._used_at = time.monotonic()

    @property
    def is_stale(self) -> bool:
        """It may be silent, or lead to a demoted server or a file that was replaced."""
        outages = self._outages
        return self._connected_at < (outages.last if self._database.dialect.is_file else outages.stale_before)

    def is_sound(self, ping: Callable[[], bool]) -> bool:
        if not self.is_stale and time.monotonic() - self._used_at > PING_AFTER_SECONDS:
            with Wait(self._peer, self._limits.connect / 3):
                if not ping():
                    self._outages.note(refusal=False, drop_connections=True)
        return not self.is_stale
