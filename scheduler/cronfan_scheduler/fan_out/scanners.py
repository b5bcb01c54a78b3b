"""The processes in which sources run, so that a hang or crash harms neither the lease nor other jobs."""

import contextlib
import json
import logging
import signal
import socket
import subprocess
import threading
import time
from dataclasses import dataclass

from cronfan import App
from cronfan.errors import CronfanError
from cronfan.runtime.processes import describe_exit, spawn
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster.leases import Term
from cronfan.store.runs import query as runs
from cronfan_scheduler.fan_out.scan import begin_scan, fail_scan
from cronfan_scheduler.fan_out.turns import Turns

log = logging.getLogger("cronfan.scheduler")

# Most scans are over before another interpreter could start, so a waiting run first gives them this long.
_PATIENCE_SECONDS = 0.3
# How long a scan has to notice by itself that its run was paused or cancelled.
_NOTICE_SECONDS = 2
_SPARE_SECONDS = 30
# A process that started, or began its scan, this recently is likely to be free soon.
_SOON_SECONDS = 2
# How long an idle process gets to end the app's lifespans.
_LIFESPAN_SECONDS = 2


@dataclass
class _Scan:
    job: str
    run_id: int
    token: int
    wanted_at: float


class _Scanner:
    def __init__(self, app_reference: str, term: Term) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            orders = {"app": app_reference, "holder": term.holder, "term": term.number, "socket": theirs.fileno()}
            self.process = spawn("cronfan_scheduler.fan_out.scan_process", orders, share=[theirs.fileno()])
        self.ready = False
        self.scan: _Scan | None = None
        self.since = time.monotonic()

    def listen(self) -> None:
        with contextlib.suppress(OSError):
            if self._socket.recv(16, socket.MSG_DONTWAIT):
                self.ready, self.scan, self.since = True, None, time.monotonic()

    def assign(self, scan: _Scan) -> None:
        self.ready, self.scan, self.since = False, scan, time.monotonic()
        with contextlib.suppress(OSError):
            self._socket.sendall(json.dumps([scan.run_id, scan.token]).encode() + b"\n")

    def end(self, grace: float) -> None:
        """A process that is reading a source, or still starting, gets no grace."""
        self.listen()
        if grace and self.ready:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._socket.shutdown(socket.SHUT_WR)
                self.process.wait(grace)
        self.process.kill()
        self.process.wait()
        self._socket.close()


class Scanners:
    """One process is kept warm, and more start while runs wait, up to the limit. A job has one scan at a time."""

    def __init__(self, app: App, app_reference: str, term: Term) -> None:
        self._jobs = {name: job for name, job in app.jobs.items() if job._source is not None}
        self._app_reference, self._term = app_reference, term
        self._most = app.settings.source_processes
        self._turns = Turns(self._most, app.settings.lease_seconds / 3)
        self._scanners: list[_Scanner] = []
        self._error_log = ThrottledLog(log)
        self._grace = _LIFESPAN_SECONDS if app._lifespans else 0
        self._closed = False
        self._spawn_from = 0.0
        self._starting = threading.Lock()

    def need_tending(self) -> bool:
        """False while just the warm process is there, ready and alive. Any thread may ask."""
        at_rest = [scanner.ready and scanner.process.poll() is None for scanner in list(self._scanners)]
        return bool(self._jobs) and at_rest != [True]

    def tend(self, wanted: list[tuple[int, str, bool]] | None = None) -> bool:
        """Returns whether a scan has just begun, or is about to. `wanted` is `runs.fanning_out`, if it is known."""
        self._collect()
        if wanted is None:
            with self._term.database.read() as tx:
                wanted = runs.fanning_out(tx)
        now = time.monotonic()
        self._end_unwanted({run_id for run_id, _, _ in wanted}, now)
        waiting = self._waiting(wanted)
        self._turns.track([*waiting, *self._scanning()], now)
        began, unserved = False, []
        for run_id in self._turns.in_order(list(waiting)):
            scanner = next((scanner for scanner in self._scanners if scanner.ready), None)
            if scanner is None or not self._turns.may_begin(run_id, self._scanning()):
                unserved.append(run_id)
            elif token := begin_scan(self._term, self._jobs[waiting[run_id]], run_id):
                scanner.assign(_Scan(waiting[run_id], run_id, token, now))
                self._turns.begin(run_id, time.monotonic())
                began = True
        self._find_process(unserved, now)
        # Long scans would otherwise keep the leader's passes at their quick pace for as long as a run waits.
        return began or (bool(unserved) and any(now - each.since < _SOON_SECONDS for each in self._scanners))

    def _waiting(self, wanted: list[tuple[int, str, bool]]) -> dict[int, str]:
        """For each job without a scan, its oldest run that is due: the job's name by the run's id."""
        taken = {scanner.scan.job for scanner in self._scanners if scanner.scan}
        waiting = {}
        for run_id, name, due in wanted:
            if name not in self._jobs:
                self._error_log.report(f"fan out {name}", CronfanError("this scheduler's code has no source for it"))
            elif due and name not in taken:
                taken.add(name)
                waiting[run_id] = name
        return waiting

    def _scanning(self) -> dict[int, _Scanner]:
        return {scanner.scan.run_id: scanner for scanner in self._scanners if scanner.scan}

    def _find_process(self, unserved: list[int], now: float) -> None:
        """Start a process for the runs that found none, or else end a scan whose turn is over."""
        if not self._jobs or any(not scanner.ready and not scanner.scan for scanner in self._scanners):
            return
        scanning = self._scanning()
        may_begin = any(self._turns.may_begin(run_id, scanning) for run_id in unserved)
        if not self._scanners or (may_begin and len(self._scanners) < self._most):
            if all(now - scanner.since > _PATIENCE_SECONDS for scanner in scanning.values()):
                self._spawn(now)
            return
        for run_id in unserved:
            if (ended := self._turns.make_way_for(run_id, scanning, now)) is not None:
                scan = scanning[ended].scan
                message = (
                    "The source makes way for another, and will resume from its cursor (CRONFAN_SOURCE_PROCESSES is %d)"
                )
                log.info(message, self._most, extra={"job": scan and scan.job})
                self._remove(scanning[ended])
                return

    def _spawn(self, now: float) -> None:
        with self._starting:
            if not self._closed and now >= self._spawn_from:
                self._scanners.append(_Scanner(self._app_reference, self._term))

    def close(self) -> None:
        with self._starting:
            self._closed = True
            for scanner in list(self._scanners):
                scanner.end(self._grace)

    def _collect(self) -> None:
        for scanner in list(self._scanners):
            scanner.listen()
            if (code := scanner.process.poll()) is None or self._closed:
                continue
            if scan := scanner.scan:
                definition = self._jobs[scan.job].definition
                error = f"The source's process {describe_exit(code)}"
                if code == -signal.SIGALRM and definition.source_timeout:
                    error = f"The source gave no item for {definition.source_timeout:g} s, its source_timeout"
                log.error(error, extra={"job": scan.job})
                fail_scan(self._term, definition.retry, scan.run_id, scan.token, error)
            else:
                log.error("An idle source process %s", describe_exit(code))
                self._spawn_from = time.monotonic() + 1
            self._remove(scanner)

    def _end_unwanted(self, wanted: set[int], now: float) -> None:
        for scanner in list(self._scanners):
            if scanner.scan and scanner.scan.run_id in wanted:
                scanner.scan.wanted_at = now
            elif scanner.scan and now - scanner.scan.wanted_at > _NOTICE_SECONDS:
                self._remove(scanner)
        for spare in [scanner for scanner in self._scanners if scanner.ready][1:]:
            if now - spare.since > _SPARE_SECONDS:
                self._remove(spare)

    def _remove(self, scanner: _Scanner) -> None:
        scanner.end(self._grace)
        self._scanners.remove(scanner)
