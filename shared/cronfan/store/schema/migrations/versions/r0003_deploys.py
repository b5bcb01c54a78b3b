"""Shut out the processes of formats 1 and 2, drop what served them, and add what deploys need.

MySQL commits each DDL statement, so every step passes over what an interrupted migration has done.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from alembic import op
from pydantic import TypeAdapter

from cronfan.model import causes, planning
from cronfan.model.planning import Cursor
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.trigger import INSTANT
from cronfan.store.types import ExactText, LongText, RowId, UtcTime, word

# Formats 1 and 2 start on any revision that sorts after their own. This one sorts before them.
revision = "#3"
down_revision = "0002"

JOB, WORD = word(120), word(12)
# Every claim, heartbeat, leader's commit and statistic of those formats uses one of these tables, and now fails.
_NEW_NAMES = {
    "cronfan_leader": "cronfan_lease",
    "cronfan_workers": "cronfan_heartbeats",
    "cronfan_durations": "cronfan_call_durations",
    "cronfan_activity": "cronfan_last_calls",
    "cronfan_tallies": "cronfan_throughput",
    "cronfan_spent": "cronfan_nonces",
}
_OF_ANY_JOB = "job IN (SELECT name FROM cronfan_jobs)"


def upgrade() -> None:
    _shut_out_old_processes()
    _lift_fences()
    _list_parents()
    _add_approvals()
    _add_safeguards()
    _add_revisions()
    _add_renames()
    _give_followers_their_origin()
    _add_waits()
    _add_period_waits()
    _extend_inbox()
    _let_inbox_take_signals()
    _fill_causes()
    _fill_timetables_of_skips()
    _add_covered_time()
    _add_folded_runs()
    _move_edits_into_cursors()
    _add_installation()
    _add_checkpoints()
    _add_alerts()
    _add_timelines()
    _add("cronfan_outbox", sa.Column("more", sa.Integer, nullable=False, server_default=sa.text("0")))
    _run("UPDATE cronfan_runs SET phase = 'closed' WHERE phase = 'settled'")
    _run(f"UPDATE cronfan_outbox SET lane = 'isolated' WHERE {_OF_ANY_JOB} AND lane = 'alone'")


def _shut_out_old_processes() -> None:
    for old, new in _NEW_NAMES.items():
        if sa.inspect(op.get_bind()).has_table(old):
            op.rename_table(old, new)
    # Nobody has this token, so a worker that was frozen cannot end its claims. The leader takes them back.
    _run(f"UPDATE cronfan_items SET token = -1 WHERE {_OF_ANY_JOB} AND state = 'running'")
    _drop("cronfan_lease", "format_2_term")
    _drop("cronfan_heartbeats", "format")


def _lift_fences() -> None:
    """Format 2 stored a job as paused and fenced to keep it from format 1, whose rates had their clock on the job."""
    if "fenced" in (columns := _columns("cronfan_jobs")):
        _run("UPDATE cronfan_jobs SET paused = false WHERE fenced")
    if "rate_at" in columns:
        limits = sa.table("cronfan_limits", sa.column("name"), sa.column("rate_at"))
        known = {name for (name,) in _run("SELECT name FROM cronfan_limits")}
        for job, rate_at in _run("SELECT name, rate_at FROM cronfan_jobs WHERE rate_at IS NOT NULL"):
            if f"job:{job}" not in known:
                op.execute(limits.insert().values(name=f"job:{job}", rate_at=rate_at))
    _drop("cronfan_jobs", "rate_at", "needs_format_2", "fenced", "awaits_upgrade")


def _list_parents() -> None:
    """One parent was stored as `after`, and several as `after_all`."""
    for name, definition in _definitions():
        if not isinstance(parent := definition.get("after"), list):
            several = definition.pop("after_all", [])
            definition["after"] = [parent] if parent else several
            _run(
                "UPDATE cronfan_jobs SET definition = :text WHERE name = :name", text=json.dumps(definition), name=name
            )


def _add_approvals() -> None:
    _create(
        "cronfan_approvals",
        sa.Column("run_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(job=JOB),
        sa.Column("subject", WORD, primary_key=True),
        *_required(reason=LongText, since=UtcTime),
        sa.Column("answer", WORD),
    )


def _add_safeguards() -> None:
    def flag(name: str) -> sa.Column[Any]:
        return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())

    _add("cronfan_runs", sa.Column("gate", WORD), flag("stopped"), flag("tolerated"))
    _create(
        "cronfan_failures",
        sa.Column("id", RowId, primary_key=True),
        *_required(run_id=sa.BigInteger, item_id=sa.BigInteger),
        flag("judged"),
        sa.Index("cronfan_failures_by_run", "judged", "run_id"),
        sqlite_autoincrement=True,
    )
    counters = "passed_before", "spare"
    _create(
        "cronfan_budgets",
        sa.Column("run_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Integer, nullable=False, server_default=sa.text("0")) for name in counters),
        sa.Column("counted_at", UtcTime),
        sa.Column("resend_after", sa.BigInteger),
        sa.Index("cronfan_budgets_to_resend", "resend_after"),
    )


def _add_revisions() -> None:
    for table in ("cronfan_jobs", "cronfan_items", "cronfan_new_inputs", "cronfan_changes", "cronfan_schedules"):
        _add(table, sa.Column("revision", sa.BigInteger))
    for table, name in [
        ("cronfan_jobs", "wiring"),
        ("cronfan_links", "last_item_id"),
        ("cronfan_links", "last_run_id"),
    ]:
        _add(table, sa.Column(name, sa.BigInteger, nullable=False, server_default=sa.text("0")))
    _drop("cronfan_jobs", "feeds")
    _add("cronfan_heartbeats", sa.Column("revisions", LongText))
    _add("cronfan_runs", sa.Column("refreshing", WORD))
    _create(
        "cronfan_revisions",
        sa.Column("id", RowId, primary_key=True),
        *_required(job=JOB, fingerprint=sa.BigInteger, contract=LongText),
        sa.Column("current_at", UtcTime),
        sa.Index("cronfan_revisions_by_job", "job", "fingerprint"),
        sqlite_autoincrement=True,
    )
    _create(
        "cronfan_misfits",
        sa.Column("item_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(job=JOB, run_id=sa.BigInteger, revision=sa.BigInteger, since=UtcTime, check_at=UtcTime),
        sa.Column("stuck", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Index("cronfan_misfits_by_revision", "job", "revision", "check_at"),
    )
    _create(
        "cronfan_handovers",
        sa.Column("id", RowId, primary_key=True),
        *_required(job=JOB, item_id=sa.BigInteger),
        sa.Column("until_done", sa.Boolean, nullable=False, server_default=sa.false()),
        sqlite_autoincrement=True,
    )
    _create(
        "cronfan_refreshes",
        sa.Column("item_id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(run_id=sa.BigInteger, state=WORD),
        sa.Column("redo_followers", LongText),
        sa.Index("cronfan_refreshes_by_run", "run_id"),
    )


def _give_followers_their_origin() -> None:
    """Each gets a revision, with the fingerprint 1, of which only the origin is known."""
    _run("DELETE FROM cronfan_revisions")
    rows = _run("SELECT parent, follower, kind FROM cronfan_links WHERE kind <> 'after'")
    origins = {job: (parent, kind) for parent, job, kind in rows}
    for parent, job, kind in rows:
        maker = origins[job]
        while maker[1] == "payload" and maker[0] in origins:
            maker = origins[maker[0]]
        contract = json.dumps({"origin": [parent, job, kind], "maker": maker})
        _run(
            "INSERT INTO cronfan_revisions (job, fingerprint, contract) VALUES (:job, 1, :text)", job=job, text=contract
        )
        _run("UPDATE cronfan_jobs SET wiring = 1 WHERE name IN (:parent, :job)", parent=parent, job=job)
        _run("UPDATE cronfan_jobs SET revision = 1 WHERE name = :job", job=job)
        for table in ("cronfan_items", "cronfan_new_inputs"):
            _run(f"UPDATE {table} SET revision = 1 WHERE job = :job", job=job)


def _add_period_waits() -> None:
    _create(
        "cronfan_period_waits",
        sa.Column("run_id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("parent", JOB, primary_key=True),
        *_required(checked_at=UtcTime, check_at=UtcTime),
        sa.Column("fix", LongText),
    )
    if "cronfan_items_by_group" not in _indexes("cronfan_items"):
        grouped, columns = sa.text("item_group IS NOT NULL"), ["item_group", "run_id", "id"]
        op.create_index(
            "cronfan_items_by_group", "cronfan_items", columns, postgresql_where=grouped, sqlite_where=grouped
        )


def _add_waits() -> None:
    def key(name: str, type_: Any = sa.BigInteger) -> sa.Column[Any]:
        return sa.Column(name, type_, primary_key=True, autoincrement=False)

    def flag(name: str) -> sa.Column[Any]:
        return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())

    _add("cronfan_call_durations", sa.Column("longest", sa.Double, nullable=False, server_default=sa.text("0")))
    _run("UPDATE cronfan_call_durations SET longest = seconds / calls WHERE calls > 0")
    oldest = sa.Index("cronfan_snoozes_oldest", "job", "repeated", "since")
    _create("cronfan_snoozes", key("item_id"), *_required(job=JOB, since=UtcTime), flag("repeated"), oldest)
    by_reader = sa.Index("cronfan_result_reads_by_reader", "reader_run_id")
    _create("cronfan_result_reads", key("run_id"), key("reader_run_id"), flag("given"), by_reader)
    _create("cronfan_open_joins", key("job", JOB), key("run_id"))
    _run("DELETE FROM cronfan_open_joins")
    # Those that the follower has skipped go when its next period is decided.
    _run("""
        INSERT INTO cronfan_open_joins (job, run_id)
        SELECT l.follower, r.id FROM cronfan_links l JOIN cronfan_runs r ON r.job = l.parent
        WHERE l.kind = 'after' AND r.state = 'succeeded' AND r.phase IN ('closed', 'settled')
            AND r.finished_at >= l.created_at
            AND NOT EXISTS (SELECT 1 FROM cronfan_runs f WHERE f.job = l.follower AND f.period = r.period)""")


def _add_checkpoints() -> None:
    def key(name: str, type_: Any) -> sa.Column[Any]:
        return sa.Column(name, type_, primary_key=True, autoincrement=False)

    def flag(name: str) -> sa.Column[Any]:
        return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())

    def optional(**types: Any) -> list[sa.Column[Any]]:
        return [sa.Column(name, type_) for name, type_ in types.items()]

    _create(
        "cronfan_checkpoints",
        *(key("item_id", sa.BigInteger), key("generation", sa.Integer), key("name", ExactText)),
        sa.Column("number", sa.Integer, nullable=False, server_default=sa.text("0")),
        *_required(kind=WORD, began_at=UtcTime),
        *optional(value=LongText, deadline=UtcTime, ended_at=UtcTime, enqueued=LongText, private=LongText),
        *optional(signal_name=ExactText, sent_at=UtcTime, awaits=ExactText),
        sa.Index("cronfan_checkpoints_awaiting", "awaits"),
    )
    _create(
        "cronfan_waits",
        key("item_id", sa.BigInteger),
        *_required(kind=WORD, subject=ExactText, until=UtcTime),
        *optional(run_id=sa.BigInteger, gather_id=sa.BigInteger),
        sa.Index("cronfan_waits_by_run", "run_id"),
        sa.Index("cronfan_waits_by_gather", "gather_id"),
    )
    _create(
        "cronfan_signals",
        key("name", ExactText),
        *_required(payload=LongText, sent_at=UtcTime, mark=sa.BigInteger),
        flag("delivered"),
        *optional(private=LongText),
        sa.Index("cronfan_signals_by_age", "delivered", "sent_at"),
    )
    _create(
        "cronfan_gathers",
        sa.Column("id", RowId, primary_key=True),
        *_required(item_id=sa.BigInteger, generation=sa.Integer, name=ExactText, job=JOB),
        *_required(key_prefix=word(64), ancestors=LongText, created_at=UtcTime),
        *optional(period=ExactText, own_period=LongText, cancelled_at=UtcTime, prune_at=UtcTime),
        *(flag("changed"), flag("stopping")),
        sa.Index("cronfan_gathers_by_parent", "item_id", "generation", "name", unique=True),
        sa.Index("cronfan_gathers_by_period", "period"),
        sa.Index("cronfan_gathers_changed", "changed"),
        sa.Index("cronfan_gathers_to_prune", "prune_at"),
        sqlite_autoincrement=True,
    )


def _extend_inbox() -> None:
    for table in ("cronfan_inbox", "cronfan_changes"):
        _add(table, sa.Column("cancelled", sa.Boolean, nullable=False, server_default=sa.false()))
    types: dict[str, Any] = {
        "on_conflict": LongText,
        "trace": LongText,
        "revision": sa.BigInteger,
        "waits_for": JOB,
        "behind": sa.BigInteger,
    }
    _add("cronfan_inbox", *(sa.Column(name, type_) for name, type_ in types.items()))
    if "cronfan_inbox_waiting" not in {each["name"] for each in sa.inspect(op.get_bind()).get_indexes("cronfan_inbox")}:
        op.create_index("cronfan_inbox_waiting", "cronfan_inbox", ["waits_for"])
    _add("cronfan_changes", sa.Column("inbox_id", sa.BigInteger))
    item_id = sa.Column("item_id", sa.BigInteger, primary_key=True, autoincrement=False)
    _create("cronfan_last_changes", item_id, *_required(inbox_id=sa.BigInteger, created_at=UtcTime))


def _let_inbox_take_signals() -> None:
    _add("cronfan_inbox", sa.Column("signal", LongText))
    if op.get_bind().dialect.name != "sqlite":
        op.alter_column("cronfan_inbox", "job", existing_type=LongText, nullable=True)
        return
    # SQLite cannot alter a column, and making the table anew would trip over the app's triggers that insert into it.
    _add("cronfan_inbox", sa.Column("optional_job", LongText))
    _run("UPDATE cronfan_inbox SET optional_job = job")
    _drop("cronfan_inbox", "job")
    _run("ALTER TABLE cronfan_inbox RENAME COLUMN optional_job TO job")


def _fill_causes() -> None:
    """Format 1 stored none for the errors of its items."""
    lacking = f"""
        SELECT id, last_error, (
            SELECT traceback FROM cronfan_attempts WHERE item_id = cronfan_items.id ORDER BY id DESC LIMIT 1
        ) FROM cronfan_items
        WHERE {_OF_ANY_JOB} AND state IN ('queued', 'running', 'dead', 'cancelled')
            AND cause IS NULL AND last_error IS NOT NULL AND id > :after ORDER BY id LIMIT 5000"""
    rows = _run(lacking, after=0)
    while rows:
        filled = [{"id": item_id, "cause": causes.cause(error, traceback)} for item_id, error, traceback in rows]
        op.get_bind().execute(sa.text("UPDATE cronfan_items SET cause = :cause WHERE id = :id"), filled)
        rows = _run(lacking, after=rows[-1][0])


def _fill_timetables_of_skips() -> None:
    """Format 1 stored none. The job's own will do if it gives the same number of periods."""
    adapter = TypeAdapter(Timetable)
    lacking = sa.text("SELECT id, first_at, last_at, periods FROM cronfan_skips WHERE job = :job AND timetable IS NULL")
    for name, definition in _definitions():
        rows = op.get_bind().execute(lacking.columns(first_at=UtcTime, last_at=UtcTime), {"job": name}).all()
        with suppress(ValueError):
            timetable = adapter.validate_python(definition.get("timetable"))
            for skip_id, first_at, last_at, periods in rows:
                if timetable.count(first_at - INSTANT, last_at) == periods:
                    text = adapter.dump_json(timetable).decode()
                    _run("UPDATE cronfan_skips SET timetable = :text WHERE id = :id", text=text, id=skip_id)


def _add_covered_time() -> None:
    _add("cronfan_skips", sa.Column("period_start", UtcTime), sa.Column("period_end", UtcTime))
    _fill_bounds_of_skips()
    for table in ("cronfan_runs", "cronfan_skips"):
        if f"{table}_by_end" not in _indexes(table):
            op.create_index(f"{table}_by_end", table, ["job", "period_end"])
    if "cronfan_skips_by_time" in _indexes("cronfan_skips"):
        op.drop_index("cronfan_skips_by_time", "cronfan_skips")


def _add_folded_runs() -> None:
    if "cronfan_runs_by_parent" not in _indexes("cronfan_runs"):
        op.create_index("cronfan_runs_by_parent", "cronfan_runs", ["parent_run_id"])
    _create(
        "cronfan_folded_runs",
        *_required(job=JOB, period_end=UtcTime, period_start=UtcTime, first_period=ExactText, last_period=ExactText),
        *_required(last_at=UtcTime, **dict.fromkeys(("runs", "done", "cancelled", "skipped"), sa.BigInteger)),
        sa.PrimaryKeyConstraint("job", "period_end"),
    )


def _fill_bounds_of_skips() -> None:
    """A follower's skip of one period has no timetable, and takes the bounds of its parent's run."""
    times = [sa.column(name, UtcTime) for name in ("first_at", "last_at", "period_start", "period_end")]
    skips = sa.table(
        "cronfan_skips", *times, *map(sa.column, ("id", "timetable")), sa.column("first_period", ExactText)
    )
    times = [sa.column(name, UtcTime) for name in ("scheduled_at", "period_start", "period_end")]
    runs = sa.table("cronfan_runs", *times, sa.column("job"), sa.column("kind"), sa.column("period", ExactText))
    of_runs = sa.select(runs.c.period_start, runs.c.period_end).where(sa.text(_OF_ANY_JOB), runs.c.kind != "label")
    connection, adapter = op.get_bind(), TypeAdapter(Timetable)
    lacking = sa.select(skips).where(skips.c.period_end.is_(None)).order_by(skips.c.id).limit(5000)
    after = 0
    while rows := connection.execute(lacking.where(skips.c.id > after)).all():
        filled, after = [], rows[-1].id
        for row in rows:
            if row.timetable:
                timetable = adapter.validate_json(row.timetable)
                first, last = (next(timetable.periods(at - INSTANT)) for at in (row.first_at, row.last_at))
                start, end = first.start, last.end
            else:
                same = of_runs.where(runs.c.period == row.first_period, runs.c.scheduled_at == row.last_at)
                start, end = connection.execute(same).first() or (row.first_at, row.last_at)
            filled.append({"skip": row.id, "period_start": start, "period_end": end})
        connection.execute(skips.update().where(skips.c.id == sa.bindparam("skip")), filled)


def _move_edits_into_cursors() -> None:
    """Format 2 kept the last edit of a run-time schedule beside its cursor, until the leader saw it."""
    if {"planned_timetable", "changed_at"} <= _columns("cronfan_schedules"):
        texts = (sa.column(name, sa.Text) for name in ("job", "timetable", "planned_timetable", "plan_cursor"))
        times = (sa.column(name, UtcTime) for name in ("changed_at", "next_at"))
        table = sa.table("cronfan_schedules", sa.column("name", ExactText), *texts, *times)
        cursors, timetables, moved = TypeAdapter(Cursor), TypeAdapter(Timetable), []
        for row in op.get_bind().execute(sa.select(table)):
            old, new = map(timetables.validate_json, (row.planned_timetable, row.timetable))
            stored = cursors.validate_json(row.plan_cursor)
            covered = datetime.fromisoformat(stored.key) if stored.key else None
            cursor = planning.edited(replace(stored, covered=covered, looks_back=False), old, new, row.changed_at)
            assert cursor is not None
            position = {"plan_cursor": cursors.dump_json(cursor).decode(), "next_at": planning.next_due(cursor, new)}
            moved.append({"of": row.job, "named": row.name, "planned_timetable": row.timetable, **position})
        if moved:
            which = table.c.job == sa.bindparam("of"), table.c.name == sa.bindparam("named")
            op.get_bind().execute(table.update().where(*which), moved)
    _drop("cronfan_schedules", "planned_timetable", "changed_at")


def _add_renames() -> None:
    _create(
        "cronfan_aliases",
        sa.Column("name", JOB, primary_key=True),
        *_required(job=JOB),
        sa.Column("in_use", sa.Boolean, nullable=False, server_default=sa.false()),
    )
    _add("cronfan_jobs", sa.Column("swap", sa.BigInteger))


def _add_installation() -> None:
    id_ = sa.Column("id", sa.Integer, primary_key=True, autoincrement=False)
    prefix = sa.Column("key_prefix", word(64), nullable=False)
    table = sa.Table("cronfan_installation", sa.MetaData(), id_, prefix, mysql_engine="InnoDB")
    table.create(op.get_bind(), checkfirst=True)


def _add_timelines() -> None:
    _add("cronfan_progress", sa.Column("kill_token", sa.BigInteger))
    _add("cronfan_runs", sa.Column("idle_seconds", sa.Double, nullable=False, server_default=sa.text("0")))
    _create(
        "cronfan_past_workers",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *_required(name=LongText, ended_at=UtcTime),
        sa.Index("cronfan_past_workers_by_end", "ended_at"),
    )


def _add_alerts() -> None:
    _create(
        "cronfan_alerts",
        sa.Column("incident", word(150), primary_key=True),
        *(sa.Column(name, UtcTime) for name in ("seen_at", "told_at", "gone_at")),
        sa.Column("report", LongText),
    )
    _create(
        "cronfan_alert_messages",
        sa.Column("id", RowId, primary_key=True),
        *_required(service=word(40), incident=word(150), report=LongText, created_at=UtcTime, due_at=UtcTime),
        sa.Column("failures", sa.Integer, nullable=False, server_default=sa.text("0")),
        sa.Column("last_error", LongText),
        sqlite_autoincrement=True,
    )


def _definitions() -> Iterator[tuple[str, dict[str, Any]]]:
    """Those that cannot be read are written again by the next scheduler to start."""
    for name, text in _run("SELECT name, definition FROM cronfan_jobs"):
        with suppress(ValueError):
            if isinstance(definition := json.loads(text), dict):
                yield name, definition


def _run(sql: str, **parameters: object) -> list[Any]:
    result = op.get_bind().execute(sa.text(sql), parameters)
    return list(result) if result.returns_rows else []


def _columns(table: str) -> set[str]:
    return {column["name"] for column in sa.inspect(op.get_bind()).get_columns(table)}


def _indexes(table: str) -> set[str | None]:
    return {index["name"] for index in sa.inspect(op.get_bind()).get_indexes(table)}


def _add(table: str, *columns: sa.Column[Any]) -> None:
    known = _columns(table)
    for column in columns:
        if column.name not in known:
            op.add_column(table, column)


def _create(name: str, *parts: Any, **options: Any) -> None:
    table = sa.Table(name, sa.MetaData(), *parts, mysql_engine="InnoDB", **options)
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, type_, nullable=False) for name, type_ in types.items()]


def _drop(table: str, *columns: str) -> None:
    for column in sorted(_columns(table).intersection(columns)):
        op.drop_column(table, column)
