"""Read the file that the handlers append to. It alone says that the work is done, and that nothing is missing."""

import time
from typing import NamedTuple

from .apps.handler import LINE_BYTES

_STALL_SECONDS = 90


class Failed(Exception):
    """A measurement could not be finished."""


class Line(NamedTuple):
    number: int
    time: float  # on the monotonic clock, which all processes share
    pid: int


class Tally:
    def __init__(self, path, check_processes):
        path.touch()
        self._path = path
        self._check_processes = check_processes
        self._offset = 0

    def wait_for(self, numbers, meanwhile=lambda: time.sleep(0.02)):
        """Return the first line for each of `numbers`, oldest first, once all are there."""
        found = {}
        while missing := len(numbers) - len(found):
            self._wait_for_lines(missing, meanwhile)
            for line in self._read():
                if line.number in numbers:
                    found.setdefault(line.number, line)
        return sorted(found.values(), key=lambda line: line.time)

    def _wait_for_lines(self, count, meanwhile):
        # Only the size is watched: parsing now would take CPU from the system being measured.
        seen, progress_at = 0, time.monotonic()
        while (unread := self._unread()) < count:
            self._check_processes()
            if unread > seen:
                seen, progress_at = unread, time.monotonic()
            elif time.monotonic() - progress_at > _STALL_SECONDS:
                raise Failed(f"{count - unread:,} items are missing, and none came for {_STALL_SECONDS} s.")
            meanwhile()

    def _unread(self):
        return (self._path.stat().st_size - self._offset) // LINE_BYTES

    def _read(self):
        with open(self._path, "rb") as file:
            file.seek(self._offset)
            data = file.read(self._unread() * LINE_BYTES)
        self._offset += len(data)
        for text in data.splitlines():
            number, nanoseconds, pid = map(int, text.split())
            yield Line(number, nanoseconds / 1e9, pid)
