"""Memory that a worker process shares with its supervisor, which can read it however stuck or dead the process is."""

import math
import mmap
import os
import tempfile
from typing import NamedTuple

_HEADER, _SLOT = 1, 4


class Slot(NamedTuple):
    """What one thread is running. Times are monotonic, which is the same clock in every process."""

    item_id: int
    started_at: float
    deadline: float
    exclusive: bool
    """The job has a concurrency limit, which the handler would break by outliving the lease."""


class SharedSlots:
    def __init__(self, threads: int, descriptor: int | None = None) -> None:
        size = 8 * (_HEADER + _SLOT * threads)
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
            os.ftruncate(descriptor, size)
        self.descriptor = descriptor
        self._threads = threads
        self._memory = mmap.mmap(descriptor, size)
        self._cells = memoryview(self._memory).cast("d")

    @property
    def lease_ends_at(self) -> float:
        return self._cells[0] or math.inf

    @lease_ends_at.setter
    def lease_ends_at(self, moment: float) -> None:
        self._cells[0] = moment

    def occupy(self, thread: int, item_id: int, started_at: float, deadline: float, exclusive: bool) -> None:
        cells, base = self._cells, _HEADER + _SLOT * thread
        cells[base + 1], cells[base + 2], cells[base + 3] = started_at, deadline, exclusive
        # Last, because a reader takes the slot for valid once it has an id.
        cells[base] = item_id

    def set_deadline(self, thread: int, deadline: float) -> None:
        self._cells[_HEADER + _SLOT * thread + 2] = deadline

    def vacate(self, thread: int) -> None:
        self._cells[_HEADER + _SLOT * thread] = 0

    def occupied(self) -> list[Slot]:
        cells = self._cells.tolist()
        rows = (cells[_HEADER + _SLOT * thread :][:_SLOT] for thread in range(self._threads))
        return [Slot(int(item_id), since, deadline, bool(flag)) for item_id, since, deadline, flag in rows if item_id]

    def close(self) -> None:
        self._cells.release()
        self._memory.close()
        os.close(self.descriptor)
