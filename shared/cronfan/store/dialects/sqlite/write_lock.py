"""Waiting for SQLite's one write lock."""

import math
import os
import sqlite3
import threading
import time
from functools import cache

from cronfan.errors import CronfanError

BUSY_SECONDS = 30


class StillLocked(CronfanError):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"Another transaction has held SQLite's write lock for {seconds:g} s. If it is your own, pass it to "
            "enqueue as session=; in async code, use `await enqueue_async(...)`."
        )


@cache
def _turn(path: str) -> threading.Lock:
    """One thread at a time polls for a file's write lock, so that threads get it in turn."""
    return threading.Lock()


os.register_at_fork(after_in_child=_turn.cache_clear)


def take(connection: sqlite3.Connection, path: str, seconds: float) -> None:
    turn = _turn(path)
    if not turn.acquire(timeout=-1 if seconds == math.inf else seconds):
        raise StillLocked(seconds)
    try:
        connection.execute("PRAGMA busy_timeout = 0")
        run_when_unlocked(connection, "BEGIN IMMEDIATE", seconds)
    finally:
        turn.release()
        connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")


def run_when_unlocked(connection: sqlite3.Connection, statement: str, seconds: float) -> None:
    """SQLite's own busy handler backs off to 100 ms, at which a busy writer starves everyone else."""
    pause, deadline = 0.0001, time.monotonic() + seconds
    while True:
        try:
            connection.execute(statement)
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if time.monotonic() > deadline:
            raise StillLocked(seconds)
        time.sleep(pause)
        pause = min(pause * 1.3, 0.005)
