"""Everything that a scheduler does while it leads, and how often."""

import logging
import time
from collections.abc import Callable
from functools import partial

from cronfan import App
from cronfan.alerts.watch import Watch
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.reports import leader_work
from cronfan.store.reports.leader_work import Duty
from cronfan_scheduler.delivery import reconciler
from cronfan_scheduler.election.wakeups import Wakeups
from cronfan_scheduler.fan_out.scanners import Scanners
from cronfan_scheduler.maintenance import pruner
from cronfan_scheduler.maintenance.reporter import Reporter
from cronfan_scheduler.maintenance.rescuer import Rescuer
from cronfan_scheduler.runs import RUN_PASSES
from cronfan_scheduler.runs.intake import take_in
from cronfan_scheduler.watchdog import Watchdog, waiting

log = logging.getLogger("cronfan.scheduler")

# While runs are moving, each step soon makes work for the next, so passes follow each other quickly for a while.
_BUSY_PAUSE_SECONDS = 0.03
_BUSY_FOR_SECONDS = 0.5
_SWEEP_SECONDS = 5
_PRUNE_SECONDS = 10


class Leadership:
    """Each duty is a loop of its own. They go by the monotonic clock, so setting the wall clock pauses none."""

    def __init__(self, app: App, app_reference: str, term: Term, watchdog: Watchdog) -> None:
        self.term, self._watchdog = term, watchdog
        self._settings = term.database.settings
        self._error_log = ThrottledLog(log)
        self._take_in = partial(take_in, app=app)
        self._scanners = Scanners(app, app_reference, term)
        priorities = {name: definition.priority for name, definition in app.definitions().items()}
        lowest = min(priorities.values(), default=0)
        self._urgent = frozenset(name for name, priority in priorities.items() if priority > lowest)
        self._alerts = Watch(app, term.database, term.write, term.ended)
        self._wakeups = Wakeups(term)
        self._closers: list[Callable[[], object]] = [self._wakeups.wake_all, self._scanners.close]

    def start(self) -> None:
        lease = self._settings.lease_seconds
        sleep_for = self._wakeups.sleep_for
        # Linux kills the sources' processes when this thread ends, which must not cut their lifespans short.
        until_runs = sleep_for(Duty.RUNS, self._scanners.need_tending)
        self._after(until_runs, "advance runs", self._advance_runs, at_end=self._scanners.close)
        self._after(sleep_for(Duty.INTAKE), "take in items", partial(self._until_done, self._take_in))
        until_next_poll = partial(self._pause, self._settings.poll_seconds)
        self._after(until_next_poll, "look for work", self._wakeups.look, at_end=self._wakeups.close)
        self._every(lease / 6, "rescue items", Rescuer(self.term).rescue)
        self._every(_PRUNE_SECONDS, "prune items", partial(self._until_done, pruner.prune))
        # The first look waits, since all that fell due without a leader seems stalled until the first passes are over.
        self._every(lease, "report problems", Reporter(self.term.database).report, first_after=lease)
        if self._alerts.is_wanted:
            self._closers.append(self._alerts.close)
            self._every(lease, "tell of problems", self._alerts.look_as_leader)
        if self._settings.broker_url:
            self._start_broker_duties()
        else:
            self._every(lease * 8, "reconcile items", partial(reconciler.reconcile_without_broker, self.term))

    def end(self) -> None:
        """Waits for no pass: an ended term refuses whatever they still write."""
        self.term.ended.set()
        for close in self._closers:
            close()

    def _start_broker_duties(self) -> None:
        from cronfan_scheduler.delivery.broker_access import BrokerAccess
        from cronfan_scheduler.delivery.relay import Relay
        from cronfan_scheduler.delivery.sweeper import Sweeper

        term, lease = self.term, self._settings.lease_seconds
        relays = {"relay items": Relay(term, term.ended, lambda job: job not in self._urgent)}
        if self._urgent:
            # Otherwise their items would wait for the broker to confirm a whole batch of a lesser job.
            relays["relay urgent items"] = Relay(term, term.ended, self._urgent.__contains__)
        for doing, relay in relays.items():
            sleep = self._wakeups.sleep_for(Duty.RELAY, relay.is_disconnected, relay.wake)
            self._watchdog.start(doing, partial(relay.run, sleep))
        # Not the relay's connection, which an alarm on the broker blocks.
        for_reconciler, for_sweeper = (
            BrokerAccess(self._settings, "reconciler"),
            BrokerAccess(self._settings, "sweeper"),
        )
        self._closers += [for_reconciler.end, for_sweeper.end]
        self._every(lease / 2, "reconcile items", reconciler.Reconciler(term, for_reconciler.ready_messages).reconcile)
        self._every(min(_SWEEP_SECONDS, lease), "sweep dead letters", Sweeper(term, for_sweeper).sweep)

    def _every(self, seconds: float, doing: str, duty: Callable[[], object], *, first_after: float = 0) -> None:
        def repeat() -> None:
            self._pause(first_after)
            while not self.term.ended.is_set():
                next_at = time.monotonic() + seconds
                self._try(doing, duty)
                self._pause(max(next_at - time.monotonic(), min(seconds, _BUSY_PAUSE_SECONDS)))

        self._watchdog.start(doing, repeat)

    def _after(
        self,
        sleep: Callable[[], object],
        doing: str,
        duty: Callable[[], object],
        at_end: Callable[[], None] | None = None,
    ) -> None:
        def repeat() -> None:
            while not self.term.ended.is_set():
                self._try(doing, duty)
                sleep()
            if at_end:
                at_end()

        self._watchdog.start(doing, repeat)

    def _try(self, doing: str, duty: Callable[[], object]) -> object:
        try:
            return None if self.term.ended.is_set() else duty()
        except Exception as error:
            if not self.term.ended.is_set():
                self._error_log.report(doing, error)
            return None

    def _pause(self, seconds: float) -> bool:
        """Returns whether the term goes on."""
        with waiting():
            return not self.term.ended.wait(seconds)

    def _advance_runs(self) -> None:
        busy_until = 0.0
        while True:
            with self.term.database.read() as tx:
                work = leader_work.leaders_work(tx)
            passes = RUN_PASSES if work.for_passes else ()
            results = [self._try(doing, partial(step, self.term, self._error_log)) for doing, step in passes]
            results.append(self._try("fan out", partial(self._scanners.tend, None if any(work) else [])))
            if any(results):
                busy_until = time.monotonic() + _BUSY_FOR_SECONDS
            if time.monotonic() >= busy_until or not self._pause(_BUSY_PAUSE_SECONDS):
                return

    def _until_done(self, step: Callable[[Term, ThrottledLog], int]) -> None:
        while step(self.term, self._error_log) and self._pause(_BUSY_PAUSE_SECONDS):
            pass
