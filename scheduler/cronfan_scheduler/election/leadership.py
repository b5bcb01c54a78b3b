"""Everything that a scheduler does while it leads, and how often."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from cronfan import App
from cronfan.errors import NotLeader
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.leader import Term
from cronfan_scheduler.delivery import reconciler
from cronfan_scheduler.fan_out.scanners import Scanners
from cronfan_scheduler.maintenance import pruner
from cronfan_scheduler.maintenance.rescuer import Rescuer
from cronfan_scheduler.runs import finisher, planner, starter

log = logging.getLogger("cronfan.scheduler")

# While runs are moving, each step soon makes work for the next, so passes follow each other quickly for a while.
_BUSY_PAUSE_SECONDS = 0.03
_BUSY_FOR_SECONDS = 0.5
_SWEEP_SECONDS = 5
_PRUNE_SECONDS = 10


class Leadership:
    def __init__(self, app: App, app_reference: str, term: Term) -> None:
        self.term = term
        self.last_round = time.monotonic()
        settings = term.database.settings
        self._ended = threading.Event()
        self._error_log = ThrottledLog(log)
        self._scanners = Scanners(app, app_reference, term)
        self._closers: list[Callable[[], object]] = [self._scanners.close]
        self._timer = BackgroundScheduler(
            timezone=UTC,
            executors={"default": ThreadPoolExecutor(5)},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
        )
        self._every(settings.poll_seconds, "advance runs", self._advance_runs)
        self._every(settings.lease_seconds / 6, "rescue items", Rescuer(term).rescue)
        self._every(_PRUNE_SECONDS, "prune items", self._prune)
        if settings.broker_url:
            self._start_broker_duties()
        else:
            self._every(
                settings.lease_seconds * 8, "reconcile items", partial(reconciler.reconcile_without_broker, term)
            )
        self._timer.start()

    def end(self) -> None:
        """Waits for no pass: once the lease has moved on, the fence refuses whatever they still write."""
        self._ended.set()
        self._timer.shutdown(wait=False)
        for close in self._closers:
            close()

    def _start_broker_duties(self) -> None:
        from cronfan_scheduler.delivery.broker_access import BrokerAccess
        from cronfan_scheduler.delivery.relay import Relay
        from cronfan_scheduler.delivery.sweeper import Sweeper

        settings = self.term.database.settings
        threading.Thread(target=Relay(self.term, self._ended).run, name="cronfan-relay", daemon=True).start()
        # Not the relay's connection, which an alarm on the broker blocks.
        for_reconciler, for_sweeper = BrokerAccess(settings, "reconciler"), BrokerAccess(settings, "sweeper")
        self._closers += [for_reconciler.end, for_sweeper.end]
        reconcile = reconciler.Reconciler(self.term, for_reconciler.ready_messages).reconcile
        self._every(settings.lease_seconds / 2, "reconcile items", reconcile)
        self._every(
            min(_SWEEP_SECONDS, settings.lease_seconds), "sweep dead letters", Sweeper(self.term, for_sweeper).sweep
        )

    def _every(self, seconds: float, doing: str, duty: Callable[[], object]) -> None:
        self._timer.add_job(self._guarded, "interval", (doing, duty), seconds=seconds, next_run_time=datetime.now(UTC))

    def _guarded(self, doing: str, duty: Callable[[], object]) -> object:
        try:
            return None if self._ended.is_set() else duty()
        except Exception as error:
            if not isinstance(error, NotLeader) and not self._ended.is_set():
                self._error_log.report(doing, error)
            return None

    def _advance_runs(self) -> None:
        # Finishing comes first, so that a run which is over blocks and skips nothing.
        steps: dict[str, Callable[[], object]] = {
            "finish runs": partial(finisher.finish_runs, self.term, self._error_log),
            "plan runs": partial(planner.plan_runs, self.term, self._error_log),
            "start runs": partial(starter.start_runs, self.term, self._error_log),
            "fan out": self._scanners.tend,
        }
        busy_until = 0.0
        while True:
            results = [self._guarded(doing, step) for doing, step in steps.items()]
            self.last_round = time.monotonic()
            if any(results):
                busy_until = self.last_round + _BUSY_FOR_SECONDS
            if self.last_round >= busy_until or self._ended.wait(_BUSY_PAUSE_SECONDS):
                return

    def _prune(self) -> None:
        while pruner.prune(self.term, self._error_log) and not self._ended.wait(_BUSY_PAUSE_SECONDS):
            pass
