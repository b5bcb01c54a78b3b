"""What the database holds at one moment, as far as it bears on whether anything is wrong."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from cronfan.model.definition import Definition
from cronfan.model.outages import Provider
from cronfan.model.schedules import Period


@dataclass(frozen=True)
class Backlog:
    """A job's figures that are cheap to read for every job."""

    queued: int = 0
    running: int = 0
    dead: int = 0
    oldest_due_at: datetime | None = None
    """None also if the count of queued items stopped early."""
    oldest_outbox_at: datetime | None = None
    last_success: datetime | None = None
    has_failed_runs: bool = False


@dataclass(frozen=True)
class Movement:
    """The latest signs of life of a job that has work to do."""

    called_at: datetime | None = None
    """When a call of its handler last ended."""
    failures: int = 0
    """The calls that have failed or snoozed since the last success."""
    failing_since: datetime | None = None
    retried_error: str | None = None
    """The last error of an unfinished item that was called before: empty if it only snoozed, None if none was."""
    switched_at: datetime | None = None
    """When an operator last paused or resumed it."""
    repaired_at: datetime | None = None
    """When an operator last did anything to it."""
    run_created_at: datetime | None = None
    run_finished_at: datetime | None = None
    some_due_at: datetime | None = None
    """The due time of a queued item, for when the oldest is not known."""
    isolated_due_at: datetime | None = None
    """Of the first item that waits to run alone."""
    first_death_at: datetime | None = None
    last_death_at: datetime | None = None
    last_death_error: str | None = None


@dataclass(frozen=True)
class OpenRun:
    period: str
    scheduled_at: datetime
    created_at: datetime


@dataclass(frozen=True)
class SourceScan:
    """A run whose source is being read, or is to be."""

    period: str
    moved_at: datetime
    begun: bool = True
    snoozed: bool = False
    error: str | None = None


@dataclass(frozen=True)
class WaitingItem:
    id: int
    key: str
    period: str | None
    since: datetime


@dataclass(frozen=True)
class RunInFront:
    """A started run behind which two or more are pending."""

    period: str
    moved_at: datetime
    """When it last got, finished or began an item, or one of its calls reported progress."""
    item: str | None = None
    """The key of its oldest unfinished item."""


@dataclass(frozen=True)
class OpenRuns:
    count: int = 0
    oldest: OpenRun | None = None
    pending: Sequence[OpenRun] = ()
    """The oldest two."""
    blocked: bool = False
    """A run has started that the pending ones queue behind."""
    under_repair: bool = False
    in_front: RunInFront | None = None
    scan: SourceScan | None = None
    drained: tuple[str, datetime] | None = None
    """The period of a run that has nothing left to wait for, and since when."""


@dataclass(frozen=True)
class FailedRun:
    period: str
    since: datetime
    dead: int = 0
    error: str | None = None
    """Of the source, or of the run that feeds this one."""
    fed: bool = False
    tolerated: bool = False


@dataclass(frozen=True)
class Failures:
    """The failed runs of a job."""

    newest: Sequence[FailedRun] = ()
    count: int = 0
    oldest_scheduled_at: datetime | None = None
    """Of those that hold up their followers."""
    dismissed: int = 0
    """Dismissed runs, which the fields above leave out."""
    dismissed_items: int = 0
    """The dead items of those."""


@dataclass(frozen=True)
class Stale:
    job: str
    period: str | None
    since: datetime
    items: int | None
    """None if the run is stale as a whole, because a run that it follows with `after`, or has read, has changed."""
    pruned: bool = False
    has_children: bool = False
    cancelled: bool = False


@dataclass(frozen=True)
class DeadEnd:
    """Why a wait can never end by itself, and at which job's run."""

    why: Literal["not_run", "no_such_period", "cancelled", "circle"]
    job: str
    since: datetime


@dataclass(frozen=True)
class Wait:
    """A period in which a job waits for the runs of others: to get its own, or to read their results."""

    period: Period
    parents: list[str]
    dead_end: DeadEnd | None = None
    fix: str | None = None
    """For a wait for shorter periods: the command that mends the first which will not come by itself."""


@dataclass(frozen=True)
class Approval:
    """Work of a period that waits for an operator."""

    run_id: int
    period: str
    whole_run: bool
    reason: str
    since: datetime
    subject: str = "run"


@dataclass(frozen=True)
class Mismatch:
    """Work that no living worker's code fits: some items, or without a count the whole job, because of its links."""

    since: datetime
    period: str | None = None
    items: int | None = None
    reason: str | None = None
    workers_are_ahead: bool = False
    """No scheduler has started on their code."""
    items_are_ahead: bool = False
    """They come from later code than the workers have."""


@dataclass(frozen=True)
class BlockedGroup:
    """An ordered group, and the dead item that keeps its place in front."""

    group: str
    key: str
    since: datetime


@dataclass(frozen=True)
class RejectedInput:
    """The rows of the inbox that could not become items: how many, and the oldest one's time and reason."""

    count: int
    since: datetime
    reason: str


@dataclass(frozen=True)
class Holding:
    """The running items of one job in one worker process."""

    job: str
    count: int
    moved_at: datetime
    """When the last of them started or reported progress."""


@dataclass(frozen=True)
class Process:
    """A living worker process."""

    name: str
    jobs: Collection[str]
    threads: int
    started_at: datetime
    isolated: bool = False
    uses_broker: bool = False
    holdings: Sequence[Holding] = ()


@dataclass(frozen=True)
class JobFacts:
    definition: Definition = field(default_factory=Definition)
    error: str | None = None
    """Why the job cannot be planned."""
    in_code: bool = False
    """The app that asks has the job."""
    orphaned: bool = False
    paused: bool = False
    is_hook: bool = False
    plan_due_at: datetime | None = None
    """When the planner is next to look at it."""
    first_owed: tuple[str, datetime] | None = None
    usual_seconds: float = 0
    """How long the slower calls of its handler take."""
    longest_seconds: float = 0
    oldest_call: WaitingItem | None = None
    """The running item that has gone longest without reporting progress."""
    oldest_snoozer: WaitingItem | None = None
    """Only one that has kept snoozing for `stalls.SNOOZING`."""
    backlog: Backlog = field(default_factory=Backlog)
    movement: Movement = field(default_factory=Movement)
    open_runs: OpenRuns = field(default_factory=OpenRuns)
    failures: Failures = field(default_factory=Failures)
    stale: Sequence[Stale] = ()
    waits: Sequence[Wait] = ()
    approvals: Sequence[Approval] = ()
    mismatches: Sequence[Mismatch] = ()
    without_input: Sequence[tuple[str | None, str, datetime]] = ()
    """Period, key and time of the first items that died because their parents stored nothing that this code takes."""
    hold: Provider | None = None
    blocked_groups: Sequence[BlockedGroup] = ()
    intake_due_at: datetime | None = None
    """Since when a row of the inbox, a change or a run-time schedule has waited for the leader to make its item."""
    admission_due_at: datetime | None = None
    """Since when a group has waited to be looked at."""


@dataclass(frozen=True)
class Facts:
    lease_seconds: float
    leader: str | None
    jobs: Mapping[str, JobFacts]
    processes: Sequence[Process] = ()
    lease_ended_at: datetime | None = None
    rejected_input: RejectedInput | None = None

    def with_ancestors(self, name: str) -> list[str]:
        chain = [name]
        for follower in chain:
            parents = self.jobs[follower].definition.parents
            chain += [each for each in parents if each in self.jobs and each not in chain]
        return chain
