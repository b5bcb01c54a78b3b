"""The supervisor's view of one worker process: when it must be killed, and what its death means for its items."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil

from cronfan.model.item_states import Ending
from cronfan.runtime.processes import describe_exit, new_id, spawn
from cronfan.store.outcomes import Outcome
from cronfan_worker.shared_slots import SharedSlots

OutcomeOf = Callable[[int, int], Outcome]


class Child:
    def __init__(self, app_reference: str, jobs: Sequence[str], threads: int, *, isolated: bool) -> None:
        self.id, self.isolated = new_id(), isolated
        self.slots = SharedSlots(threads)
        self.started_at = time.monotonic()
        self.asked_to_stop = False
        self._killed_for: Ending | None = None
        self._killed_at = 0.0
        orders = {"app": app_reference, "id": self.id, "jobs": jobs, "threads": threads, "isolated": isolated}
        self.process = spawn(
            "cronfan_worker.process", orders | {"slots": self.slots.descriptor}, share=[self.slots.descriptor]
        )

    @property
    def expected_exit(self) -> bool:
        return self.asked_to_stop or self._killed_for is not None

    def stop(self) -> None:
        if not self.asked_to_stop:
            self.asked_to_stop = True
            self.process.terminate()

    def kill(self, reason: Ending) -> None:
        if self._killed_for is None:
            self._killed_for, self._killed_at = reason, time.monotonic()
            if self.process.poll() is None:
                _kill_subprocesses(self.process.pid)
            self.process.kill()

    def enforce(self, *, leases_expire: bool) -> Ending | None:
        """Kill the process if a handler is past its deadline, or holds a concurrency slot without a lease."""
        now, slots = time.monotonic(), self.slots.occupied()
        if self._killed_for is not None:
            return None
        if any(slot.deadline < now for slot in slots):
            self.kill(Ending.TIMED_OUT)
        elif leases_expire and self.slots.lease_ends_at < now and any(slot.exclusive for slot in slots):
            self.kill(Ending.INTERRUPTED)
        return self._killed_for

    def outcomes(self) -> OutcomeOf:
        """Once the process is dead: how each of its claims ended."""
        running = {slot.item_id: slot for slot in self.slots.occupied()}
        self.slots.close()
        killed_for, killed_at = self._killed_for, self._killed_at
        crash = f"Its worker process {describe_exit(self.process.returncode)}"

        def outcome_of(item_id: int, token: int) -> Outcome:
            slot = running.get(item_id)
            if killed_for is None:
                # An item can leave something behind that kills later, so if none was running, all are suspects.
                return Outcome(item_id, token, Ending.LOST if slot or not running else Ending.DISPLACED, crash)
            if slot is None or killed_for is Ending.RETURNED:
                return Outcome(item_id, token, Ending.RETURNED)
            if slot.deadline < killed_at:
                seconds = killed_at - slot.started_at
                error = "TimeoutError: the handler timed out, and its process was killed"
                return Outcome(item_id, token, Ending.TIMED_OUT, error, seconds=seconds)
            if killed_for is Ending.INTERRUPTED:
                return Outcome(item_id, token, Ending.INTERRUPTED, "Its worker process sent no heartbeat for a lease")
            return Outcome(item_id, token, Ending.DISPLACED)

        return outcome_of


def _kill_subprocesses(pid: int) -> None:
    """A program that a handler waits for would else go on beside the retry.

    Other process groups are left alone: a command's has its watchdog, and any other was set apart on purpose.
    """
    family = []
    with suppress(psutil.Error):
        # So that it starts no more of them, and its handlers do not see them die.
        (worker := psutil.Process(pid)).suspend()
        family = worker.children(recursive=True)
    for process in family:
        with suppress(psutil.Error, ProcessLookupError):
            if os.getpgid(process.pid) == os.getpgrp():
                process.kill()
