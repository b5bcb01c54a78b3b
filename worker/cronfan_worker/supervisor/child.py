"""The supervisor's view of one worker process: when it must be killed, and what its death means for its items."""

import math
import time
from collections.abc import Callable, Sequence
from enum import Enum

from cronfan.engine.outcomes import Outcome
from cronfan.model.item_states import Ending, endings_after_loss
from cronfan.runtime.processes import describe_exit, new_id, spawn
from cronfan_worker.shared_slots import SharedSlots, Slot
from cronfan_worker.subprocesses import kill_descendants, kill_orphans

OutcomeOf = Callable[[int, int], Outcome]
"""Gives the outcome of a claim, from its item's id and its token."""


class KillReason(Enum):
    """Each value ends the sentence "The process was killed, because"."""

    TIMEOUT = "a handler timed out"
    LEASE_ENDED = "its lease ran out"
    STUCK = "one of its loops was stuck"
    GIVEN_UP = "it was given up and is still stuck"
    SHUTDOWN = "the worker is stopping"


class Child:
    def __init__(self, app_reference: str, jobs: Sequence[str], threads: int, tasks: int, *, isolated: bool) -> None:
        self.id, self.isolated = new_id(), isolated
        self.slots = SharedSlots(threads + tasks)
        self.started_at = time.monotonic()
        self._threads = threads + tasks
        self._asked_to_stop = False
        self._kill_reason: KillReason | None = None
        self._killed_at = 0.0
        self._expiry_seen_at = math.inf
        arguments = {"app": app_reference, "id": self.id, "jobs": jobs, "threads": threads, "isolated": isolated}
        arguments |= {"tasks": tasks, "slots": self.slots.descriptor}
        self.process = spawn("cronfan_worker.process", arguments, share=[self.slots.descriptor])

    @property
    def expected_exit(self) -> bool:
        return self._asked_to_stop or self._kill_reason is not None

    def has_lease(self, now: float) -> bool:
        return now <= self.slots.lease_ends_at < math.inf

    def is_busy(self, since: float) -> bool:
        return any(slot.started_at < since for slot in self.slots.occupied())

    def seconds_without_lease(self, now: float) -> float:
        """Counted from when the supervisor first saw it, so a worker that was frozen as a whole gets time to wake."""
        self._expiry_seen_at = min(self._expiry_seen_at, now) if self.slots.lease_ends_at < now else math.inf
        return max(0, now - self._expiry_seen_at)

    def reason_to_kill(self, now: float, *, given_up: bool, leases_expire: bool) -> KillReason | None:
        if self._kill_reason is not None:
            return None
        slots = self.slots.occupied()
        if any(slot.deadline < now for slot in slots):
            return KillReason.TIMEOUT
        if self.slots.stuck:
            return KillReason.STUCK
        if given_up:
            return KillReason.GIVEN_UP
        if leases_expire and self.slots.lease_ends_at < now and any(slot.limited for slot in slots):
            return KillReason.LEASE_ENDED
        return None

    def stop(self) -> None:
        if not self._asked_to_stop:
            self._asked_to_stop = True
            self.process.terminate()

    def kill(self, reason: KillReason) -> None:
        if self._kill_reason is None:
            self._kill_reason, self._killed_at = reason, time.monotonic()
            if self.process.poll() is None:
                kill_descendants(self.process.pid)
            self.process.kill()

    def clean_up(self) -> OutcomeOf:
        """Once the process is dead: end what its handlers left running, and tell how each of its claims ended."""
        running = {(slot.item_id, slot.token): slot for slot in self.slots.occupied()}
        batches = {slot.token: slot for slot in running.values() if slot.batch_size > 1}
        self.slots.close()
        if running or self.process.returncode != 0:
            kill_orphans(self.id)
        crash = f"Its worker process {describe_exit(self.process.returncode)}"
        endings = endings_after_loss(self._threads)

        def outcome_of(item_id: int, token: int) -> Outcome:
            slot = running.get((item_id, token)) or batches.get(token)
            if reason := self._kill_reason:
                return (
                    self._outcome_of_kill(item_id, slot, reason) if slot else Outcome(item_id, token, Ending.RETURNED)
                )
            if running:
                return Outcome(item_id, token, Ending.LOST if slot else Ending.STRANDED, crash)
            # No handler was running, but one that had returned may have left the cause of the crash behind.
            return Outcome(item_id, token, next(endings), crash)

        return outcome_of

    def _outcome_of_kill(self, item_id: int, slot: Slot, reason: KillReason) -> Outcome:
        if reason in (KillReason.SHUTDOWN, KillReason.GIVEN_UP):
            return Outcome(item_id, slot.token, Ending.RETURNED)
        if slot.deadline < self._killed_at and not slot.delayed:
            error = "TimeoutError: the handler timed out, and its process was killed"
            # Nobody knows which item of a batch was at fault, so each gets to run alone with no attempt used.
            ending = Ending.LOST if slot.batch_size > 1 else Ending.TIMED_OUT
            return Outcome(item_id, slot.token, ending, error, seconds=self._killed_at - slot.started_at)
        if reason is KillReason.TIMEOUT:
            return Outcome(item_id, slot.token, Ending.DISPLACED)
        error = f"Its worker process was killed, because {reason.value}"
        return Outcome(item_id, slot.token, Ending.INTERRUPTED, error)
