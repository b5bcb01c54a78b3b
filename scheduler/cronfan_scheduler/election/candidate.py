"""The election loop: it campaigns for the lease, and starts and ends the leader's duties."""

import logging
import threading

from cronfan import App
from cronfan.errors import NewerFormat
from cronfan.runtime.health import HealthFile
from cronfan.runtime.processes import new_id
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.db.faults import is_lock_timeout
from cronfan.store.schema import formats
from cronfan_scheduler.election.definitions import Definitions
from cronfan_scheduler.election.elector import Elector
from cronfan_scheduler.election.leadership import Leadership
from cronfan_scheduler.watchdog import Watchdog, WatchedDatabase, waiting

log = logging.getLogger("cronfan.scheduler")

# How often a standby looks at the lease, which bounds a handover.
_STANDBY_SECONDS = 0.5
_RESIGN_SECONDS = 3


class Candidate:
    """Each has its own id and connections, so the one that follows a stuck one shares nothing with it."""

    def __init__(
        self, app: App, app_reference: str, definitions: Definitions, watchdog: Watchdog, health_file: HealthFile
    ) -> None:
        self._app, self._app_reference, self._definitions = app, app_reference, definitions
        self._watchdog, self._health_file = watchdog, health_file
        self._lease_seconds = app.settings.lease_seconds
        holder = new_id()
        self._database = WatchedDatabase(app.settings, owner=holder)
        self._elector = Elector(self._database, holder)
        self._error_log = ThrottledLog(log)
        self._leadership: Leadership | None = None
        self.refused: NewerFormat | None = None
        """Why this scheduler must stop."""
        self._withdrawn = threading.Event()
        self._loop = watchdog.start("hold elections", self._hold_elections)

    def withdraw(self) -> None:
        """Stop campaigning and leading, without waiting for any loop."""
        self._withdrawn.set()
        self._stop_leading()

    def resign(self) -> None:
        """After `withdraw`: free the lease. If the database is locked or away, the lease is left to expire."""

        def resign() -> None:
            # A campaign that is under way could otherwise take the lease again.
            self._loop.join(_RESIGN_SECONDS / 3)
            try:
                self._elector.resign()
            except Exception as error:
                self._error_log.report("hand over the lease", error)
            self._database.close()

        thread = threading.Thread(target=resign, name="cronfan-resign", daemon=True)
        thread.start()
        thread.join(_RESIGN_SECONDS)

    def _hold_elections(self) -> None:
        while not self._withdrawn.is_set():
            pause = self._lease_seconds / 5
            try:
                self._campaign()
            except NewerFormat as error:
                self.refused = error
                self.withdraw()
            except Exception as error:
                self._error_log.report("hold an election", error)
                self._follow(None)
            with waiting():
                self._withdrawn.wait(pause if self._leadership else min(pause, _STANDBY_SECONDS))
        self._stop_leading()

    def _campaign(self) -> None:
        with self._database.read() as tx:
            formats.refuse_newer(tx)
        # This comes first, so that no term begins to plan by definitions that a restore has brought back.
        self._review_definitions()
        term = self._elector.campaign()
        if self._withdrawn.is_set():
            return
        self._follow(term)
        if not self._watchdog.stalled(self._lease_seconds):
            self._health_file.beat()

    def _review_definitions(self) -> None:
        try:
            self._definitions.review(self._database)
        except Exception as error:
            if not is_lock_timeout(error):
                raise
            # One job's lock must not leave all the others without a leader.
            self._error_log.report("store the jobs", error)

    def _follow(self, term: Term | None) -> None:
        """Make the duties that run those of this term."""
        if (leadership := self._leadership) and leadership.term is not term:
            self._stop_leading()
            log.warning("No longer the leader")
        if term and not self._leadership:
            log.info("Elected leader for term %d", term.number)
            self._leadership = Leadership(self._app, self._app_reference, term, self._watchdog)
            self._leadership.start()

    def _stop_leading(self) -> None:
        leadership, self._leadership = self._leadership, None
        if leadership:
            leadership.end()
