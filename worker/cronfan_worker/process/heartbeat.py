"""A worker process's proof of life."""

import logging
import time
from collections.abc import Callable

from cronfan.runtime.health import HealthFile
from cronfan.runtime.processes import exit_now
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import workers
from cronfan.store.db.database import Database
from cronfan_worker.shared_slots import SharedSlots

log = logging.getLogger("cronfan.worker")


def keep_beating(
    database: Database,
    worker_id: int,
    slots: SharedSlots,
    health_file: HealthFile,
    working: Callable[[], bool],
    leaving: Callable[[], bool],
) -> None:
    """Beat until the process ends, which this brings about if the worker has been given up."""
    lease, error_log = database.settings.lease_seconds, ThrottledLog(log)
    while True:
        sent_at, pause = time.monotonic(), lease / 5
        try:
            with database.write_once() as tx:
                known = workers.beat(tx, worker_id)
        except Exception as error:
            error_log.report("send a heartbeat", error)
            pause = lease / 15
        else:
            if leaving():
                return
            if not known:
                log.error("This process was given up, and its items went to others, so it stops its handlers")
                exit_now(1)
            slots.lease_ends_at = sent_at + lease
            if working():
                health_file.beat()
            else:
                pause = min(pause, 0.5)
        time.sleep(pause)
