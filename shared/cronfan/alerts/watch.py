"""What a scheduler or worker does for alerts: once a lease, it looks for news and has it sent."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from cronfan.admin.catalog import Catalog
from cronfan.alerts import services
from cronfan.alerts.sending import Sender
from cronfan.alerts.telling import Teller, Write
from cronfan.hooks import PROBLEM_HOOK
from cronfan.model.definition import Definition
from cronfan.model.names import Names
from cronfan.model.revisions import Revision
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.db.database import Database

log = logging.getLogger("cronfan.alerts")

_LAST_SEND_SECONDS = 0.5


@dataclass
class _ServiceCatalog:
    """An app's jobs, on the connections of a service."""

    app: Catalog
    database: Database
    _names: Names

    @property
    def revisions(self) -> Mapping[str, Revision]:
        return self.app.revisions

    def definitions(self) -> Mapping[str, Definition]:
        return self.app.definitions()

    def _stored(self, job: str | None, transaction: object = None) -> Self:
        return self


class Watch:
    """`app` has the stored names."""

    def __init__(self, app: Catalog, database: Database, write: Write, stop: threading.Event) -> None:
        catalog, settings = _ServiceCatalog(app, database, app._names), database.settings
        known = services.configured(settings)
        self.is_wanted = bool(known) or PROBLEM_HOOK in catalog.definitions()
        self._teller = Teller(catalog, write, [each.name for each in known], timedelta(seconds=settings.lease_seconds))
        self._sender = Sender(database, known, stop)

    def look_as_leader(self) -> None:
        self._look(self._teller.tell_all)

    def look_as_worker(self) -> None:
        self._look(self._teller.tell_of_leader)

    def close(self) -> None:
        self._sender.wait(_LAST_SEND_SECONDS)

    def _look(self, tell: Callable[[], int]) -> None:
        try:
            tell()
        finally:
            self._sender.start_sending()


def watch_the_leader(app: Catalog, database: Database, stop: threading.Event) -> None:
    """Starts a worker's thread, which ends once `stop` is set."""
    watch, error_log = Watch(app, database, database.write, stop), ThrottledLog(log)

    def repeat() -> None:
        while not stop.wait(database.settings.lease_seconds):
            try:
                watch.look_as_worker()
            except Exception as error:
                error_log.report("watch the leader", error)

    if watch.is_wanted:
        threading.Thread(target=repeat, name="cronfan-alerts", daemon=True).start()
