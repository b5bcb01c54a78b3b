"""Memory that a worker process shares with its supervisor, which can read it however stuck or dead the process is."""

import math
import mmap
import os
import tempfile
from typing import NamedTuple

# Positions of the 8-byte cells: a header for the process, and then a slot for each thread or task.
_LEASE_ENDS_AT, _READY, _STUCK, _HEADER_CELLS = range(4)
_ITEM_ID, _TOKEN, _STARTED_AT, _DEADLINE, _LIMITED, _DELAYED, _BATCH_SIZE, _SLOT_CELLS = range(8)


class Slot(NamedTuple):
    """What one thread is running. Times are monotonic, which is the same clock in every process."""

    item_id: int
    token: int
    """The claim's token. After a database restore, the id alone may name another item."""
    started_at: float
    deadline: float
    limited: bool
    """The job has a concurrency limit, which the handler would break by outliving the lease."""
    delayed: bool
    """Another handler has blocked the event loop during this call."""
    batch_size: int
    """For a job with `batch`: how many items of the claim are in this call. `item_id` is the first one's."""


class SharedSlots:
    def __init__(self, threads: int, descriptor: int | None = None) -> None:
        size = 8 * (_HEADER_CELLS + _SLOT_CELLS * threads)
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
            os.ftruncate(descriptor, size)
        self.descriptor = descriptor
        self._starts = range(_HEADER_CELLS, size // 8, _SLOT_CELLS)
        self._memory = mmap.mmap(descriptor, size)
        self._integers = memoryview(self._memory).cast("q")
        self._times = memoryview(self._memory).cast("d")

    @property
    def lease_ends_at(self) -> float:
        """Infinite until the process has registered."""
        return self._times[_LEASE_ENDS_AT] or math.inf

    @lease_ends_at.setter
    def lease_ends_at(self, moment: float) -> None:
        self._times[_LEASE_ENDS_AT] = moment

    @property
    def ready(self) -> bool:
        """At its last heartbeat, the process could take work."""
        return bool(self._integers[_READY])

    @ready.setter
    def ready(self, ready: bool) -> None:
        self._integers[_READY] = ready

    @property
    def stuck(self) -> bool:
        """The process has found one of its loops stuck, and asks to be replaced."""
        return bool(self._integers[_STUCK])

    @stuck.setter
    def stuck(self, stuck: bool) -> None:
        self._integers[_STUCK] = stuck

    def occupy(
        self, thread: int, item_id: int, token: int, started_at: float, deadline: float, limited: bool, batch_size: int
    ) -> None:
        integers, times, start = self._integers, self._times, self._starts[thread]
        integers[start + _TOKEN], integers[start + _LIMITED], integers[start + _DELAYED] = token, limited, False
        integers[start + _BATCH_SIZE] = batch_size
        times[start + _STARTED_AT], times[start + _DEADLINE] = started_at, deadline
        # The id is written last, because the supervisor trusts the other cells as soon as it sees one.
        integers[start + _ITEM_ID] = item_id

    def set_deadline(self, thread: int, deadline: float) -> None:
        self._times[self._starts[thread] + _DEADLINE] = deadline

    def mark_delayed(self, thread: int) -> None:
        self._integers[self._starts[thread] + _DELAYED] = True

    def vacate(self, thread: int) -> None:
        self._integers[self._starts[thread] + _ITEM_ID] = 0

    def occupied(self) -> list[Slot]:
        integers, times = self._integers, self._times
        return [
            Slot(
                item_id,
                integers[start + _TOKEN],
                times[start + _STARTED_AT],
                times[start + _DEADLINE],
                bool(integers[start + _LIMITED]),
                bool(integers[start + _DELAYED]),
                integers[start + _BATCH_SIZE],
            )
            for start in self._starts
            if (item_id := integers[start + _ITEM_ID])
        ]

    def close(self) -> None:
        self._integers.release()
        self._times.release()
        self._memory.close()
        os.close(self.descriptor)
