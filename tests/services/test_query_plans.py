"""How many rows PostgreSQL reads when its statistics mislead it, or one job has nearly all of the items."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from sqlalchemy import event

from cronfan import App, Item
from cronfan.admin import reports
from cronfan.admin.status import status
from cronfan.model.caps import Cap
from cronfan_tools.testing import Harness

ITEMS, JOBS = 20_000, 20
FILL = """
INSERT INTO cronfan_items (run_id, job, key, state, payload, last_error, created_at, due_at, finished_at)
SELECT 1, 'job0', n::text, :state, '{}', 'Error', now(), now(), now() FROM generate_series(1, :size) n
"""


def rows_read(plan, table):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return own * (plan.get("Relation Name") == table) + sum(rows_read(each, table) for each in plan.get("Plans", ()))


def meter(system, table):
    """Gives a function that makes a report, and returns how many rows of the table that took."""
    plans = []

    def explain(_connection, cursor, statement, parameters, *_):
        plans.append(cursor.connection.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).fetchone()[0])

    def cost(report, *arguments, cap=None):
        plans.clear()
        event.listen(system.app.database.engine(), "after_cursor_execute", explain)
        report(system.app, *arguments, cap=cap)
        event.remove(system.app.database.engine(), "after_cursor_execute", explain)
        assert not any("JIT" in plan for (plan,) in plans)
        return sum(rows_read(plan["Plan"], table) for (plan,) in plans)

    return cost


@pytest.mark.parametrize("state", ["queued", "dead"])
def test_reports_read_a_backlog_once_for_each_figure_and_stop_at_a_cap(new_system, state):
    system = new_system("postgres")
    for job in system.deploy(f'for n in range({JOBS}): app.job(f"job{{n}}")(lambda ctx: None)').values():
        job.run("big")
    system.sql(FILL, {"state": state, "size": ITEMS})
    system.sql("UPDATE cronfan_runs SET state = 'running'")
    system.sql("ANALYZE cronfan_items")
    cost = meter(system, "cronfan_items")

    assert ITEMS <= cost(status) <= 2 * ITEMS
    for report, *arguments in [(status,), (reports.runs, "job0"), (reports.run, "job0", "big"), (reports.dead_groups,)]:
        assert cost(report, *arguments, cap=Cap(100)) < 300


HISTORY = """
INSERT INTO cronfan_runs (job, period, kind, timezone, period_start, period_end, scheduled_at, state, phase,
                          created_at, started_at, finished_at)
SELECT job, n::text, 'label', 'UTC', now(), now(), now(), 'succeeded', 'closed', now(), now(), now()
FROM generate_series(1, 6000) n, unnest(ARRAY['a', 'b', 'summary']) job
"""


def test_status_reads_no_history_to_find_what_a_follower_waits_for(new_system):
    system = new_system("postgres")
    app = App()
    for name, after in {"a": None, "b": None, "summary": ["a", "b"]}.items():
        app.job(name, after=after)(lambda ctx: None)
    with Harness(app, system.settings["database_url"], "2026-03-01") as cronfan:
        cronfan.run("a", "march")
    system.sql(HISTORY)
    system.sql("ANALYZE cronfan_runs")

    assert status(system.app).jobs[-1].waiting == [{"period": "march", "for": ["b"]}]
    assert meter(system, "cronfan_runs")(status) < 100


UNDER_WAY = """
WITH new AS (
    INSERT INTO cronfan_items (run_id, job, key, state, payload, created_at, due_at, started_at, finished_at)
    SELECT 1, 'bill', n::text, CASE WHEN n <= :done THEN 'done' ELSE 'queued' END, 'null', :began, :began,
           CASE WHEN n <= :done THEN now() END, CASE WHEN n <= :done THEN now() - (:done - n) * interval '20 ms' END
    FROM generate_series(1, :size) n RETURNING id, state
)
INSERT INTO cronfan_outbox (item_id, due_at, job, lane)
SELECT id, :began, 'bill', 'work' FROM new WHERE state = 'queued'
"""


@pytest.mark.parametrize("size", [ITEMS, pytest.param(1_000_000, marks=pytest.mark.long)])
def test_a_large_run_that_moves_has_no_problem_however_many_periods_wait_and_only_its_edges_are_read(new_system, size):
    system, began = new_system("postgres"), datetime.now(UTC) - timedelta(hours=4)
    app = App()
    app.job("bill", schedule="0 * * * *", catch_up="all")(lambda ctx: None)
    with Harness(app, system.settings["database_url"], began) as cronfan:
        cronfan._run_items = lambda: 0
        cronfan.advance(hours=4)
        system.sql(UNDER_WAY, {"size": size, "done": size // 2, "began": began})
        system.sql("ANALYZE")
        assert cronfan._run_batch("bill", None).items
        cronfan._store.save_durations()
        system.sql("UPDATE cronfan_heartbeats SET heartbeat_at = now() + interval '1 hour'")
        system.sql("UPDATE cronfan_lease SET expires_at = now() + interval '1 hour'")

        assert [run.state for run in cronfan.runs("bill")] == ["pending"] * 3 + ["running"]
        assert [status(system.app, cap).jobs[0].problems for cap in (None, Cap(100))] == [[], []]
        assert meter(system, "cronfan_items")(status, cap=Cap(100)) < 3000


@pytest.mark.parametrize("kind", ["read", "survey", "write", "write_once"])
def test_no_statement_is_compiled_however_large_the_planner_takes_a_backlog_to_be(new_system, kind):
    system = new_system("postgres")
    system.deploy('app.job("bill")(lambda ctx: None)')
    costly = "EXPLAIN (FORMAT JSON) SELECT sum(n) FROM generate_series(1, 1000000000) n"

    with getattr(system.app.database, kind)() as tx:
        ((plan,),) = tx.rows(costly)[0]

    assert plan["Plan"]["Total Cost"] > float(system.sql("SHOW jit_above_cost")[0][0])
    assert "JIT" not in plan


@pytest.mark.parametrize("setup", ["postgres", "postgres+rabbitmq"])
@pytest.mark.parametrize("per_group", [None, 1])
def test_a_backlog_is_read_by_index_though_the_statistics_are_of_drained_tables(new_system, setup, per_group):
    """Between two runs a vacuum finds many pages and next to no rows, and the next backlog fits in those pages."""
    system, backlog = new_system(setup, lease_seconds=None), 4000
    job = system.deploy(f'app.job("bill", per_group={per_group})(lambda ctx: note("called"))')["bill"]
    queues = ["cronfan_outbox", "cronfan_group_items", "cronfan_group_checks", "cronfan_items"]

    def enqueue(numbers):
        job.enqueue_many([Item(number, group=str(number // 2)) for number in numbers])

    with psycopg.connect(system.settings["database_url"], autocommit=True) as connection:
        enqueue(range(backlog, 3 * backlog))
        for table in queues:
            connection.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = false)")
            connection.execute(f"DELETE FROM {table} WHERE ctid NOT IN (SELECT ctid FROM {table} LIMIT 3)")
            connection.execute(f"VACUUM (ANALYZE, TRUNCATE false) {table}")
            connection.execute(f"DELETE FROM {table}")

        def rows_scanned():
            # A server process reports its counts as it exits.
            system.app.database.close()
            others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            system.wait_for(lambda: not connection.execute(others).rowcount)
            connection.execute("SELECT pg_stat_force_next_flush()")
            query = "SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE relname = ANY (%s)"
            return dict(connection.execute(query, [queues]).fetchall())

        before = rows_scanned()
        enqueue(range(backlog))
        services = system.start("scheduler"), system.start("worker")
        system.wait_for(lambda: len(system.notes("called")) == backlog, 120)
        assert [service.stop() for service in services] == [0, 0]

        assert rows_scanned() == before
