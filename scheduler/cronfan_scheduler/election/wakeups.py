"""Letting the leader's duties sleep while they have no work. One thread looks for all of them."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from cronfan.store.cluster.leases import Term
from cronfan.store.db.lookout import Lookout
from cronfan.store.reports import leader_work
from cronfan.store.reports.leader_work import Duty
from cronfan_scheduler.watchdog import waiting


@dataclass(frozen=True)
class _Sleeper:
    duty: Duty
    wake: threading.Event
    needs_care: Callable[[], bool]


class Wakeups:
    def __init__(self, term: Term) -> None:
        settings = term.database.settings
        duties = [duty for duty in Duty if duty is not Duty.RELAY or settings.broker_url]
        self._lookout = Lookout(term.database, leader_work.duties_with_work(duties), duties)
        self.close = self._lookout.close
        self._poll_seconds = settings.poll_seconds
        self._trust_seconds = settings.poll_seconds + settings.lease_seconds / 5
        self._trusted_until = 0.0
        self._sleepers: list[_Sleeper] = []

    def sleep_for(
        self, duty: Duty, needs_care: Callable[[], bool] = bool, wake: threading.Event | None = None
    ) -> Callable[[], None]:
        """A function that returns once the duty has work, or `needs_care` says so, or someone else sets `wake`."""
        sleeper = _Sleeper(duty, wake or threading.Event(), needs_care)
        self._sleepers.append(sleeper)

        def sleep() -> None:
            with waiting():
                # While the looks fail or hang, each duty polls for itself.
                while not sleeper.wake.wait(max(self._trusted_until - time.monotonic(), self._poll_seconds)):
                    if time.monotonic() >= self._trusted_until:
                        break
            sleeper.wake.clear()

        return sleep

    def look(self) -> None:
        try:
            due = self._lookout.look()
        except Exception:
            self._trusted_until = 0
            self.wake_all()
            raise
        self._trusted_until = time.monotonic() + self._trust_seconds
        for sleeper in self._sleepers:
            if sleeper.duty in due or sleeper.needs_care():
                sleeper.wake.set()

    def wake_all(self) -> None:
        for sleeper in self._sleepers:
            sleeper.wake.set()
