"""The `cronfan scheduler` process."""

import logging
import threading
from contextlib import closing

from cronfan import App
from cronfan.runtime.health import HealthFile
from cronfan.runtime.logs import show_names
from cronfan.runtime.processes import new_id, process_name, tune_interpreter
from cronfan.runtime.reconnect import ThrottledLog, keep_trying, may_pass
from cronfan.settings import Settings
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from cronfan_scheduler.election.candidate import Candidate
from cronfan_scheduler.election.definitions import Definitions
from cronfan_scheduler.watchdog import Loop, Watchdog

log = logging.getLogger("cronfan.scheduler")

_WATCH_LEASES = 1 / 15
# Twice as long as a standby needs to see that the lease is free.
_HANDOVER_SECONDS = 1


def run_scheduler(app: App, app_reference: str, stop: threading.Event) -> None:
    """Stand for election, and do the leader's duties while elected, until `stop` is set."""
    definitions = Definitions(app)
    with closing(Database(app.settings, owner=new_id())) as database:
        formats.wait_until_ready(database, stop)
        keep_trying(lambda: definitions.store(database), "store the jobs", ThrottledLog(log), stop, only_if=may_pass)
    app = definitions.app
    show_names(log, app._names)
    log.info("Scheduler %s started (jobs: %d)", process_name(), len(app.jobs))
    tune_interpreter()
    with closing(HealthFile(app.settings, "scheduler")) as health_file:
        while not stop.is_set():
            watchdog = Watchdog()
            candidate = Candidate(app, app_reference, definitions, watchdog, health_file)
            stuck = _wait_until_stuck(candidate, watchdog, app.settings, stop)
            candidate.withdraw()
            for loop in stuck:
                log.error(
                    "The loop to %s has made no progress for %.0f s. Giving up the lease, and starting again",
                    loop.doing,
                    loop.stalled_seconds,
                    extra={"traceback": loop.stack()},
                )
                loop.abandon()
            candidate.resign()
            stop.wait(_HANDOVER_SECONDS)
    log.info("Scheduler stopped")


def _stuck_seconds(settings: Settings) -> float:
    """A lease longer than a statement's deadline, which mends a silent connection without a restart."""
    return settings.lease_seconds + max(settings.lease_seconds, settings.database_timeout_seconds or 0)


def _wait_until_stuck(
    candidate: Candidate, watchdog: Watchdog, settings: Settings, stop: threading.Event
) -> list[Loop]:
    """Returns the stuck loops, or none once `stop` is set."""
    seconds, tick = _stuck_seconds(settings), settings.lease_seconds * _WATCH_LEASES
    while not (stuck := watchdog.stalled(seconds)) and not stop.wait(tick):
        if candidate.refused:
            raise candidate.refused
        watchdog.count(tick)
    return stuck
