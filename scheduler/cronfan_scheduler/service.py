"""The `cronfan scheduler` process."""

import logging
import threading
import time

from cronfan import App
from cronfan.runtime.health import HealthFile
from cronfan.runtime.processes import new_id, process_name
from cronfan.runtime.reconnect import ThrottledLog, keep_trying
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
    error_log = ThrottledLog(log)
    schema.wait_until_ready(database, stop)
    keep_trying(lambda: database.transact(lambda tx: jobs.define(tx, definitions)), "store the jobs", error_log, stop)
    log.info("Scheduler %s started (jobs: %d)", process_name(), len(definitions))
    elector, health_file = Elector(database, holder), HealthFile(settings, "scheduler")
    leadership: Leadership | None = None
    try:
        while not stop.is_set():
            try:
                term = elector.campaign()
                if leadership is None or time.monotonic() - leadership.last_round < settings.lease_seconds:
                    health_file.beat()
            except Exception as error:
                error_log.report("hold an election", error)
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
        health_file.close()
        _resign(elector, error_log)
        log.info("Scheduler stopped")


def _resign(elector: Elector, error_log: ThrottledLog) -> None:
    """In a thread, so that a locked or unreachable database cannot hold up the exit. The lease then just expires."""

    def resign() -> None:
        try:
            elector.resign()
        except Exception as error:
            error_log.report("hand over the lease", error)

    thread = threading.Thread(target=resign, name="cronfan-resign", daemon=True)
    thread.start()
    thread.join(3)
