"""The `cronfan scheduler` process."""

import logging
import threading
import time

from cronfan import App
from cronfan.runtime.health import Pulse
from cronfan.runtime.processes import new_id, process_name
from cronfan.runtime.reconnect import Complaints, keep_trying
from cronfan.store import jobs, schema
from cronfan.store.db.database import Database
from cronfan_scheduler.election.elector import Elector
from cronfan_scheduler.election.leadership import Leadership

log = logging.getLogger("cronfan.scheduler")

# How often a standby looks at the lease, which bounds a handover.
_STANDBY_SECONDS = 0.5


def run_scheduler(app: App, app_reference: str, stop: threading.Event) -> None:
    """Stand for election, and do the leader's duties while elected, until `stop` is set."""
    settings, holder = app.settings, new_id()
    database = Database(settings, owner=holder)
    definitions = app.definitions()
    complaints = Complaints(log)
    schema.wait_until_ready(database, stop)
    keep_trying(lambda: database.transact(lambda tx: jobs.define(tx, definitions)), "store the jobs", complaints, stop)
    log.info("Scheduler %s started (jobs: %d)", process_name(), len(definitions))
    elector, pulse = Elector(database, holder), Pulse(settings, "scheduler")
    leadership: Leadership | None = None
    try:
        while not stop.is_set():
            try:
                term = elector.campaign()
                if leadership is None or time.monotonic() - leadership.last_round < settings.lease_seconds:
                    pulse.beat()
            except Exception as error:
                complaints.report("hold an election", error)
                term = None
            if leadership is not None and leadership.term != term:
                log.warning("No longer the leader")
                leadership.end()
                leadership = None
            if leadership is None and term is not None:
                log.info("Elected leader for term %d", term.number)
                leadership = Leadership(app, app_reference, term)
            stop.wait(settings.lease_seconds / 5 if term else min(_STANDBY_SECONDS, settings.lease_seconds / 5))
    finally:
        if leadership is not None:
            leadership.end()
        pulse.close()
        _resign(elector, complaints)
        log.info("Scheduler stopped")


def _resign(elector: Elector, complaints: Complaints) -> None:
    """In a thread, so that a locked or unreachable database cannot hold up the exit. The lease then just expires."""

    def resign() -> None:
        try:
            elector.resign()
        except Exception as error:
            complaints.report("hand over the lease", error)

    thread = threading.Thread(target=resign, name="cronfan-resign", daemon=True)
    thread.start()
    thread.join(3)
