"""The client's deadline on waits for the database.

A proxy or a frozen server can acknowledge every packet and never answer, so TCP's own time-outs do not fire. One
thread watches all waits of the process, and shuts down the socket of one that lasts too long. The driver then raises
its usual error for a lost connection.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cronfan.store.dialects.interface.driver import Peer

log = logging.getLogger("cronfan.store")

_TICK_SECONDS = 0.2
_IDLE_TICK_SECONDS = 1


class Wait:
    """A context manager around one call of the driver.

    With `is_served`, the call may take any time: whenever `seconds` have passed, that function is asked whether the
    server is still working on it.
    """

    def __init__(self, peer: Peer, seconds: float, is_served: Callable[[], bool] | None = None) -> None:
        self._peer, self._seconds, self._is_served = peer, seconds, is_served
        # Counted in ticks, not by the clock, so that a process which was frozen first reads the answers that it has.
        self._left = seconds
        self._asking = False
        self._began = 0.0

    def begin(self) -> None:
        self._began = time.monotonic()
        _waits.add(self)
        if not _started:
            _start()

    def end(self, *_: object) -> None:
        _waits.discard(self)

    __enter__, __exit__ = begin, end

    def tick(self, seconds: float) -> None:
        self._left -= min(seconds, time.monotonic() - self._began)
        if self._left > 0 or self._asking:
            return
        if self._is_served is None:
            self._cut()
        else:
            self._asking = True
            threading.Thread(target=self._ask, args=[self._is_served], name="cronfan-probe", daemon=True).start()

    def _ask(self, is_served: Callable[[], bool]) -> None:
        # The first question may go out on a pooled connection that is silent too.
        for _ in range(2):
            with suppress(Exception):
                if is_served():
                    self._left, self._asking = self._seconds, False
                    return
                break
        self._cut()

    def _cut(self) -> None:
        # The driver raises if it has just closed the connection itself.
        with suppress(Exception):
            if self in _waits and (descriptor := self._peer.fileno()) is not None:
                with socket.socket(fileno=os.dup(descriptor)) as duplicate:
                    # First, so that the cause stands before the error that it brings.
                    log.warning("Closed a connection on which the database has not answered for %.3g s", self._seconds)
                    duplicate.shutdown(socket.SHUT_RDWR)
        _waits.discard(self)


_waits: set[Wait] = set()
_started = False
_starting = threading.Lock()


def _start() -> None:
    global _started
    with _starting:
        if not _started:
            threading.Thread(target=_watch, name="cronfan-watchdog", daemon=True).start()
            _started = True


def _watch() -> None:
    while True:
        time.sleep(seconds := _TICK_SECONDS if _waits else _IDLE_TICK_SECONDS)
        for wait in _waits.copy():
            # Raised if no thread can be started just now.
            with suppress(RuntimeError):
                wait.tick(seconds)


def _forget_parent() -> None:
    global _started, _starting
    _started, _starting = False, threading.Lock()
    _waits.clear()


os.register_at_fork(after_in_child=_forget_parent)
