"""The state machine of a run.

pending ─start─▶ scanning ─end_scan─▶ draining ─finish─▶ closed ─prune─▶ pruning ─prune─▶ pruned
                    ▲                   │  ▲               │
                    └──resume, rescan───┘  └reopen, revive─┘

`cancel` leads to draining from every stage before it, and from a closed run that failed. `resume` and `rescan` also
reopen a closed run. Operators see a run's `state`, which also says how it ended. The stage is what the services go by.
"""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from cronfan.model.budgets import Budget


class RunState(StrEnum):
    PENDING = "pending"
    FANNING_OUT = "fanning_out"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Phase(StrEnum):
    """Stored beside the state, because a cancelled run stays open while its last items end."""

    OPEN = "open"
    CLOSED = "closed"
    PRUNING = "pruning"
    PRUNED = "pruned"


class Gate(StrEnum):
    """Where a run stands with `canary` and `approve`."""

    CANARY = "canary"
    """Its scan adds no more items than the canary has room for."""
    FULL = "full"
    """The canary has all its items. The rest of the source waits."""
    APPROVED = "approved"
    """It is pending, and an operator has said that it may start."""


class Stage(Enum):
    PENDING = auto()
    SCANNING = auto()
    """Items are still arriving, from the source or from the parent's run."""
    DRAINING = auto()
    """No more items arrive, and the run ends once none is queued or running."""
    CLOSED = auto()
    PRUNING = auto()
    PRUNED = auto()


@dataclass(frozen=True)
class Counts:
    """Items by state. Read one as `counts.done` or `counts["done"]`."""

    queued: int = 0
    running: int = 0
    done: int = 0
    dead: int = 0
    cancelled: int = 0

    def __getitem__(self, state: str) -> int:
        count: int = vars(self)[state]
        return count

    @property
    def total(self) -> int:
        return self.queued + self.running + self.done + self.dead + self.cancelled


class WrongStage(Exception):
    """A bug: a transition was tried from a stage that does not allow it."""


_OPEN = (Stage.PENDING, Stage.SCANNING, Stage.DRAINING)


@dataclass(frozen=True)
class Lifecycle:
    """Where a run stands. Each transition returns where it stands afterwards."""

    state: RunState = RunState.PENDING
    phase: Phase = Phase.OPEN
    started: bool = False
    fanned_out: bool = False
    """Every item has been stored."""
    cancelling: bool = False
    """The run was cancelled and not resumed. It may be running all the same, for single items that were retried."""
    reopened: bool = False
    """It has been closed before, so later runs no longer queue behind it."""
    tolerated: bool = False
    """When it last failed, that was only for as many dead items as `tolerate` allows."""

    @property
    def stage(self) -> Stage:
        if self.phase is not Phase.OPEN:
            return Stage[self.phase.name]
        return {RunState.PENDING: Stage.PENDING, RunState.FANNING_OUT: Stage.SCANNING}.get(self.state, Stage.DRAINING)

    @property
    def is_open(self) -> bool:
        return self.phase is Phase.OPEN

    @property
    def pruned(self) -> bool:
        """From its first deleted item on, a run is beyond repair: its counts could not be made again."""
        return self.phase in (Phase.PRUNING, Phase.PRUNED)

    @property
    def succeeded(self) -> bool:
        return not self.is_open and self.state is RunState.SUCCEEDED

    @property
    def usable(self) -> bool:
        """Whether the jobs that follow it with `after`, and its readers, may go on."""
        return self.succeeded or (not self.is_open and self.state is RunState.FAILED and self.tolerated)

    @property
    def can_be_cancelled(self) -> bool:
        return self.state not in (RunState.SUCCEEDED, RunState.CANCELLED) and not self.pruned

    @property
    def source_failed(self) -> bool:
        return self.state in (RunState.RUNNING, RunState.FAILED) and not self.fanned_out and not self.cancelling

    def start(self, *, scan: bool) -> "Lifecycle":
        self._expect(Stage.PENDING)
        return replace(
            self, state=RunState.FANNING_OUT if scan else RunState.RUNNING, started=True, fanned_out=not scan
        )

    def end_scan(self, *, complete: bool) -> "Lifecycle":
        self._expect(Stage.SCANNING)
        return replace(self, state=RunState.RUNNING, fanned_out=complete)

    def finish(self, counts: Counts, parent: "Lifecycle | None" = None, tolerate: Budget | None = None) -> "Lifecycle":
        """Close the run, unless it has unfinished items. `parent` is the run that feeds it."""
        self._expect(Stage.DRAINING)
        if counts.queued or counts.running:
            return self
        state = self._outcome(counts, parent.state if parent else None)
        complete = self.fanned_out and not self.cancelling and (parent is None or parent.usable)
        few_dead = not counts.dead or (tolerate is not None and tolerate.tolerates(counts.dead, counts.total))
        tolerated = state is RunState.FAILED and complete and few_dead
        return replace(self, state=state, phase=Phase.CLOSED, tolerated=tolerated)

    def reopen(self) -> "Lifecycle":
        """Items were cancelled, so the run must be judged again. Until then it shows how it ended before."""
        self._expect(*_OPEN, Stage.CLOSED)
        return self if self.is_open else replace(self, phase=Phase.OPEN, reopened=True)

    def revive(self) -> "Lifecycle":
        """Items were queued: retried, redone or added."""
        run = self.reopen()
        return replace(run, state=RunState.RUNNING) if run.stage is Stage.DRAINING else run

    def cancel(self) -> "Lifecycle":
        if not self.can_be_cancelled:
            raise WrongStage(f"a {self.state} run cannot be cancelled")
        return replace(self.reopen(), state=RunState.CANCELLED, cancelling=True)

    def resume(self) -> "Lifecycle":
        """Go on from where a cancel, or a failing source, stopped the run."""
        run = replace(self.reopen(), cancelling=False)
        if not self.started:
            return replace(run, state=RunState.PENDING, reopened=False)
        return replace(run, state=RunState.RUNNING if self.fanned_out else RunState.FANNING_OUT)

    def rescan(self) -> "Lifecycle":
        """More items may arrive. A run that is pending or cancelled reads its source when it starts or resumes."""
        run = replace(self.reopen(), fanned_out=False)
        return replace(run, state=RunState.FANNING_OUT) if self.started and not self.cancelling else run

    def prune(self, *, items_left: bool) -> "Lifecycle":
        """A pruned run is pruned again when one of the dead items that it has kept is cancelled."""
        self._expect(Stage.CLOSED, Stage.PRUNING, Stage.PRUNED)
        return replace(self, phase=Phase.PRUNING if items_left else Phase.PRUNED)

    def _outcome(self, counts: Counts, parent: RunState | None) -> RunState:
        if self.state is RunState.CANCELLED:
            return RunState.CANCELLED
        if counts.dead:
            return RunState.FAILED
        if self.cancelling:
            return RunState.CANCELLED
        if parent in (RunState.FAILED, RunState.CANCELLED):
            return parent
        if not self.fanned_out:
            return RunState.FAILED
        return RunState.CANCELLED if counts.cancelled and not counts.done else RunState.SUCCEEDED

    def _expect(self, *stages: Stage) -> None:
        if self.stage not in stages:
            raise WrongStage(f"the run is {self.stage.name.lower()}")
