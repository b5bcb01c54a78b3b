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
GATHERS = 2**52
"""A `run_id` above this is that of a gather's children, and of their followers. No run has it."""


_GROUPED = text("item_group IS NOT NULL")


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
    # Equal for the jobs that one deploy removed and added, any of which may be a rename without `was`.
    Column("swap", BigInteger),
    Column("plan_cursor", LongText),
    Column("next_at", UtcTime),
    # The fingerprint of the current revision.
    Column("revision", BigInteger),
    # Changes whenever the job's links through `each` do, and is 0 if it never had any. A claim compares it.
    Column("wiring", BigInteger, nullable=False, server_default=text("0")),
)

revisions = Table(
    "cronfan_revisions",
    metadata,
    _id(),
    _job(),
    Column("fingerprint", BigInteger, nullable=False),
    Column("contract", LongText, nullable=False),
    Column("current_at", UtcTime),
    Index("cronfan_revisions_by_job", "job", "fingerprint"),
    sqlite_autoincrement=True,
)

# The later names of renamed jobs. All other tables have the first.
aliases = Table(
    "cronfan_aliases",
    metadata,
    Column("name", word(120), primary_key=True),
    _job(),
    # The scheduler that started last has the job under this name.
    _flag("in_use"),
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
    # Items and runs up to these ids are older than the link.
    Column("last_item_id", BigInteger, nullable=False, server_default=text("0")),
    Column("last_run_id", BigInteger, nullable=False, server_default=text("0")),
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
    # The run is old enough to be pruned or folded, but must wait for others. The pruner looks again at this time.
    Column("prune_at", UtcTime),
    Column("pruned_at", UtcTime),
    # How long it has waited since its start, for a repair or an approval.
    Column("idle_seconds", Double, nullable=False, server_default=text("0")),
    # While the source is read for fresh payloads: "only" for those, or "also" for new keys.
    Column("refreshing", word(12)),
    # See `Gate`.
    Column("gate", word(12)),
    # It has reached `stop_at`, so none of its items is claimed.
    _flag("stopped"),
    _flag("tolerated"),
    _state_check("cronfan_runs_state", RunState),
    Index("cronfan_runs_period", "job", "period", unique=True),
    Index("cronfan_runs_by_time", "job", "scheduled_at", "id"),
    Index("cronfan_runs_by_parent", "parent_run_id"),
    Index("cronfan_runs_by_end", "job", "period_end"),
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
    # The digest of `last_error` by which dead items are grouped.
    Column("cause", word(12)),
    # The fingerprint of the revision under which its payload was made, if that is known.
    Column("revision", BigInteger),
    _state_check("cronfan_items_state", ItemState),
    Index("cronfan_items_key", "job", "key", "run_id", unique=True),
    Index("cronfan_items_by_state", "job", "state", "run_id", "id"),
    # MySQL has no partial indexes, so there an item without a group has an entry too.
    Index("cronfan_items_by_group", "item_group", "run_id", "id", postgresql_where=_GROUPED, sqlite_where=_GROUPED),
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
    # In a page: how many of the ids after `item_id` the row stands for too.
    _counter("more"),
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
    # The time that it covers. Every row has both.
    Column("period_start", UtcTime),
    Column("period_end", UtcTime),
    Index("cronfan_skips_by_end", "job", "period_end"),
    sqlite_autoincrement=True,
)

# What is left of consecutive runs that succeeded long ago.
folded_runs = Table(
    "cronfan_folded_runs",
    metadata,
    _job(primary_key=True),
    Column("period_end", UtcTime, primary_key=True),
    Column("period_start", UtcTime, nullable=False),
    Column("first_period", ExactText, nullable=False),
    Column("last_period", ExactText, nullable=False),
    Column("last_at", UtcTime, nullable=False),
    Column("runs", BigInteger, nullable=False),
    Column("done", BigInteger, nullable=False),
    Column("cancelled", BigInteger, nullable=False),
    Column("skipped", BigInteger, nullable=False),
)

# One row at most.
installation = Table(
    "cronfan_installation",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("key_prefix", word(64), nullable=False),
)

lease = Table(
    "cronfan_lease",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("term", BigInteger, nullable=False),
    Column("holder", BigInteger),
    Column("name", LongText),
    Column("elected_at", UtcTime),
    Column("expires_at", UtcTime),
    # When the scheduler started whose definitions are in cronfan_jobs.
    Column("jobs_defined_at", UtcTime),
)

heartbeats = Table(
    "cronfan_heartbeats",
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
    # The fingerprints of its code's revisions, by job, as JSON.
    Column("revisions", LongText),
)

# The names of worker processes that have ended. A done item holds only the id.
past_workers = Table(
    "cronfan_past_workers",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("name", LongText, nullable=False),
    Column("ended_at", UtcTime, nullable=False),
    Index("cronfan_past_workers_by_end", "ended_at"),
)

call_durations = Table(
    "cronfan_call_durations",
    metadata,
    _job(primary_key=True),
    Column("up_to_ms", BigInteger, primary_key=True, autoincrement=False),
    Column("calls", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("longest", Double, nullable=False, server_default=text("0")),
)

last_calls = Table(
    "cronfan_last_calls",
    metadata,
    _job(primary_key=True),
    # When a call of the handler last ended.
    Column("called_at", UtcTime),
    # The calls that have failed or snoozed since the last success, and when the first of them did.
    Column("failures", BigInteger, nullable=False, server_default=text("0")),
    Column("failing_since", UtcTime),
)

# A ring of one row for each minute of the day, so that it needs no pruning.
throughput = Table(
    "cronfan_throughput",
    metadata,
    _job(primary_key=True),
    Column("slot", Integer, primary_key=True, autoincrement=False),
    # Since 1970.
    _counter("minute"),
    _counter("done"),
    _counter("failed"),
)

# The dashboard's forms that have been sent, and its sessions that were ended.
nonces = Table(
    "cronfan_nonces",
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

approvals = Table(
    "cronfan_approvals",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    _job(),
    Column("subject", word(12), primary_key=True),
    Column("reason", LongText, nullable=False),
    Column("since", UtcTime, nullable=False),
    Column("answer", word(12)),
)

# The failed attempts in runs with `stop_at`, since the run began or was last approved.
failures = Table(
    "cronfan_failures",
    metadata,
    _id(),
    Column("run_id", BigInteger, nullable=False),
    Column("item_id", BigInteger, nullable=False),
    # The run's budget has been looked at since.
    _flag("judged"),
    Index("cronfan_failures_by_run", "judged", "run_id"),
    sqlite_autoincrement=True,
)

# For each run with `stop_at` in which an attempt has failed.
budgets = Table(
    "cronfan_budgets",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    # The items that had got through when the run was last approved.
    _counter("passed_before"),
    # By the last count, so many more failures cannot stop the run.
    _counter("spare"),
    Column("counted_at", UtcTime),
    # After a stop: the queued items past this id have yet to get their outbox rows back.
    Column("resend_after", BigInteger),
    Index("cronfan_budgets_to_resend", "resend_after"),
)

misfits = Table(
    "cronfan_misfits",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    _job(),
    Column("run_id", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),
    Column("since", UtcTime, nullable=False),
    # When the leader next tries to make it again from its parent, and whether there is no such way.
    Column("check_at", UtcTime, nullable=False),
    _flag("stuck"),
    Index("cronfan_misfits_by_revision", "job", "revision", "check_at"),
)

handovers = Table(
    "cronfan_handovers",
    metadata,
    _id(),
    # The follower.
    _job(),
    Column("item_id", BigInteger, nullable=False),
    # The item's job still feeds the follower, which must not get the key before it.
    _flag("until_done"),
    sqlite_autoincrement=True,
)

refreshes = Table(
    "cronfan_refreshes",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    Column("run_id", BigInteger, nullable=False),
    # The item is passed over if it has left this state by the time that the source gives its key.
    Column("state", word(12), nullable=False),
    # Set for a redo.
    Column("redo_followers", LongText),
    Index("cronfan_refreshes_by_run", "run_id"),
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
    Column("revision", BigInteger),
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
    # The claim whose process is to be killed, since its handler has not stopped when told to.
    Column("kill_token", BigInteger),
)

# The items that have snoozed. A row outlasts its item's end, so that a completion pays nothing for it.
snoozes = Table(
    "cronfan_snoozes",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    _job(),
    Column("since", UtcTime, nullable=False),
    _flag("repeated"),
    Index("cronfan_snoozes_oldest", "job", "repeated", "since"),
)

# Which run has asked for the results of which.
result_reads = Table(
    "cronfan_result_reads",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("reader_run_id", BigInteger, primary_key=True, autoincrement=False),
    # Otherwise the reader has only been told to wait.
    _flag("given"),
    Index("cronfan_result_reads_by_reader", "reader_run_id"),
)

# A follower with `after`, and a parent's run that has succeeded while another parent's has not.
open_joins = Table(
    "cronfan_open_joins",
    metadata,
    _job(primary_key=True),
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
)

# A pending run, and a job for whose shorter periods it waits.
period_waits = Table(
    "cronfan_period_waits",
    metadata,
    Column("run_id", BigInteger, primary_key=True, autoincrement=False),
    Column("parent", word(120), primary_key=True),
    Column("checked_at", UtcTime, nullable=False),
    Column("check_at", UtcTime, nullable=False),
    # The command that mends the first period which will not come by itself.
    Column("fix", LongText),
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
    Column("revision", BigInteger),
    Column("inbox_id", BigInteger),
    _flag("cancelled"),
    Index("cronfan_changes_in_order", "job", "id"),
    Index("cronfan_changes_by_key", "job", "item_key"),
    sqlite_autoincrement=True,
)

# The change whose payload an item has, by which an earlier one that arrives later is known.
last_changes = Table(
    "cronfan_last_changes",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    Column("inbox_id", BigInteger, nullable=False),
    Column("created_at", UtcTime, nullable=False),
)

schedules = Table(
    "cronfan_schedules",
    metadata,
    _job(primary_key=True),
    Column("name", ExactText, primary_key=True),
    Column("timetable", LongText, nullable=False),
    Column("catch_up", word(12), nullable=False),
    Column("payload", LongText, nullable=False),
    Column("plan_cursor", LongText, nullable=False),
    Column("next_at", UtcTime, nullable=False),
    Column("revision", BigInteger),
    Index("cronfan_schedules_due", "job", "next_at"),
)

# Its first columns take any text, so that a wrong value fails only its row, and not the transaction that inserts it.
inbox = Table(
    "cronfan_inbox",
    metadata,
    # Unlike a serial column, an identity needs no grant on its sequence.
    Column("id", RowId, Identity(), primary_key=True),
    # A row names a job, or else a signal.
    Column("job", LongText),
    Column("signal", LongText),
    Column("item_key", LongText),
    Column("payload", LongText),
    Column("item_group", LongText),
    Column("run_at", UtcTime),
    Column("again", Boolean),
    Column("created_at", UtcTime, nullable=False, server_default=InsertTime()),
    _flag("rejected"),
    Column("reason", LongText),
    Column("on_conflict", LongText),
    _flag("cancelled"),
    Column("trace", LongText),
    Column("revision", BigInteger),
    # A row that is set aside comes back once this job is stored, and the row in front of it is settled.
    Column("waits_for", word(120)),
    Column("behind", BigInteger),
    Index("cronfan_inbox_in_order", "rejected", "id"),
    Index("cronfan_inbox_waiting", "waits_for"),
    sqlite_autoincrement=True,
)

# A row for each incident that lasts, or has only just ended.
alerts = Table(
    "cronfan_alerts",
    metadata,
    Column("incident", word(150), primary_key=True),
    Column("seen_at", UtcTime),
    Column("told_at", UtcTime),
    Column("gone_at", UtcTime),
    # What was told, as JSON.
    Column("report", LongText),
)

alert_messages = Table(
    "cronfan_alert_messages",
    metadata,
    _id(),
    Column("service", word(40), nullable=False),
    Column("incident", word(150), nullable=False),
    Column("report", LongText, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("due_at", UtcTime, nullable=False),
    _counter("failures"),
    Column("last_error", LongText),
    sqlite_autoincrement=True,
)

checkpoints = Table(
    "cronfan_checkpoints",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    Column("generation", Integer, primary_key=True, autoincrement=False),
    Column("name", ExactText, primary_key=True),
    # The order in which they were first reached, which only views go by.
    _counter("number"),
    Column("kind", word(12), nullable=False),
    # A step's result, a copy of a signal's payload, or the number of children.
    Column("value", LongText),
    Column("began_at", UtcTime, nullable=False),
    Column("deadline", UtcTime),
    Column("ended_at", UtcTime),
    Column("signal_name", ExactText),
    Column("sent_at", UtcTime),
    # The signal's name again, until the signal has been delivered or the wait has ended.
    Column("awaits", ExactText),
    # The jobs of the enqueues that were made before it and stored with it, as JSON. A replay makes these again.
    Column("enqueued", LongText),
    # The names of the value's private fields, as JSON.
    Column("private", LongText),
    Index("cronfan_checkpoints_awaiting", "awaits"),
)

# The latest wait of each item that has had one. A queued item waits for as long as `until` lies ahead.
waits = Table(
    "cronfan_waits",
    metadata,
    Column("item_id", BigInteger, primary_key=True, autoincrement=False),
    Column("run_id", BigInteger),
    Column("kind", word(12), nullable=False),
    # The name of the signal, or else of the checkpoint.
    Column("subject", ExactText, nullable=False),
    Column("until", UtcTime, nullable=False),
    Column("gather_id", BigInteger),
    Index("cronfan_waits_by_run", "run_id"),
    Index("cronfan_waits_by_gather", "gather_id"),
)

signals = Table(
    "cronfan_signals",
    metadata,
    Column("name", ExactText, primary_key=True),
    Column("payload", LongText, nullable=False),
    Column("sent_at", UtcTime, nullable=False),
    # Random. It tells the sender whether this row is its own, which MySQL does not.
    Column("mark", BigInteger, nullable=False),
    # The leader has woken every item that waited for it. Later ones see it by themselves.
    _flag("delivered"),
    # The names of the fields that its sender marked as private, as JSON.
    Column("private", LongText),
    Index("cronfan_signals_by_age", "delivered", "sent_at"),
)

# One call of `ctx.gather`. In the place of a run's id, its children have `GATHERS` plus its id.
gathers = Table(
    "cronfan_gathers",
    metadata,
    _id(),
    Column("item_id", BigInteger, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("name", ExactText, nullable=False),
    # That of the children.
    _job(),
    Column("period", ExactText),
    Column("own_period", LongText),
    # What the children's idempotency keys take from their parent's.
    Column("key_prefix", word(64), nullable=False),
    # For the parent and each of its ancestors: its job if it has a group, or else null. As JSON.
    Column("ancestors", LongText, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    # The leader has yet to see what a cancel or a retry means for the parent or the children.
    _flag("changed"),
    # Set while the children are cancelled because their parent is, and whether their handlers are to be stopped.
    Column("cancelled_at", UtcTime),
    _flag("stopping"),
    # Set once the parent has been pruned.
    Column("prune_at", UtcTime),
    Index("cronfan_gathers_by_parent", "item_id", "generation", "name", unique=True),
    Index("cronfan_gathers_by_period", "period"),
    Index("cronfan_gathers_changed", "changed"),
    Index("cronfan_gathers_to_prune", "prune_at"),
    sqlite_autoincrement=True,
)
