"""A database that is up, and takes no writes."""

import os
import time
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from cronfan import Retry
from cronfan_tools.doctor.database import check_database
from tests import servers
from tests.connections.kit import apps_engine, kinds, name_of, sql, states, write, written
from tests.faults.ledger import attempts_used, enqueue, once_each, starts, written_keys

SERVERS = {"postgres": servers.Postgres, "mysql": servers.MySQL, "mariadb": servers.MariaDB}

HELD_UP = """
@app.job("work", retry=Retry(attempts=1))
def work(ctx):
    with noted(ctx):
        if ctx.key != "first":
            wait_for_flag("broken")
        write(ctx)
"""


def start_with_running_items(system, job, url):
    system.start("scheduler", database_url=url)
    worker = system.start("worker", "--processes", "1", "--threads", "4", database_url=url)
    enqueue(job, ["first"])
    system.wait_for_count("work", "done", 1)
    enqueue(job, range(20))
    system.wait_for(lambda: len(starts(system, "work")) == 5 and system.leader())
    return worker


def assert_finishes_untouched(system, seconds=60):
    system.wait_for(lambda: system.count("work", "done") + system.count("work", "dead") == 21, seconds, every=0.2)
    assert [item.last_error for item in system.items("work", "dead")] == []
    assert written_keys(system, "work") == once_each(["first", *range(20)])
    assert attempts_used(system, "work") == {1}
    assert [service.process.poll() for service in system.services] == [None, None]


def ordinary_user(admin, url):
    """MySQL lets an administrator write to a read-only server."""
    sql(admin, "CREATE USER shop IDENTIFIED BY 'shop'")
    sql(admin, f"GRANT ALL ON {name_of(url)}.* TO shop")
    return "mysql://shop:shop@" + url.partition("@")[2]


@contextmanager
def read_only(kind, admin):
    if kind == "postgres":
        sql(admin, "ALTER SYSTEM SET default_transaction_read_only = on")
        sql(admin, "SELECT pg_reload_conf()")
        yield
        sql(admin, "ALTER SYSTEM RESET default_transaction_read_only")
        sql(admin, "SELECT pg_reload_conf()")
    else:
        sql(admin, "SET GLOBAL read_only = ON")
        yield
        sql(admin, "SET GLOBAL read_only = OFF")


@pytest.mark.parametrize(
    ("kind", "seconds"), [("postgres", 3), *(pytest.param(kind, 25, marks=pytest.mark.long) for kind in SERVERS)]
)
def test_a_read_only_spell_uses_no_attempt(deploy, open_database, kind, seconds):
    with SERVERS[kind]() as server:
        admin = open_database(url := server.create_database())
        system, jobs = deploy(kind, HELD_UP, database_url=url, lease_seconds=6)
        worker = start_with_running_items(
            system, jobs["work"], url if kind == "postgres" else ordinary_user(admin, url)
        )

        with read_only(kind, admin):
            system.set_flag("broken")
            system.wait_for(lambda: "read-only" in worker.log)
            time.sleep(seconds)

        assert_finishes_untouched(system)


@pytest.mark.long
def test_connections_leave_a_standby_once_the_primary_is_back(deploy):
    lease = 6
    with servers.Postgres() as primary, servers.Proxy(primary.port) as proxy:
        system, jobs = deploy("postgres", HELD_UP, database_url=(url := primary.create_database()), lease_seconds=lease)
        with primary.standby() as standby:
            worker = start_with_running_items(system, jobs["work"], proxy.rewrite(url))

            proxy.target = standby.port
            proxy.cut()
            system.set_flag("broken")
            system.wait_for(lambda: "read-only" in worker.log)
            time.sleep(5)
            proxy.target = primary.port

            system.wait_for(lambda: system.count("work", "done") > 1, lease)
            assert_finishes_untouched(system)


@pytest.mark.long
@kinds("mysql", "mariadb")
def test_connections_leave_a_demoted_server_once_the_primary_is_back(deploy, open_database, kind):
    lease = 6
    with SERVERS[kind]() as primary, SERVERS[kind]() as demoted, servers.Proxy(primary.port) as proxy:
        url, other = primary.create_database(), demoted.create_database()
        system, jobs = deploy(kind, HELD_UP, database_url=url, lease_seconds=lease)
        sql(open_database(other), f"CREATE DATABASE {name_of(url)}")
        stale = open_database(other := other.replace(name_of(other), name_of(url)), migrate=True)
        sql(stale, system.sql("SHOW CREATE TABLE effects")[0][1])
        ordinary_user(stale, other)
        sql(stale, "SET GLOBAL read_only = ON")
        worker = start_with_running_items(system, jobs["work"], proxy.rewrite(ordinary_user(open_database(url), url)))

        for (table,) in system.sql("SHOW TABLES"):
            sql(stale, f"DELETE FROM {table}")
            with stale.engine().connect() as connection:
                for row in system.sql(f"SELECT * FROM {table}"):
                    connection.exec_driver_sql(f"INSERT INTO {table} VALUES %s", (row,))

        proxy.target = demoted.port
        proxy.cut()
        system.set_flag("broken")
        system.wait_for(lambda: "1290" in worker.log)
        time.sleep(5)
        proxy.target = primary.port

        system.wait_for(lambda: system.count("work", "done") > 1, lease)
        assert_finishes_untouched(system)


@pytest.mark.long
@kinds("sqlite", "postgres", "mariadb")
def test_a_full_disk_uses_no_attempt(small_disk, deploy, cleanup, kind):
    """On SQLite the whole database is on that disk, and elsewhere the table that the handlers write."""
    server = None if kind == "sqlite" else cleanup.enter_context(SERVERS[kind]())
    url = server.create_database() if server else f"sqlite:///{small_disk.folder}/test.db"
    code = (
        HELD_UP
        + '        ctx.session.execute(text("INSERT INTO bulk VALUES (:text)"), {"text": os.urandom(1 << 17).hex()})'
    )
    system, jobs = deploy(kind, code, database_url=url, lease_seconds=6)
    if kind == "postgres":
        (space := small_disk.folder / "space").mkdir()
        os.chown(space, server.folder.stat().st_uid, -1)
        system.sql(f"CREATE TABLESPACE small LOCATION '{space}'")
    place = {"sqlite": "", "postgres": "TABLESPACE small", "mariadb": f"DATA DIRECTORY = '{small_disk.folder}'"}
    system.sql(f"CREATE TABLE bulk (body {'longtext' if kind == 'mariadb' else 'text'}) {place[kind]}")
    start_with_running_items(system, jobs["work"], url)

    small_disk.fill()
    system.set_flag("broken")
    time.sleep(15)
    # MariaDB may answer a full disk by aborting.
    aborted = kind == "mariadb" and not server.running
    assert aborted or system.count("work", "done") < 21
    small_disk.free()
    if aborted:
        server.start()

    assert_finishes_untouched(system)


def test_a_full_sqlite_file_delays_an_item_but_not_for_ever(app, harness_on):
    full = {"freed", "never freed"}

    @app.job("work", retry=Retry(attempts=1))
    def work(ctx):
        write(ctx)
        if ctx.key in full:
            ctx.session.execute(text("PRAGMA max_page_count = 1"))
            ctx.session.execute(text("INSERT INTO effects VALUES (zeroblob(1000000))"))

    harness = harness_on("sqlite")
    enqueue(work, full)
    harness.advance(15)
    assert set(states(harness, "work").values()) == {("queued", 0)}

    full.remove("freed")
    harness.advance(days=1, outage=True)
    harness.drain()
    assert states(harness, "work") == {"freed": ("done", 1), "never freed": ("dead", 1)}
    assert written(harness) == ["freed"]


@kinds("postgres", "mariadb")
@pytest.mark.parametrize("mistake", ["own read-only transaction", "own time-out", "another database is away"])
def test_a_handlers_own_database_error_is_no_outage(app, harness_on, kind, mistake):
    @app.job("work", retry=Retry(attempts=1))
    def work(ctx):
        calls.append(ctx.attempt)
        if mistake == "another database is away":
            apps_engine(f"{kind}://u:p@127.0.0.1:{servers.free_port()}/other").connect()
        elif kind == "postgres":
            setting = "statement_timeout = 1" if mistake == "own time-out" else "transaction_read_only = on"
            ctx.session.execute(text(f"SET LOCAL {setting}"))
            ctx.session.execute(text("INSERT INTO effects SELECT 'a' FROM pg_sleep(0.1)"))
        else:
            setting = "max_statement_time = 0.001" if mistake == "own time-out" else "tx_read_only = 1"
            ctx.session.execute(text(f"SET {setting}"))
            ctx.session.execute(text("CREATE TABLE slow SELECT count(*) FROM seq_1_to_99999999 WHERE rand() < 2"))

    calls, harness = [], harness_on(kind)
    work.enqueue(key="a")
    harness.advance(5)

    assert states(harness, "work") == {"a": ("dead", 1)} and calls == [1]


def test_doctor_names_a_read_only_database(app, new_database, open_database):
    admin = open_database(url := new_database("postgres"), migrate=True)
    sql(admin, f"ALTER DATABASE {name_of(url)} SET default_transaction_read_only = on")
    app.database = open_database(url)

    problems = [finding.message for finding in check_database(app)[0] if finding.level == "problem"]

    assert problems == ["The database is read-only."]
