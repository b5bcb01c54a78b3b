"""A worker process's proof of life, which it gives only while its loops make progress."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from cronfan.errors import NewerFormat
from cronfan.runtime.health import HealthFile
from cronfan.runtime.processes import exit_now
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster import workers
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from cronfan_worker.liveness import Loop, ProgressWatch, stack_of
from cronfan_worker.shared_slots import SharedSlots

log = logging.getLogger("cronfan.worker")

# While the process is not ready for work, it beats this often, so that `cronfan health` soon sees it recover.
_NOT_READY_SECONDS = 0.5


class Heartbeat:
    """`is_ready` tells whether the process can take work, which `cronfan health` reports."""

    def __init__(
        self,
        database: Database,
        worker_id: int,
        slots: SharedSlots,
        loops: Sequence[Loop],
        is_ready: Callable[[], bool],
    ) -> None:
        self._database, self._worker_id, self._slots, self._is_ready = database, worker_id, slots, is_ready
        self._lease = database.settings.lease_seconds
        self._watches = [(loop, ProgressWatch(self._lease)) for loop in loops]
        self._health_file = HealthFile(database.settings, "worker")
        self._stopped = False

    def start(self) -> None:
        threading.Thread(target=self._run, name="cronfan-heartbeat", daemon=True).start()

    def stop(self) -> None:
        self._stopped = True
        self._health_file.close()

    def _run(self) -> None:
        error_log = ThrottledLog(log)
        while not self._stopped and not self._slots.stuck:
            sent_at = time.monotonic()
            try:
                with self._database.write_once() as tx:
                    formats.refuse_newer(tx)
                    known = workers.beat(tx, self._worker_id)
            except NewerFormat as error:
                log.error("%s", error)
                exit_now(1)
            except Exception as error:
                self._slots.ready = False
                error_log.report("send a heartbeat", error)
                time.sleep(self._lease / 15)
                continue
            if self._stopped:
                return
            if not known:
                log.error("This process was given up, and its items went to others, so it stops its handlers")
                exit_now(1)
            self._slots.lease_ends_at = sent_at + self._lease
            pause = self._lease / 5
            self._slots.ready = self._is_ready()
            if self._slots.ready:
                self._health_file.beat()
            else:
                pause = min(pause, _NOT_READY_SECONDS)
            time.sleep(pause)
            self._check_loops(pause)

    def _check_loops(self, seconds_passed: float) -> None:
        for loop, watch in self._watches:
            if watch.is_stuck(loop.steps(), seconds_passed):
                # If the loop is stuck in a log handler, so is this thread now, and the lease runs out by itself.
                log.error(
                    "The %s has made no progress for %g s, so this process gives up its lease",
                    loop.name,
                    watch.limit,
                    extra={"traceback": stack_of(loop.thread) if loop.thread else None},
                )
                self._slots.stuck = True
