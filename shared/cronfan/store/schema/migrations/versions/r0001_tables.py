"""Create cronfan's tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from cronfan.store.types import ExactText, LongText, RowId, UtcTime, word

revision = "0001"
down_revision = None

JOB, WORD = word(120), word(12)


def upgrade() -> None:
    _table(
        "cronfan_jobs",
        sa.Column("name", JOB, primary_key=True),
        *_required(definition=LongText),
        *_flags("orphaned", "paused"),
        *_optional(plan_cursor=LongText, next_at=UtcTime, rate_at=UtcTime),
    )
    _numbered_table(
        "cronfan_runs",
        *_required(job=JOB, period=ExactText, kind=WORD, timezone=word(64)),
        *_required(period_start=UtcTime, period_end=UtcTime, scheduled_at=UtcTime, state=WORD, phase=WORD),
        *_flags("fanned_out", "reopened", "cancelling"),
        *_optional(scan_cursor=LongText, scan_token=sa.BigInteger, scan_due_at=UtcTime),
        *_counters("scan_failures", "scan_starts"),
        *_optional(error=LongText, counts=LongText, trace=LongText),
        *_required(created_at=UtcTime),
        *_optional(started_at=UtcTime, finished_at=UtcTime),
        sa.CheckConstraint(
            "state IN ('pending', 'fanning_out', 'running', 'succeeded', 'failed', 'cancelled')",
            name="cronfan_runs_state",
        ),
        sa.Index("cronfan_runs_period", "job", "period", unique=True),
        sa.Index("cronfan_runs_by_time", "job", "scheduled_at", "id"),
        sa.Index("cronfan_runs_by_state", "job", "state", "finished_at"),
        sa.Index("cronfan_runs_by_phase", "phase", "job", "finished_at"),
    )
    _numbered_table(
        "cronfan_items",
        *_required(run_id=sa.BigInteger),
        *_optional(token=sa.BigInteger, worker_id=sa.BigInteger),
        *_required(created_at=UtcTime, due_at=UtcTime),
        *_optional(first_attempt_at=UtcTime, started_at=UtcTime, finished_at=UtcTime),
        *_counters("attempts", "interruptions"),
        *_flags("alone", "cancelling"),
        *_required(job=JOB, state=WORD, key=ExactText, payload=LongText),
        *_optional(last_error=LongText, trace=LongText),
        sa.CheckConstraint("state IN ('queued', 'running', 'done', 'dead', 'cancelled')", name="cronfan_items_state"),
        sa.Index("cronfan_items_key", "job", "key", "run_id", unique=True),
        sa.Index("cronfan_items_by_state", "job", "state", "run_id", "id"),
    )
    _numbered_table(
        "cronfan_outbox",
        *_required(item_id=sa.BigInteger, due_at=UtcTime, job=JOB, lane=WORD),
        sa.Index("cronfan_outbox_due", "job", "lane", "due_at", "id"),
    )
    _numbered_table(
        "cronfan_attempts",
        *_required(item_id=sa.BigInteger, number=sa.Integer, ending=WORD, worker=LongText),
        *_required(started_at=UtcTime, finished_at=UtcTime),
        *_optional(seconds=sa.Double, error=LongText, traceback=LongText, exit_code=sa.Integer, output=LongText),
        sa.Index("cronfan_attempts_by_item", "item_id", "id"),
    )
    _numbered_table(
        "cronfan_skips",
        *_required(job=JOB, first_period=ExactText, last_period=ExactText, first_at=UtcTime, last_at=UtcTime),
        *_required(periods=sa.BigInteger, reason=word(24)),
        sa.Index("cronfan_skips_by_time", "job", "last_at"),
    )
    _table(
        "cronfan_leader",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        *_required(term=sa.BigInteger),
        *_optional(holder=sa.BigInteger, name=LongText, elected_at=UtcTime, expires_at=UtcTime),
    )
    _table(
        "cronfan_workers",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(name=LongText, jobs=LongText, threads=sa.Integer),
        *_flags("alone"),
        *_required(transport=WORD, lease_seconds=sa.Double, started_at=UtcTime, heartbeat_at=UtcTime),
    )
    _table(
        "cronfan_durations",
        sa.Column("job", JOB, primary_key=True),
        sa.Column("up_to_ms", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(calls=sa.BigInteger, seconds=sa.Double),
    )
    if not op.get_bind().exec_driver_sql("SELECT count(*) FROM cronfan_leader").scalar():
        op.execute("INSERT INTO cronfan_leader (id, term) VALUES (1, 0)")
    if op.get_bind().dialect.name == "postgresql":
        # These two churn. By default a large table would wait for a fifth of its rows to be dead.
        op.execute("ALTER TABLE cronfan_items SET (autovacuum_vacuum_scale_factor = 0.02)")
        op.execute(
            "ALTER TABLE cronfan_outbox SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000)"
        )


def _table(name: str, *parts: Any, **options: Any) -> None:
    """MySQL commits each statement, so an interrupted migration may have left some of this behind."""
    table = sa.Table(name, sa.MetaData(), *parts, mysql_engine="InnoDB", **options)
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)


def _numbered_table(name: str, *parts: Any) -> None:
    _table(name, sa.Column("id", RowId, primary_key=True), *parts, sqlite_autoincrement=True)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name, type_ in types.items()]


def _flags(*names: str) -> list[sa.Column[bool]]:
    return [sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()) for name in names]


def _counters(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.Integer, nullable=False, server_default=sa.text("0")) for name in names]
