"""The schema. There are no foreign keys: they would cost a look-up and a lock for every item."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Identity,
    Index,
    Integer,
    MetaData,
    Table,
    false,
    text,
)

from cronfan.model.item_states import ItemState
from cronfan.model.run_states import RunState
from cronfan.store.types import ExactText, InsertTime, LongText, RowId, UtcTime, word

metadata = MetaData()

NO_RUN = 0
"""The `run_id` of an enqueued item. NULL would slip past the unique index."""


def _id() -> Column[int]:
    return Column("id", RowId, primary_key=True)


def _job(**options: Any) -> Column[str]:
    return Column("job", word(120), nullable=False, **options)


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default=false())


def _counter(name: str) -> Column[int]:
    return Column(name, Integer, nullable=False, server_default=text("0"))


def _state_check(name: str, states: type[StrEnum]) -> CheckConstraint:
    return CheckConstraint(f"state IN ({', '.join(repr(state.value) for state in states)})", name=name)


jobs = Table(
    "cronfan_jobs",
    metadata,
    Column("name", word(120), primary_key=True),
    Column("definition", LongText, nullable=False),
    # Set while the scheduler that started last does not have the job in its code.
    _flag("orphaned"),
    _flag("paused"),
    Column("plan_cursor", LongText),
    Column("next_at", UtcTime),
    # Where workers of format 1 keep `cronfan_limits.rate_at`.
    Column("rate_at", UtcTime),
    # Some job follows this one with `each`. A claim reads it, so that other jobs never look for followers.
    _flag("feeds"),
    # The job has options that processes of format 1 would get wrong.
    _flag("needs_format_2"),
    # `paused` was set to keep such processes away, and not by an operator.
    _flag("fenced"),
    # Such a process lives, so nobody runs the job.
    _flag("awaits_upgrade"),
)

links = Table(
    "cronfan_links",
    metadata,
    Column("parent", word(120), primary_key=True),
    Column("follower", word(120), primary_key=True),
    Column("kind", word(12), nullable=False),
    Column("created_at", UtcTime, nullable=False),
    # The follower has heard of every run that the parent finished before this time.
    Column("checked_until", UtcTime, nullable=False),
)

limits = Table(
    "cronfan_limits",
    metadata,
    Column("name", word(130), primary_key=True),
    # When the rate next allows a start.
    Column("rate_at", UtcTime),
    # For a shared limit: the jobs that wait for a turn, as JSON.
    Column("marks", LongText),
)

holds = Table(
    "cronfan_holds",
    metadata,
    # Named like a limit: a job, or all jobs of a shared limit.
    Column("scope", word(130), primary_key=True),
    _flag("held"),
    Column("provider", LongText),
)

runs = Table(
    "cronfan_runs",
    metadata,
    _id(),
    _job(),
    Column("period", ExactText, nullable=False),
    Column("kind", word(12), nullable=False),
    Column("timezone", word(64), nullable=False),
    Column("period_start", UtcTime, nullable=False),
    Column("period_end", UtcTime, nullable=False),
    Column("scheduled_at", UtcTime, nullable=False),
    Column("state", word(12), nullable=False),
    Column("phase", word(12), nullable=False),
    _flag("fanned_out"),
    _flag("reopened"),
    _flag("cancelling"),
    Column("scan_cursor", LongText),
    Column("scan_token", BigInteger),
    Column("scan_due_at", UtcTime),
    _counter("scan_failures"),
    # Scans begun since a page last added an item. It bounds a source that takes its whole container down.
    _counter("scan_starts"),
    Column("error", LongText),
    Column("counts", LongText),
    Column("trace", LongText),
    Column("created_at", UtcTime, nullable=False),
    Column("started_at", UtcTime),
    Column("finished_at", UtcTime),
    # With `each`: the run whose done items feed this one.
    Column("parent_run_id", BigInteger),
    # Rises whenever the run reopens, which tells a reader of its results to start again.
    _counter("revision"),
    # From when the source counts as silent: its last page, or the end of a wait that is no fault of its own.
    Column("scan_moved_at", UtcTime),
    Column("traceback", LongText),
    Column("stale_since", UtcTime),
    Column("dismissed_at", UtcTime),
    # The run is old enough to be pruned, but others of its pipeline are not. The pruner looks again at this time.
    Column("prune_at", UtcTime),
    Column("pruned_at", UtcTime),
    _state_check("cronfan_runs_state", RunState),
    Index("cronfan_runs_period", "job", "period", unique=True),
    Index("cronfan_runs_by_time", "job", "scheduled_at", "id"),
    Index("cronfan_runs_by_state", "job", "state", "finished_at"),
    Index("cronfan_runs_stale", "stale_since"),
    Index("cronfan_runs_by_phase", "phase", "job", "finished_at"),
    sqlite_autoincrement=True,
)

items = Table(
    "cronfan_items",
    metadata,
    _id(),
    Column("run_id", BigInteger, nullable=False),
    Column("token", BigInteger),
    Column("worker_id", BigInteger),
    Column("created_at", UtcTime, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    Column("first_attempt_at", UtcTime),
    Column("started_at", UtcTime),
    Column("finished_at", UtcTime),
    _counter("attempts"),
    _counter("interruptions"),
    # The item may have killed a process, so it is isolated: it next runs in a process of its own.
    _flag("alone"),
    _flag("cancelling"),
    _job(),
    Column("state", word(12), nullable=False),
    Column("key", ExactText, nullable=False),
    Column("payload", LongText, nullable=False),
    Column("last_error", LongText),
    Column("trace", LongText),
    _counter("generation"),
    # Its handler has been told to stop, so this attempt cannot complete it.
    _flag("stopping"),
    # Its parent's item gave it no payload, so it cannot be retried.
    _flag("no_input"),
    Column("result", LongText),
    # The followers that a redo named, as a JSON list.
    Column("redo_followers", LongText),
    Column("item_group", ExactText),
    # For an item of a run-time schedule, which has no run.
    Column("own_period", LongText),
    # The first generation that `again` asked for.
    Column("again_from", Integer),
    # How often its provider had recovered when the item last failed in what might be an outage.
    Column("noted_recoveries", Integer),
    # The digest of `last_error` by which dead items are grouped. Workers of format 1 write none.
    Column("cause", word(12)),
    _state_check("cronfan_items_state", ItemState),
    Index("cronfan_items_key", "job", "key", "run_id", unique=True),
    Index("cronfan_items_by_state", "job", "state", "run_id", "id"),
    sqlite_autoincrement=True,
)

outbox = Table(
    "cronfan_outbox",
    metadata,
    _id(),
    Column("item_id", BigInteger, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    _job(),
    Column("lane", word(12), nullable=False),
    Index("cronfan_outbox_due", "job", "lane", "due_at", "id"),
    sqlite_autoincrement=True,
)

attempts = Table(
    "cronfan_attempts",
    metadata,
    _id(),
    Column("item_id", BigInteger, nullable=False),
    Column("number", Integer, nullable=False),
    Column("ending", word(12), nullable=False),
    Column("worker", LongText, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("finished_at", UtcTime, nullable=False),
    Column("seconds", Double),
    Column("error", LongText),
    Column("traceback", LongText),
    Column("exit_code", Integer),
    Column("output", LongText),
    Index("cronfan_attempts_by_item", "item_id", "id"),
    sqlite_autoincrement=True,
)

skips = Table(
    "cronfan_skips",
    metadata,
    _id(),
    _job(),
    Column("first_period", ExactText, nullable=False),
    Column("last_period", ExactText, nullable=False),
    Column("first_at", UtcTime, nullable=False),
    Column("last_at", UtcTime, nullable=False),
    Column("periods", BigInteger, nullable=False),
    Column("reason", word(24), nullable=False),
    Column("timetable", LongText),
    # The name of the run-time schedule, if the periods are not the job's own.
    Column("schedule", ExactText),
    Index("cronfan_skips_by_time", "job", "last_at"),
    sqlite_autoincrement=True,
)

leader = Table(
    "cronfan_leader",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("term", BigInteger, nullable=False),
    Column("holder", BigInteger),
    Column("name", LongText),
    Column("elected_at", UtcTime),
    Column("expires_at", UtcTime),
    # The last term that a scheduler of format 2 began.
    Column("format_2_term", BigInteger),
    # When the scheduler started whose definitions are in cronfan_jobs.
    Column("jobs_defined_at", UtcTime),
)

workers = Table(
    "cronfan_workers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", LongText, nullable=False),
    Column("jobs", LongText, nullable=False),
    Column("threads", Integer, nullable=False),
    _flag("alone"),
    Column("transport", word(12), nullable=False),
    Column("lease_seconds", Double, nullable=False),
    Column("started_at", UtcTime, nullable=False),
    Column("heartbeat_at", UtcTime, nullable=False),
    Column("format", Integer, nullable=False, server_default=text("1")),
)

durations = Table(
    "cronfan_durations",
    metadata,
    _job(primary_key=True),
    Column("up_to_ms", BigInteger, primary_key=True, autoincrement=False),
    Column("calls", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
)

activity = Table(
    "cronfan_activity",
    metadata,
    _job(primary_key=True),
    # When a call of the handler last ended.
    Column("called_at", UtcTime),
    # The calls that have failed or snoozed since the last success, and when the first of them did.
    Column("failures", BigInteger, nullable=False, server_default=text("0")),
    Column("failing_since", UtcTime),
)

# A ring of one row for each minute of the day, so that it needs no pruning.
tallies = Table(
    "cronfan_tallies",
    metadata,
    _job(primary_key=True),
    Column("slot", Integer, primary_key=True, autoincrement=False),
    # Since 1970.
    _counter("minute"),
    _counter("done"),
    _counter("failed"),
)

# The dashboard's forms that have been sent, and its sessions that were ended.
spent = Table(
    "cronfan_spent",
    metadata,
    Column("nonce", word(32), primary_key=True),
    Column("at", UtcTime, nullable=False),
    Column("answer", LongText),
)

audit = Table(
    "cronfan_audit",
    metadata,
    _id(),
    Column("at", UtcTime, nullable=False),
    Column("actor", LongText, nullable=False),
    Column("via", word(12), nullable=False),
    Column("action", word(12), nullable=False),
    _job(),
    Column("period", ExactText),
    Column("filters", LongText, nullable=False),
    _counter("items"),
    _counter("running"),
    Index("cronfan_audit_by_job", "job", "id"),
    sqlite_autoincrement=True,
)

repairs = Table(
    "cronfan_repairs",
    metadata,
    # The id of its entry in the audit trail.
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    _job(),
    Column("run_id", BigInteger),
    # It begins once the runs that its run follows have succeeded.
    _flag("deferred"),
    Column("request", LongText, nullable=False),
    Column("progress", LongText, nullable=False),
)

new_inputs = Table(
    "cronfan_new_inputs",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    _job(),
    Column("run_id", BigInteger, nullable=False),
    Column("state", word(12), nullable=False),
    # NULL if the parent's item now passes nothing on.
    Column("payload", LongText),
    Column("redo_followers", LongText),
    Column("since", UtcTime, nullable=False),
    Index("cronfan_new_inputs_by_state", "state", "job", "run_id"),
)

# Not a column of the item: a handler under REPEATABLE READ could no longer complete a row that had changed meanwhile.
progress = Table(
    "cronfan_progress",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    Column("token", BigInteger),
    Column("report", LongText),
    Column("reported_at", UtcTime),
)

group_items = Table(
    "cronfan_group_items",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    _job(),
    Column("item_group", ExactText, nullable=False),
    # Otherwise it is parked.
    _flag("admitted"),
    Column("due_at", UtcTime, nullable=False),
    Index("cronfan_group_items_in_line", "job", "item_group", "admitted", "due_at", "item_id"),
)

group_checks = Table(
    "cronfan_group_checks",
    metadata,
    _id(),
    _job(),
    Column("item_group", ExactText, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    Index("cronfan_group_checks_due", "job", "due_at", "id"),
    sqlite_autoincrement=True,
)

changes = Table(
    "cronfan_changes",
    metadata,
    _id(),
    _job(),
    Column("item_key", ExactText, nullable=False),
    Column("item_group", ExactText),
    Column("payload", LongText, nullable=False),
    Column("trace", LongText),
    Column("created_at", UtcTime, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    Index("cronfan_changes_in_order", "job", "id"),
    Index("cronfan_changes_by_key", "job", "item_key"),
    sqlite_autoincrement=True,
)

schedules = Table(
    "cronfan_schedules",
    metadata,
    _job(primary_key=True),
    Column("name", ExactText, primary_key=True),
    Column("timetable", LongText, nullable=False),
    Column("catch_up", word(12), nullable=False),
    Column("payload", LongText, nullable=False),
    Column("changed_at", UtcTime, nullable=False),
    # The timetable that the cursor belongs to. It differs from the other until the leader has seen an edit.
    Column("planned_timetable", LongText, nullable=False),
    Column("plan_cursor", LongText, nullable=False),
    Column("next_at", UtcTime, nullable=False),
    Index("cronfan_schedules_due", "job", "next_at"),
)

# Its first columns take any text, so that a wrong value fails only its row, and not the transaction that inserts it.
inbox = Table(
    "cronfan_inbox",
    metadata,
    # Unlike a serial column, an identity needs no grant on its sequence.
    Column("id", RowId, Identity(), primary_key=True),
    Column("job", LongText, nullable=False),
    Column("item_key", LongText),
    Column("payload", LongText),
    Column("item_group", LongText),
    Column("run_at", UtcTime),
    Column("again", Boolean),
    Column("created_at", UtcTime, nullable=False, server_default=InsertTime()),
    _flag("rejected"),
    Column("reason", LongText),
    Index("cronfan_inbox_in_order", "rejected", "id"),
    sqlite_autoincrement=True,
)
