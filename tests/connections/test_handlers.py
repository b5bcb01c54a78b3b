"""Whatever a handler or a source does to its connection stays with it."""

import contextlib

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from cronfan import Item, Retry
from tests.connections.kit import apps_engine, kinds, name_of, sql, states, write, written

SHOW_LEVEL = {"postgres": "SHOW transaction_isolation", "mysql": "SELECT @@transaction_isolation"}
SHOW_LEVEL["pgbouncer"] = SHOW_LEVEL["postgres"]
SHOW_LEVEL["mariadb"] = "SELECT @@tx_isolation"
ONCE = Retry(attempts=1)


def run_in_turn(harness, job, *keys):
    for key in keys:
        job.enqueue(key=key)
        harness.drain()


@kinds("postgres", "mysql", long=["mariadb", "pgbouncer"])
def test_a_handler_gets_its_isolation_level_and_the_next_one_does_not(app, harness_on, kind):
    seen = []

    @app.job("work", retry=ONCE)
    def work(ctx):
        if not ctx.key.startswith("after"):
            ctx.session.connection(execution_options={"isolation_level": ctx.key})
        seen.append(ctx.session.scalar(text(SHOW_LEVEL[kind])).upper().replace("-", " "))
        write(ctx)

    harness = harness_on(kind)
    keys = ["SERIALIZABLE", "after 1", "REPEATABLE READ", "after 2", "AUTOCOMMIT", "after 3"]
    run_in_turn(harness, work, *keys)

    assert seen[:4] + seen[5:] == ["SERIALIZABLE", "READ COMMITTED", "REPEATABLE READ", *["READ COMMITTED"] * 2]
    assert states(harness, "work") == dict.fromkeys(keys, ("done", 1))
    assert written(harness) == sorted(keys)


# What a handler does, and a query whose answer would show it.
HABITS = {
    "postgres": [
        ("SET search_path = pg_catalog", "SHOW search_path"),
        ("SET LOCAL search_path = pg_catalog", "SHOW search_path"),
        ("SELECT set_config('TimeZone', 'Asia/Tokyo', false)", "SHOW TimeZone"),
        ("SET ROLE pg_monitor", "SELECT current_user"),
        ("SET SESSION AUTHORIZATION pg_monitor", "SELECT session_user"),
        ("SET default_transaction_read_only = on", "SHOW default_transaction_read_only"),
        ("SET client_encoding = 'LATIN1'", "SHOW client_encoding"),
        ("SET DateStyle = 'German'", "SHOW DateStyle"),
        ("CREATE TEMP TABLE cronfan_items (id int)", "SELECT to_regclass('pg_temp.cronfan_items')"),
        ("SELECT pg_advisory_lock(7)", "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = 7"),
        ("PREPARE mine AS SELECT 1", "SELECT count(*) FROM pg_prepared_statements WHERE name !~ '^cronfan_'"),
    ],
    "mysql": [
        ("USE mysql", "SELECT database()"),
        ("SET time_zone = '+09:00'", "SELECT @@time_zone"),
        ("SET NAMES latin1", "SELECT @@character_set_client"),
        ("SET sql_safe_updates = 1, sql_mode = 'ANSI'", "SELECT concat(@@sql_safe_updates, @@sql_mode)"),
        ("SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SELECT @@transaction_isolation"),
        ("SELECT @mine := 1", "SELECT @mine"),
        ("/* tenant */ SET @tenant = 1", "SELECT @tenant"),
    ],
    "sqlite": [
        ("PRAGMA query_only = ON", "PRAGMA query_only"),
        ("PRAGMA busy_timeout = 1", "PRAGMA busy_timeout"),
        ("CREATE TEMP TABLE mine (id int)", "SELECT count(*) FROM sqlite_temp_master"),
    ],
}
HABITS["pgbouncer"] = HABITS["postgres"]
HABITS["mariadb"] = [(habit, query.replace("transaction_iso", "tx_iso")) for habit, query in HABITS["mysql"]]


@kinds("sqlite", "postgres", "mariadb", long=["pgbouncer", "mysql"])
def test_nothing_that_a_handler_sets_outlives_its_call(app, harness_on, kind):
    seen = []

    @app.job("sets", retry=ONCE)
    def sets(ctx, habit: str):
        write(ctx)
        if ctx.key.startswith("fails"):
            ctx.session.connection().connection.cursor().execute(habit)
            raise ValueError("after setting it, on the driver's own cursor")
        ctx.session.execute(text(habit))

    @app.job("looks", retry=ONCE)
    def looks(ctx, query: str):
        seen.append(ctx.session.scalar(text(query)))

    harness = harness_on(kind)
    for number, (habit, query) in enumerate(HABITS[kind]):
        seen.clear()
        before = sql(harness.database, query)
        for key in (None, f"returns {number}", None, f"fails {number}", None):
            sets.enqueue(habit, key=key) if key else looks.enqueue(query)
            harness.drain()

        returned = harness.items("sets", key=f"returns {number}")[0]
        assert (returned.state, returned.last_error) == ("done", None), habit
        assert seen == [seen[0]] * 3 and sql(harness.database, query) == before, habit
    assert written(harness) == sorted(f"returns {number}" for number in range(len(HABITS[kind])))


@kinds("postgres", "mysql")
def test_nothing_that_a_source_sets_reaches_a_handler_or_cronfan(app, harness_on, kind):
    @app.job("work", retry=ONCE)
    def work(ctx):
        write(ctx)

    @work.items
    def source(scan):
        scan.session.connection(execution_options={"isolation_level": "REPEATABLE READ"})
        scan.session.execute(text(HABITS[kind][0][0]))
        yield from map(Item, "ab")

    harness = harness_on(kind)

    assert harness.run(work, "march").state == "succeeded"
    assert written(harness) == ["a", "b"]


def test_a_handler_writes_to_its_tenants_schema_even_if_cronfan_has_tables_there_too(
    app, harness_on, new_database, open_database
):
    @app.job("mail")
    def mail(ctx):
        pass

    @app.job("work", retry=ONCE)
    def work(ctx):
        ctx.session.execute(text("SET LOCAL search_path = tenant"))
        write(ctx)
        mail.enqueue(key="chained", session=ctx.session)

    harness = harness_on(url := new_database("postgres"))
    sql(harness.database, "CREATE SCHEMA tenant CREATE TABLE effects (item text)")
    open_database(f"{url}?schema=tenant", migrate=True)
    run_in_turn(harness, work, "a")

    assert states(harness, "work") == {"a": ("done", 1)} and states(harness, "mail") == {"chained": ("done", 1)}
    assert sql(harness.database, "SELECT item FROM tenant.effects") == [("a",)]
    assert sql(harness.database, "SELECT count(*) FROM tenant.cronfan_items") == [(0,)]


@pytest.mark.parametrize("then", ["returns", "writes on"])
def test_an_error_that_a_handler_swallows_is_recorded_in_place_of_its_aftermath(app, harness_on, then):
    @app.job("work", retry=ONCE)
    def work(ctx):
        write(ctx)
        with contextlib.suppress(DBAPIError):
            ctx.session.execute(text("SELECT 1 / 0"))
        if then == "writes on":
            write(ctx)

    harness = harness_on("postgres")
    run_in_turn(harness, work, "a")

    (item,) = harness.items(work)
    assert item.state == "dead" and "division by zero" in item.last_error and "aborted" not in item.last_error
    assert written(harness) == []


@kinds("sqlite", "postgres", "mysql")
def test_a_handler_may_recover_from_an_error_with_a_savepoint_or_a_rollback(app, harness_on, kind):
    @app.job("work", retry=ONCE)
    def work(ctx):
        if ctx.key == "rollback":
            write(ctx)
            ctx.session.rollback()
        with contextlib.suppress(DBAPIError), ctx.session.begin_nested():
            write(ctx)
            ctx.session.execute(text("SELECT * FROM nothing"))
        write(ctx)

    harness = harness_on(kind)
    run_in_turn(harness, work, "savepoint", "rollback")

    assert set(states(harness, "work").values()) == {("done", 1)}
    assert written(harness) == ["rollback", "savepoint"]


COMMITS = {
    "in SQL": lambda session: session.execute(text("commit")),
    "and chain": lambda session: session.execute(text("/* mine */ COMMIT AND CHAIN")),
    "as driver SQL": lambda session: session.connection().exec_driver_sql("COMMIT"),
    "on the driver": lambda session: session.connection().connection.dbapi_connection.commit(),
    "on the pool's proxy": lambda session: session.connection().connection.commit(),
    "on a cursor": lambda session: session.connection().connection.cursor().execute("COMMIT"),
}


@kinds("sqlite", "postgres", "mariadb", long=["mysql", "pgbouncer"])
def test_a_handler_that_commits_by_itself_is_dead_without_a_retry(app, harness_on, kind):
    @app.job("work", retry=Retry(attempts=3))
    def work(ctx):
        way, _, then = ctx.key.partition("/")
        write(ctx)
        COMMITS[way](ctx.session)
        if then == "raises":
            raise ValueError("after its commit")
        if then == "writes":
            write(ctx)

    harness = harness_on(kind)
    ways = [way for way in COMMITS if (kind, way) != ("sqlite", "and chain")]
    keys = [f"{way}/{then}" for way in ways for then in ("returns", "raises", "writes")]
    run_in_turn(harness, work, *keys)

    assert states(harness, "work") == dict.fromkeys(keys, ("dead", 1))
    assert all("ended the transaction of ctx.session" in item.last_error for item in harness.items(work))
    assert written(harness) == sorted(keys)


def test_a_serializable_handler_on_a_serializable_database_completes(app, harness_on, new_database, open_database):
    @app.job("work", retry=ONCE)
    def work(ctx):
        ctx.session.execute(text("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"))
        assert ctx.session.scalar(text(SHOW_LEVEL["postgres"])) == "serializable"
        write(ctx)

    url = new_database("postgres")
    sql(open_database(url), f"ALTER DATABASE {name_of(url)} SET default_transaction_isolation = serializable")
    harness = harness_on(url)
    run_in_turn(harness, work, "a")

    assert states(harness, "work") == {"a": ("done", 1)} and written(harness) == ["a"]


@pytest.mark.long
@kinds("postgres", "mysql")
def test_serializable_handlers_under_load_write_once_and_leave_other_jobs_alone(deploy, kind):
    system, jobs = deploy(
        kind,
        """
        @app.job("strict", retry=Retry(attempts=1))
        def strict(ctx):
            ctx.session.connection(execution_options={"isolation_level": "SERIALIZABLE"})
            write(ctx)

        @app.job("plain")
        def plain(ctx):
            note("plain", key=ctx.key)
        """,
    )
    for name in ("strict", "plain"):
        jobs[name].enqueue_many([Item(key) for key in range(300)])
    system.start("worker", "--processes", "2")
    system.wait_for(lambda: system.count("strict", "done") + system.count("strict", "dead") == 300, 120, every=0.3)
    system.wait_for_count("plain", "done", 300)

    assert [item.last_error for item in system.items("strict", "dead")] == []
    assert system.sql("SELECT count(*), count(DISTINCT item) FROM effects") == [(300, 300)]
    assert len(system.notes("plain")) == 300


@pytest.mark.parametrize("fault", ["connection", "lock"])
def test_a_completion_that_the_database_fails_uses_no_attempt(app, harness_on, new_database, cleanup, fault):
    @app.job("work", retry=ONCE)
    def work(ctx):
        write(ctx)
        calls.append(ctx.session.scalar(text("SELECT pg_backend_pid()")))
        if len(calls) == 1:
            other.execute(text(obstacle.format(calls[0])))

    calls, harness = [], harness_on(url := new_database("postgres"))
    other = cleanup.enter_context(apps_engine(url).connect())
    obstacle = "SELECT pg_terminate_backend({}, 5000)"
    if fault == "lock":
        obstacle = "SET idle_in_transaction_session_timeout = '3s'; SELECT 1 FROM cronfan_items FOR UPDATE"
        cleanup.callback(other.invalidate)
    with harness.database.timeout(3):
        run_in_turn(harness, work, "a")

    assert len(calls) == 2 and states(harness, "work") == {"a": ("done", 1)} and written(harness) == ["a"]


@kinds("sqlite", "postgres")
def test_a_handler_that_invalidates_its_connection_fails_like_any_other(app, harness_on, kind):
    @app.job("work", retry=Retry(attempts=2))
    def work(ctx):
        write(ctx)
        if ctx.attempt == 1:
            ctx.session.connection().invalidate()

    harness = harness_on(kind)
    run_in_turn(harness, work, "a")

    assert states(harness, "work") == {"a": ("done", 2)} and written(harness) == ["a"]
