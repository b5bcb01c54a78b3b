"""A database that goes away, and processes that contend for one."""

import time

import pytest
from sqlalchemy import text

from cronfan.runtime.health import progress
from cronfan.settings import load_settings
from cronfan.store.db.database import Database
from tests import servers
from tests.faults.ledger import attempts_used, enqueue, once_each, started_keys, starts, written_keys
from tests.faults.setups import ON_A_SERVER
from tests.support.setups import setups

SERVERS = {"postgres": servers.Postgres, "mysql": servers.MySQL, "mariadb": servers.MariaDB}

# With one attempt, an outage that used any would leave a dead item.
CAUGHT_WRITING = """
@app.job("work", retry=Retry(attempts=1))
def work(ctx):
    with noted(ctx):
        write(ctx)
        if int(ctx.key) >= 100 and int(ctx.key) % 20 == 0:
            note("in transaction")
            wait_for_flag("broken")

@work.items
def numbers(scan):
    return map(Item, range(400))
"""


def assert_finishes_untouched(system):
    system.wait_for(lambda: system.runs("work")[0].state in ("succeeded", "failed"), 120, every=0.3)
    assert [item.last_error for item in system.items("work", "dead")] == []
    assert written_keys(system, "work") == once_each(range(400))
    assert {note["attempt"] for note in starts(system, "work")} == {1}
    assert [service.process.poll() for service in system.services] == [None, None]


@setups("postgres+rabbitmq", also=ON_A_SERVER)
@pytest.mark.parametrize("ending", ["kill", pytest.param("stop", marks=pytest.mark.long)])
def test_a_database_restart_under_load_uses_no_attempt_and_shows_in_health(deploy, setup, ending):
    with SERVERS[setup.partition("+")[0]]() as server:
        url = server.create_database()
        system, jobs = deploy(setup, CAUGHT_WRITING, database_url=url, lease_seconds=6)
        settings = load_settings(database_url=url, health_dir=system.folder, lease_seconds=6)

        def wait_for_health(healthy):
            expected = [(role, healthy) for role in ("scheduler", "supervisor", "worker")]
            system.wait_for(lambda: [(each.role, each.healthy) for each in progress(settings)] == expected)

        system.start("scheduler")
        system.start("worker")
        wait_for_health(True)
        jobs["work"].run("march")
        system.wait_for(lambda: system.notes("in transaction"))

        getattr(server, ending)()
        system.set_flag("broken")
        wait_for_health(False)
        server.start()

        wait_for_health(True)
        assert_finishes_untouched(system)
        assert "Gave up" not in system.services[0].log


@setups("mysql", also=ON_A_SERVER)
def test_cut_database_connections_use_no_attempt(deploy, setup, shared_server):
    kind = setup.partition("+")[0]
    system, jobs = deploy(setup, CAUGHT_WRITING)
    with servers.Proxy(shared_server(kind).port) as proxy:
        for command in ("scheduler", "worker"):
            system.start(command, database_url=proxy.rewrite(system.settings["database_url"]))
        jobs["work"].run("march")
        system.wait_for(lambda: system.notes("in transaction"))

        proxy.cut()
        system.set_flag("broken")
        for calls in (200, 300):
            system.wait_for(lambda calls=calls: len(starts(system, "work")) >= calls)
            proxy.cut()

        assert_finishes_untouched(system)


@setups("mysql", also=["mariadb"])
def test_mysql_connections_are_replaced_when_idle_and_kept_when_busy(new_database, setup):
    # With this lease the server drops a connection after 4 s of silence, and the pool after 2 s.
    database = Database(load_settings(database_url=new_database(setup), lease_seconds=6), owner=1)

    def connection_id(pause):
        time.sleep(pause)
        with database.write() as tx:
            return tx.execute(text("SELECT connection_id()")).scalar()

    busy = {connection_id(0.1) for _ in range(30)}
    assert len(busy) == 1
    assert connection_id(4.5) not in busy
    database.close()


def test_a_connection_opened_at_import_is_shared_by_no_two_processes(deploy):
    system, jobs = deploy(
        "postgres",
        """
        def note_backend(connection):
            note("backend", backend=connection.execute(text("SELECT pg_backend_pid()")).scalar())

        def query():
            with app.database.engine().connect() as connection:
                note_backend(connection)

        if IN_SERVICE:
            query()

        @app.job("work")
        def work(ctx):
            query()
            note_backend(ctx.session)
            with noted(ctx):
                wait_for_flag("go")
        """,
    )
    system.start("worker", "--processes", "2", "--threads", "1")
    enqueue(jobs["work"], range(2))
    system.wait_for(lambda: len(starts(system, "work")) == 2)

    pairs = {(note["pid"], note["backend"]) for note in system.notes("backend")}
    assert len({pid for pid, _ in pairs}) == 3
    assert len({backend for _, backend in pairs}) == len(pairs)


@pytest.mark.timeout(500)
def test_eight_processes_on_sqlite_claim_nothing_twice_and_meet_no_lock_error(deploy):
    system, jobs = deploy(
        "sqlite",
        """
        @app.job("work")
        def work(ctx):
            with noted(ctx):
                wait_for_flag("go")
                write(ctx)
        """,
    )
    enqueue(jobs["work"], range(400))
    worker = system.start("worker", "--processes", "8", "--threads", "2")
    system.wait_for(lambda: len({note["pid"] for note in starts(system, "work")}) == 8, 150)

    system.set_flag("go")

    system.wait_for_count("work", "done", 400, 300)
    assert started_keys(system, "work") == written_keys(system, "work") == once_each(range(400))
    assert worker.stop() == 0
    assert "locked" not in worker.log


def test_a_handler_that_holds_the_sqlite_lock_past_the_lease_expires_nothing(deploy):
    lease = 4
    system, jobs = deploy(
        "sqlite",
        """
        @app.job("work", concurrency=5, retry=Retry(attempts=1))
        def work(ctx):
            with noted(ctx):
                wait_for_flag(f"write-{ctx.key}")
                write(ctx)
                note("locked")
                wait_for_flag("release")
        """,
        lease_seconds=lease,
    )
    system.start("scheduler")
    system.start("worker", "--processes", "2", "--threads", "1")
    enqueue(jobs["work"], ["holder", "waiter"])
    system.wait_for(lambda: len(starts(system, "work")) == 2 and system.leader())
    before = system.status()

    system.set_flag("write-holder")
    system.wait_for(lambda: system.notes("locked"))
    system.set_flag("write-waiter")
    time.sleep(2 * lease)
    system.set_flag("release")

    system.wait_for_count("work", "done", 2)
    system.wait_for_workers(2)
    system.wait_for(system.leader)
    after = system.status()
    assert started_keys(system, "work") == written_keys(system, "work") == ["holder", "waiter"]
    assert attempts_used(system, "work") == {1}
    assert [worker.id for worker in after.workers] == [worker.id for worker in before.workers]
    assert after.leader.term == before.leader.term
