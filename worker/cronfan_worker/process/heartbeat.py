"""A worker process's proof of life."""

import logging
import time
from collections.abc import Callable

from cronfan.runtime.health import Pulse
from cronfan.runtime.processes import exit_now
from cronfan.runtime.reconnect import Complaints
from cronfan.store import workers
from cronfan.store.db.database import Database
from cronfan_worker.shared_slots import Board

log = logging.getLogger("cronfan.worker")


def keep_beating(
    database: Database,
    worker_id: int,
    board: Board,
    pulse: Pulse,
    working: Callable[[], bool],
    leaving: Callable[[], bool],
) -> None:
    """Beat until the process ends, which this brings about if the worker has been given up."""
    lease, complaints = database.settings.lease_seconds, Complaints(log)
    while True:
        sent_at, pause = time.monotonic(), lease / 5
        try:
            with database.write_once() as tx:
                known = workers.beat(tx, worker_id)
        except Exception as error:
            complaints.report("send a heartbeat", error)
            pause = lease / 15
        else:
            if leaving():
                return
            if not known:
                log.error("This process was given up, and its items went to others, so it stops its handlers")
                exit_now(1)
            board.lease_ends_at = sent_at + lease
            if working():
                pulse.beat()
            else:
                pause = min(pause, 0.5)
        time.sleep(pause)
