"""Electing one leader among the schedulers."""

from cronfan.runtime.processes import process_name
from cronfan.store.cluster import leases
from cronfan.store.cluster.leases import Term
from cronfan.store.db.database import Database


class Elector:
    def __init__(self, database: Database, holder: int) -> None:
        self._database, self._holder = database, holder
        self._lease_seconds = database.settings.lease_seconds
        self._term: Term | None = None

    def campaign(self) -> Term | None:
        """Renew the lease, or take it if it is free. An error counts as having lost it."""
        term, self._term = self._term, None
        if term is not None and not term.ended.is_set():
            self._term = term if self._renew(term) else None
            return self._term
        with self._database.read() as tx:
            lease = leases.read(tx)
            if lease.held(tx.now) and lease.holder != self._holder:
                return None
        with self._database.write() as tx:
            # Whatever kept all writers waiting kept the leader from renewing, so the leader gets the first turn.
            if tx.writers_waited > self._lease_seconds / 5 and lease.holder not in (None, self._holder):
                return None
            number = leases.take(tx, self._holder, process_name(), self._lease_seconds)
            expires_at = leases.read(tx).expires_at
        self._term = None if number is None else Term(self._database, self._holder, number, expires_at)
        return self._term

    def resign(self) -> None:
        self._term = None
        with self._database.write_once() as tx:
            leases.resign(tx, self._holder)

    def _renew(self, term: Term) -> bool:
        with self._database.write_once() as tx:
            until = leases.renew(tx, self._holder, term.number, self._lease_seconds, seen=term.expires_at)
        if until is None:
            term.ended.set()
            return False
        term.expires_at = until
        return True
