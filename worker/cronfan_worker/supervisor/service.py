"""The `cronfan worker` process: it starts worker processes, replaces them, and enforces time-outs."""

import logging
import threading
import time
from collections.abc import Collection
from functools import partial

from cronfan import App
from cronfan.alerts.watch import watch_the_leader
from cronfan.errors import UsageError, did_you_mean
from cronfan.hooks import DEAD_HOOK, PROBLEM_HOOK, failure_hook, finish_hook
from cronfan.runtime.health import HealthFile
from cronfan.runtime.processes import describe_exit, new_id
from cronfan.runtime.reconnect import ThrottledLog, keep_trying, may_pass
from cronfan.store.db import session_factories
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from cronfan_worker.supervisor.child import Child, KillReason
from cronfan_worker.supervisor.reaper import Reaper

log = logging.getLogger("cronfan.worker")

_TICK_SECONDS = 0.05
_IDLE_TICK_SECONDS = 0.25
# A process that keeps failing at its start is not started more often than this.
_RESTART_SECONDS = 1.0
# Another isolated process starts once each of the present ones has been on its item for this long.
_ISOLATED_BUSY_SECONDS = 1.0
_ISOLATED_IDLE_SECONDS = 10.0
# A process that wakes after its lease has ended exits by itself. It gets this many leases to do so.
_SILENT_LEASES = 1 / 3


class Supervisor:
    """Arguments that are None come from the app's settings."""

    def __init__(
        self,
        app: App,
        app_reference: str,
        *,
        processes: int | None = None,
        threads: int | None = None,
        tasks: int | None = None,
        jobs: Collection[str] | None = None,
        grace: float | None = None,
    ) -> None:
        self._settings, self._app_reference = app.settings, app_reference
        self._processes, self._threads = processes or app.settings.processes, threads or app.settings.threads
        self._tasks = tasks or app.settings.tasks or 0
        self._grace = app.settings.shutdown_grace_seconds if grace is None else grace
        self._app, self._jobs = app, _chosen_jobs(app, jobs)
        self._database = Database(app.settings, owner=new_id())
        self._children: list[Child] = []
        self._restart_at = 0.0
        self.stopping, self._hurry = threading.Event(), threading.Event()

    def stop(self) -> None:
        """Let running items finish within the grace. A second call ends them at once."""
        (self._hurry if self.stopping.is_set() else self.stopping).set()

    def run(self) -> None:
        formats.wait_until_ready(self._database, self.stopping)
        if not self.stopping.is_set():
            session_factories.check(self._app.session_factory, self._database)
            settle = partial(self._database.transact, self._app._settle)
            stored = keep_trying(settle, "look up the jobs", ThrottledLog(log), self.stopping, only_if=may_pass)
            self._jobs = [stored._names.stored(name) for name in self._jobs]
            watch_the_leader(stored, self._database, self.stopping)
        log.info(
            "Worker started (processes: %d, threads: %d, jobs: %d)", self._processes, self._threads, len(self._jobs)
        )
        reaper = Reaper(self._database, self._jobs)
        health_file = HealthFile(self._settings, "supervisor")
        health_file.open()
        try:
            while not self.stopping.is_set():
                self._watch(reaper)
                if reaper.refused:
                    raise reaper.refused
                self._start_processes(reaper)
                if any(child.slots.ready and not child.isolated for child in self._children):
                    health_file.beat()
                idle = all(child.slots.ready and not child.slots.occupied() for child in self._children)
                tick = min(_IDLE_TICK_SECONDS, self._settings.lease_seconds / 20) if idle else _TICK_SECONDS
                if any(child.has_lease(time.monotonic()) for child in self._children):
                    reaper.restart_if_stuck(tick)
                self.stopping.wait(tick)
            health_file.close()
            log.info("Stopping; running items have %g s to finish", self._grace)
            for child in self._children:
                child.stop()
            # Even with no grace, a process gets a moment to record what it has finished.
            deadline = time.monotonic() + max(self._grace, 0.5)
            while self._children and time.monotonic() < deadline and not self._hurry.wait(_TICK_SECONDS):
                self._watch(reaper)
        finally:
            for child in self._children:
                child.kill(KillReason.SHUTDOWN)
                child.process.wait()
            self._watch(reaper)
            reaper.close(4)
            log.info("Worker stopped")

    def _watch(self, reaper: Reaper) -> None:
        now, patience = time.monotonic(), _SILENT_LEASES * self._settings.lease_seconds
        reaper.silent = frozenset(child.id for child in self._children if child.seconds_without_lease(now) > patience)
        # With a single write lock, a heartbeat may be waiting for a handler, and then no rescuer can write either.
        leases_expire = self._database.dialect.concurrent_writers
        for child in list(self._children):
            if (code := child.process.poll()) is None:
                given_up = child.id in reaper.given_up
                if reason := child.reason_to_kill(now, given_up=given_up, leases_expire=leases_expire):
                    child.kill(reason)
                    log.warning("Killed the worker process %d, because %s", child.process.pid, reason.value)
                continue
            if not child.expected_exit and not self.stopping.is_set():
                log.error("The worker process %d %s", child.process.pid, describe_exit(code))
                self._restart_at = child.started_at + _RESTART_SECONDS
            self._children.remove(child)
            reaper.report_death(child.id, child.clean_up())

    def _start_processes(self, reaper: Reaper) -> None:
        now = time.monotonic()
        if now < self._restart_at:
            return
        isolated = [child for child in self._children if child.isolated]
        for _ in range(self._processes - len(self._children) + len(isolated)):
            self._children.append(Child(self._app_reference, self._jobs, self._threads, self._tasks, isolated=False))
        if now - reaper.isolated_work_seen_at < _ISOLATED_BUSY_SECONDS:
            busy = all(child.is_busy(since=now - _ISOLATED_BUSY_SECONDS) for child in isolated)
            if busy and len(isolated) < self._settings.isolation_processes:
                self._children.append(Child(self._app_reference, self._jobs, 1, 0, isolated=True))
        elif now - reaper.isolated_work_seen_at > _ISOLATED_IDLE_SECONDS:
            for child in isolated:
                child.stop()


def _chosen_jobs(app: App, names: Collection[str] | None) -> list[str]:
    """The named jobs with their hooks, or all."""
    known = app.definitions()
    if not known:
        raise UsageError("The app has no jobs; if they are in other modules, list those in App(include=[...])")
    new_names = {definition.was: name for name, definition in known.items()}
    names = [new_names.get(name, name) for name in names or ()]
    for name in names:
        if name not in known:
            raise UsageError(f"There is no job {name!r}{did_you_mean(name, known)}")
    if not names:
        return sorted(known)
    return sorted(known.keys() & {*names, *map(finish_hook, names), *map(failure_hook, names), DEAD_HOOK, PROBLEM_HOOK})
