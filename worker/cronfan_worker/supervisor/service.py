"""The `cronfan worker` process: it starts worker processes, replaces them, and enforces time-outs."""

import logging
import threading
import time
from collections.abc import Collection

from cronfan import App
from cronfan.errors import UsageError, did_you_mean
from cronfan.hooks import DEAD_HOOK, finish_hook
from cronfan.model.item_states import Ending
from cronfan.runtime.processes import describe_exit, new_id
from cronfan.store import schema
from cronfan.store.db.database import Database
from cronfan_worker.supervisor.child import Child
from cronfan_worker.supervisor.reaper import Reaper

log = logging.getLogger("cronfan.worker")

_TICK_SECONDS = 0.05
# A process that keeps failing at its start is not started more often than this.
_RESTART_SECONDS = 1.0
# Another process for suspect items starts once each of the present ones has been on its item for this long.
_SUSPECT_BUSY_SECONDS = 1.0
_SUSPECT_IDLE_SECONDS = 10.0
# A process that wakes after its lease exits by itself. One that has not woken this much later never may.
_WEDGED_SECONDS = 20.0


class Supervisor:
    """Arguments that are None come from the app's settings."""

    def __init__(
        self,
        app: App,
        app_reference: str,
        *,
        processes: int | None = None,
        threads: int | None = None,
        jobs: Collection[str] | None = None,
        grace: float | None = None,
    ) -> None:
        self._settings, self._app_reference = app.settings, app_reference
        self._processes, self._threads = processes or app.settings.processes, threads or app.settings.threads
        self._grace = app.settings.shutdown_grace_seconds if grace is None else grace
        self._jobs = _chosen_jobs(app, jobs)
        self._database = Database(app.settings, owner=new_id())
        self._children: list[Child] = []
        self._restart_at = 0.0
        self.stopping, self._hurry = threading.Event(), threading.Event()

    def stop(self) -> None:
        """Let running items finish within the grace. A second call ends them at once."""
        (self._hurry if self.stopping.is_set() else self.stopping).set()

    def run(self) -> None:
        schema.wait_until_ready(self._database, self.stopping)
        log.info(
            "Worker started (processes: %d, threads: %d, jobs: %d)", self._processes, self._threads, len(self._jobs)
        )
        reaper = Reaper(self._database, self._jobs)
        try:
            while not self.stopping.is_set():
                self._watch(reaper)
                self._staff(reaper)
                self.stopping.wait(_TICK_SECONDS)
            log.info("Stopping; running items have %g s to finish", self._grace)
            for child in self._children:
                child.stop()
            # Even with no grace, a process gets a moment to record what it has finished.
            deadline = time.monotonic() + max(self._grace, 0.5)
            while self._children and time.monotonic() < deadline and not self._hurry.wait(_TICK_SECONDS):
                self._watch(reaper)
        finally:
            for child in self._children:
                child.kill(Ending.RETURNED)
                child.process.wait()
            self._watch(reaper)
            reaper.close(4)
            log.info("Worker stopped")

    def _watch(self, reaper: Reaper) -> None:
        long_ago = time.monotonic() - _WEDGED_SECONDS
        reaper.silent = frozenset(child.id for child in self._children if child.slots.lease_ends_at < long_ago)
        for child in list(self._children):
            if (code := child.process.poll()) is None:
                if child.id in reaper.given_up and not child.expected_exit:
                    log.error("Killed the worker process %d, which was given up and is still stuck", child.process.pid)
                    child.kill(Ending.RETURNED)
                if reason := child.enforce(leases_expire=self._database.dialect.concurrent_writers):
                    why = "a handler timed out" if reason is Ending.TIMED_OUT else "its lease ran out"
                    log.warning("Killed the worker process %d, because %s", child.process.pid, why)
                continue
            if not child.expected_exit and not self.stopping.is_set():
                log.error("The worker process %d %s", child.process.pid, describe_exit(code))
                self._restart_at = child.started_at + _RESTART_SECONDS
            self._children.remove(child)
            reaper.report_death(child.id, child.outcomes())

    def _staff(self, reaper: Reaper) -> None:
        now = time.monotonic()
        if now < self._restart_at:
            return
        lone = [child for child in self._children if child.isolated]
        for _ in range(self._processes - len(self._children) + len(lone)):
            self._children.append(Child(self._app_reference, self._jobs, self._threads, isolated=False))
        if now - reaper.suspects_seen_at < _SUSPECT_BUSY_SECONDS:
            busy = all(
                any(now - slot.started_at > _SUSPECT_BUSY_SECONDS for slot in child.slots.occupied()) for child in lone
            )
            if busy and len(lone) < self._settings.isolation_processes:
                self._children.append(Child(self._app_reference, self._jobs, 1, isolated=True))
        elif now - reaper.suspects_seen_at > _SUSPECT_IDLE_SECONDS:
            for child in lone:
                child.stop()


def _chosen_jobs(app: App, names: Collection[str] | None) -> list[str]:
    """The named jobs with their hooks, or all."""
    known = app.definitions()
    if not known:
        raise UsageError("The app has no jobs; if they are in other modules, list those in App(include=[...])")
    for name in names or ():
        if name not in known:
            raise UsageError(f"There is no job {name!r}{did_you_mean(name, known)}")
    return sorted(known.keys() & {*names, *map(finish_hook, names), DEAD_HOOK} if names else known)
