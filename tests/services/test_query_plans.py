"""How many rows PostgreSQL reads when its statistics mislead it, or one job has nearly all of the items."""

import psycopg
import pytest
from sqlalchemy import event

from cronfan import Item
from cronfan.admin import reports
from cronfan.admin.status import status
from cronfan.store.counting import Cap

ITEMS, JOBS = 20_000, 20
FILL = """
INSERT INTO cronfan_items (run_id, job, key, state, payload, last_error, created_at, due_at, finished_at)
SELECT 1, 'job0', n::text, :state, '{}', 'Error', now(), now(), now() FROM generate_series(1, :size) n
"""


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return own * (plan.get("Relation Name") == "cronfan_items") + sum(map(rows_read, plan.get("Plans", ())))


@pytest.mark.parametrize("state", ["queued", "dead"])
def test_reports_read_a_backlog_once_for_each_figure_and_stop_at_a_cap(new_system, state):
    system = new_system("postgres")
    for job in system.deploy(f'for n in range({JOBS}): app.job(f"job{{n}}")(lambda ctx: None)').values():
        job.run("big")
    system.sql(FILL, {"state": state, "size": ITEMS})
    system.sql("UPDATE cronfan_runs SET state = 'running'")
    system.sql("ANALYZE cronfan_items")
    plans = []

    @event.listens_for(system.app.database.engine(), "after_cursor_execute")
    def explain(_connection, cursor, statement, parameters, *_):
        plans.append(cursor.connection.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).fetchone()[0])

    def cost(report, *arguments, cap=None):
        plans.clear()
        report(system.app, *arguments, cap=cap)
        assert not any("JIT" in plan for (plan,) in plans)
        return sum(rows_read(plan["Plan"]) for (plan,) in plans)

    assert ITEMS <= cost(status) <= 2 * ITEMS
    for report, *arguments in [(status,), (reports.runs, "job0"), (reports.run, "job0", "big"), (reports.dead_groups,)]:
        assert cost(report, *arguments, cap=Cap(100)) < 300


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
