"""Keeping the stored jobs as the last scheduler to start defined them. Standbys do this too."""

import logging
from datetime import datetime

from cronfan import App
from cronfan.engine import defining
from cronfan.store.cluster import leases
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx

log = logging.getLogger("cronfan.scheduler")


class Definitions:
    def __init__(self, app: App) -> None:
        self._coded = self.app = app
        """Under its stored names, once they are stored."""
        self._version: datetime | None = None

    def store(self, database: Database) -> None:
        self._version = database.transact(self._define)

    def review(self, database: Database) -> None:
        """Store them again if a restore has taken them back, but never over those of a scheduler that started later."""
        with database.read() as tx:
            stored = leases.jobs_defined_at(tx)
        if self._version and (stored is None or stored < self._version):
            self.store(database)
            log.warning("The database had forgotten this scheduler's job definitions, which are now stored again")

    def _define(self, tx: Tx) -> datetime:
        self.app = self._coded._settle(tx, current=True)
        defining.define(tx, self.app.definitions(), self.app.revisions)
        return leases.mark_jobs_defined(tx, self._version)
