"""Keeping the stored jobs as the last scheduler to start defined them. Standbys do this too."""

import logging
from collections.abc import Mapping
from datetime import datetime

from cronfan.model.definition import Definition
from cronfan.store import jobs, leader, upgrades
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Tx

log = logging.getLogger("cronfan.scheduler")


class Definitions:
    def __init__(self, definitions: Mapping[str, Definition]) -> None:
        self._definitions = definitions
        self._version: datetime | None = None

    def store(self, database: Database) -> None:
        self._version = database.transact(self._define)

    def review(self, database: Database) -> None:
        """Store them again if a restore has taken them back, but never over those of a scheduler that started later."""
        with database.read() as tx:
            stored = leader.jobs_defined_at(tx)
            # A leader of the previous release does not know which jobs must be kept from it.
            holds_are_due = upgrades.old_leader_leaves_holds(tx)
        if self._version and (stored is None or stored < self._version):
            self.store(database)
            log.warning("The database had forgotten this scheduler's job definitions, which are now stored again")
        elif holds_are_due:
            database.transact(upgrades.review_holds)

    def _define(self, tx: Tx) -> datetime:
        jobs.define(tx, self._definitions)
        return leader.mark_jobs_defined(tx, self._version)
