"""Add stored repairs, the audit trail, the inbox, and what pipelines and flow control need.

Processes of format 1 keep running.
"""

import json
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from alembic import op

from cronfan.store.types import ExactText, InsertTime, LongText, RowId, UtcTime, word

revision = "0002"
down_revision = "0001"

JOB, WORD = word(120), word(12)


def upgrade() -> None:
    _add("cronfan_jobs", *_flags("feeds", "needs_format_2", "fenced", "awaits_upgrade"))
    _add(
        "cronfan_runs",
        *_optional(parent_run_id=sa.BigInteger),
        _counter("revision"),
        *_optional(scan_moved_at=UtcTime, traceback=LongText),
        *_optional(stale_since=UtcTime, dismissed_at=UtcTime, prune_at=UtcTime, pruned_at=UtcTime),
    )
    if not sa.inspect(op.get_bind()).has_index("cronfan_runs", "cronfan_runs_stale"):
        op.create_index("cronfan_runs_stale", "cronfan_runs", ["stale_since"])
    _add(
        "cronfan_items",
        _counter("generation"),
        *_flags("stopping", "no_input"),
        *_optional(result=LongText, redo_followers=LongText),
        *_optional(item_group=ExactText, own_period=LongText, again_from=sa.Integer, noted_recoveries=sa.Integer),
        *_optional(cause=WORD),
    )
    _add("cronfan_skips", *_optional(timetable=LongText, schedule=ExactText))
    _add("cronfan_leader", *_optional(format_2_term=sa.BigInteger, jobs_defined_at=UtcTime))
    _add("cronfan_workers", _counter("format", start=1))
    _create(
        "cronfan_limits", sa.Column("name", word(130), primary_key=True), *_optional(rate_at=UtcTime, marks=LongText)
    )
    _add_flow_control()
    _add_dashboard_tables()
    _create(
        "cronfan_audit",
        sa.Column("id", RowId, primary_key=True),
        *_required(at=UtcTime, actor=LongText, via=WORD, action=WORD, job=JOB),
        *_optional(period=ExactText),
        *_required(filters=LongText),
        _counter("items"),
        _counter("running"),
        sa.Index("cronfan_audit_by_job", "job", "id"),
        sqlite_autoincrement=True,
    )
    _create(
        "cronfan_repairs",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(job=JOB),
        *_optional(run_id=sa.BigInteger),
        *_flags("deferred"),
        *_required(request=LongText, progress=LongText),
    )
    _create(
        "cronfan_new_inputs",
        sa.Column("item_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(job=JOB, run_id=sa.BigInteger, state=WORD),
        *_optional(payload=LongText, redo_followers=LongText),
        *_required(since=UtcTime),
        sa.Index("cronfan_new_inputs_by_state", "state", "job", "run_id"),
    )
    _create(
        "cronfan_progress",
        sa.Column("item_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_optional(token=sa.BigInteger, report=LongText, reported_at=UtcTime),
    )
    _create(
        "cronfan_activity",
        sa.Column("job", JOB, primary_key=True),
        *_optional(called_at=UtcTime),
        sa.Column("failures", sa.BigInteger, nullable=False, server_default=sa.text("0")),
        *_optional(failing_since=UtcTime),
    )
    _create(
        "cronfan_inbox",
        sa.Column("id", RowId, sa.Identity(), primary_key=True),
        *_required(job=LongText),
        *_optional(item_key=LongText, payload=LongText, item_group=LongText, run_at=UtcTime, again=sa.Boolean),
        sa.Column("created_at", UtcTime, nullable=False, server_default=InsertTime()),
        *_flags("rejected"),
        *_optional(reason=LongText),
        sa.Index("cronfan_inbox_in_order", "rejected", "id"),
        sqlite_autoincrement=True,
    )
    links = _create(
        "cronfan_links",
        sa.Column("parent", JOB, primary_key=True),
        sa.Column("follower", JOB, primary_key=True),
        *_required(kind=WORD, created_at=UtcTime, checked_until=UtcTime),
    )
    _link_stored_followers(links)


def _link_stored_followers(links: sa.Table) -> None:
    connection, now = op.get_bind(), datetime.now(UTC)
    connection.execute(links.delete())
    for name, definition in connection.exec_driver_sql("SELECT name, definition FROM cronfan_jobs").all():
        try:
            parent = json.loads(definition)["after"]
        except (ValueError, KeyError, TypeError):
            # The next scheduler to start writes the definition again, with its link.
            continue
        if parent:
            link = {"parent": parent, "follower": name, "kind": "after", "created_at": now, "checked_until": now}
            connection.execute(links.insert().values(link))


def _add_flow_control() -> None:
    _create(
        "cronfan_holds", sa.Column("scope", word(130), primary_key=True), *_flags("held"), *_optional(provider=LongText)
    )
    _create(
        "cronfan_group_items",
        sa.Column("item_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(job=JOB, item_group=ExactText),
        *_flags("admitted"),
        *_required(due_at=UtcTime),
        sa.Index("cronfan_group_items_in_line", "job", "item_group", "admitted", "due_at", "item_id"),
    )
    _create(
        "cronfan_group_checks",
        sa.Column("id", RowId, primary_key=True),
        *_required(job=JOB, item_group=ExactText, due_at=UtcTime),
        sa.Index("cronfan_group_checks_due", "job", "due_at", "id"),
        sqlite_autoincrement=True,
    )
    _create(
        "cronfan_changes",
        sa.Column("id", RowId, primary_key=True),
        *_required(job=JOB, item_key=ExactText),
        *_optional(item_group=ExactText),
        *_required(payload=LongText),
        *_optional(trace=LongText),
        *_required(created_at=UtcTime, due_at=UtcTime),
        sa.Index("cronfan_changes_in_order", "job", "id"),
        sa.Index("cronfan_changes_by_key", "job", "item_key"),
        sqlite_autoincrement=True,
    )
    _create(
        "cronfan_schedules",
        sa.Column("job", JOB, primary_key=True),
        sa.Column("name", ExactText, primary_key=True),
        *_required(timetable=LongText, catch_up=WORD, payload=LongText, changed_at=UtcTime),
        *_required(planned_timetable=LongText, plan_cursor=LongText, next_at=UtcTime),
        sa.Index("cronfan_schedules_due", "job", "next_at"),
    )


def _add_dashboard_tables() -> None:
    _create(
        "cronfan_tallies",
        sa.Column("job", JOB, primary_key=True),
        sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
        *map(_counter, ("minute", "done", "failed")),
    )
    _create(
        "cronfan_spent",
        sa.Column("nonce", word(32), primary_key=True),
        *_required(at=UtcTime),
        *_optional(answer=LongText),
    )


# MySQL commits each statement, so these two pass over what an interrupted migration has left behind.


def _add(table: str, *columns: sa.Column[Any]) -> None:
    known = {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}
    for column in columns:
        if column.name not in known:
            op.add_column(table, column)


def _create(name: str, *parts: Any, **options: Any) -> sa.Table:
    table = sa.Table(name, sa.MetaData(), *parts, mysql_engine="InnoDB", **options)
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)
    return table


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_) for name, type_ in types.items()]


def _flags(*names: str) -> list[sa.Column[bool]]:
    return [sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()) for name in names]


def _counter(name: str, start: int = 0) -> sa.Column[int]:
    return sa.Column(name, sa.Integer, nullable=False, server_default=sa.text(str(start)))
