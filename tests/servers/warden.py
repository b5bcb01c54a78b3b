"""Clean up after a process that can no longer do it, because it was killed.

Runs as a script beside each server. It reads process ids from its standard input. When that closes, or its owner is
gone, it ends those processes and deletes the server's folder.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import psutil


class Warden:
    def __init__(self, folder, abort_signal=signal.SIGKILL):
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(os.getpid()), folder, str(int(abort_signal))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def spawn(self, command, **options):
        # The child reports its own id before it becomes the program, so it is never running unwatched.
        report = ["/bin/sh", "-c", 'echo $$ >&0 && exec "$@" </dev/null', "sh"]
        return subprocess.Popen([*report, *command], stdin=self._process.stdin, start_new_session=True, **options)

    def close(self):
        # A word rather than end of file, which a forked child of ours could hold off.
        self._process.communicate(b"close\n")


def kill_tree(root, first_signal=signal.SIGKILL):
    """End a process and its descendants, which may have left its process group, as PostgreSQL's do."""
    try:
        root.suspend()  # or it could fork between the listing and the kill
        family = [root, *root.children(recursive=True)]
        if first_signal != signal.SIGKILL:
            root.send_signal(first_signal)
            root.resume()
            _wait_until_ended(family, 2)
    except psutil.NoSuchProcess:
        return
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    _wait_until_ended(family, 30)


def _wait_until_ended(processes, seconds):
    deadline = time.monotonic() + seconds
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _collect(watched):
    with open(0, closefd=False) as lines:
        for line in lines:
            if line == "close\n":
                return
            with contextlib.suppress(psutil.NoSuchProcess):
                watched.append(psutil.Process(int(line)))  # remembers the start time, so a reused id is spared


def _watch(owner, folder, abort_signal):
    watched = []
    reader = threading.Thread(target=_collect, args=[watched], daemon=True)
    reader.start()
    while True:
        orphaned = os.getppid() != owner
        reader.join(1)
        if orphaned or not reader.is_alive():
            break
    for process in watched:
        kill_tree(process, abort_signal)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
