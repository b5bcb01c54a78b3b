"""Ending the programs that a worker process's handlers started, which would otherwise run on beside their retries.

Only the worker's own process group is touched. A command's group has its watchdog, and any other was set apart on
purpose.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import psutil

# A subprocess may start another before it is killed, so the search is repeated.
_MOST_SEARCHES = 10


def label_subprocesses(worker_id: int) -> None:
    """In a worker process: make its descendants recognisable after it has died and they have a new parent.

    The label is the limit on file locks. Linux no longer enforces it, and every descendant inherits it, also one that
    is started with an empty environment.
    """
    if sys.platform == "linux":
        with suppress(ValueError):
            process = psutil.Process()
            process.rlimit(psutil.RLIMIT_LOCKS, (worker_id, process.rlimit(psutil.RLIMIT_LOCKS)[1]))


def kill_descendants(pid: int) -> None:
    """For a worker process that is about to be killed."""
    with suppress(psutil.Error):
        worker = psutil.Process(pid)
        # Suspended, it starts no more subprocesses, and its handlers do not fail by seeing them die.
        worker.suspend()
        for process in worker.children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) == os.getpgrp():
                    process.kill()


def kill_orphans(worker_id: int) -> None:
    """For a worker process that has died."""
    killed: set[psutil.Process] = set()
    for _ in range(_MOST_SEARCHES):
        if not (found := set(_labelled(worker_id)) - killed):
            return
        for process in found:
            with suppress(psutil.Error):
                process.kill()
        killed |= found


def _labelled(worker_id: int) -> Iterator[psutil.Process]:
    if sys.platform == "linux":
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                if os.getpgid(pid) == os.getpgrp():
                    process = psutil.Process(pid)
                    if process.rlimit(psutil.RLIMIT_LOCKS)[0] == worker_id:
                        yield process
