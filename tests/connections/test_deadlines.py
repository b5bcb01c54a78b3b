"""No call of the database waits for ever."""

import socket
import time
from contextlib import ExitStack, suppress

import pytest
from pymysql.constants.COMMAND import COM_QUERY
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from cronfan.store.db.faults import Fault, fault_of, is_lock_timeout
from cronfan.store.db.sessions import HandlerSession, scan_session
from tests import servers
from tests.connections.kit import apps_engine, kinds, name_of, sql
from tests.faults.ledger import TICK, attempts_used, enqueue, once_each, started_keys, wait_for_tick_after, written_keys
from tests.support.setups import setups
from tests.support.waiting import wait_for

SLEEP = {"postgres": "SELECT pg_sleep({})", "mysql": "SELECT sleep({})", "mariadb": "SELECT sleep({})"}
# So that the proxy can read the statements.
PLAIN = {"postgres": "", "mysql": "?ssl-mode=DISABLED", "mariadb": ""}
LOCK_LEADER = "SELECT term FROM cronfan_lease FOR UPDATE"
# For a machine that is busy with other tests.
SLACK = 3


@pytest.fixture
def through_proxy(kind, new_database, proxy_to, open_database):
    """A proxy, and a service's Database behind it that waits a second for an answer."""
    proxy, url = proxy_to(kind), new_database(kind)
    open_database(url, migrate=True)
    return proxy, open_database(proxy.rewrite(url) + PLAIN[kind], owner=1, database_timeout_seconds=1)


def can_lock_leader(database):
    with suppress(DBAPIError), database.write() as tx:
        return tx.rows(LOCK_LEADER)


@kinds("postgres", long=["mysql", "mariadb"])
@pytest.mark.parametrize("silent_from", [b"BEGIN", b"4711", b"COMMIT"])
def test_a_silent_connection_is_given_up_and_the_next_call_works(through_proxy, silent_from, caplog):
    proxy, database = through_proxy

    def call():
        with database.write() as tx:
            return tx.rows("SELECT 4711")[0][0]

    call()
    proxy.silence_sender_of(silent_from)
    began = time.monotonic()
    with pytest.raises(DBAPIError) as raised:
        call()

    assert time.monotonic() - began < 1 + SLACK
    assert fault_of(raised.value) is Fault.DISCONNECTED and "has not answered for 1 s" in caplog.text
    assert call() == 4711


@kinds("postgres", "mariadb", long=["mysql"])
@pytest.mark.parametrize("user", ["cronfan", "handler"])
@pytest.mark.parametrize("rows", [1, 5000], ids=["between statements", "inside a statement of many rows"])
def test_a_connection_that_was_given_up_keeps_no_lock(through_proxy, user, rows):
    proxy, database = through_proxy
    names = [{"name": f"name {left}."} for left in range(rows, 0, -1)]
    bystander = HandlerSession(database, Session)
    bystander.get().execute(text("SELECT 1"))

    with pytest.raises(DBAPIError), ExitStack() as stack:
        if user == "handler":
            stack.callback((handler := HandlerSession(database, Session)).discard)
        locker = handler.get() if user == "handler" else stack.enter_context(database.write())
        locker.execute(text(LOCK_LEADER))
        proxy.silence_sender_of(b"name 1.")
        locker.execute(text("UPDATE cronfan_lease SET name = :name"), names)

    # Sooner than the server's limit on an idle transaction, which is 10 s here.
    wait_for(lambda: can_lock_leader(database), 5)
    assert bystander.get().scalar(text("SELECT 4711")) == 4711
    bystander.discard()


@kinds("postgres", long=["mysql", "mariadb"])
def test_a_connection_that_was_given_up_during_an_outage_loses_its_locks_afterwards(through_proxy, kind, proxy_to):
    proxy, database = through_proxy
    handler, server_port = HandlerSession(database, Session), proxy.target
    handler.get().execute(text(LOCK_LEADER))
    (dead_end := proxy_to(kind)).stop()
    proxy.target = dead_end.port
    proxy.silence()
    with pytest.raises(DBAPIError):
        handler.get().execute(text("SELECT 1"))
    handler.discard()
    assert not can_lock_leader(database)

    proxy.target = server_port

    wait_for(lambda: can_lock_leader(database), 5)


@kinds("postgres", "mariadb", long=["mysql"])
def test_a_report_outlasts_the_pause_that_ends_a_write(kind, new_database, open_database):
    database = open_database(new_database(kind), migrate=True, lease_seconds=3)

    with database.survey() as report:
        report.rows("SELECT term FROM cronfan_lease")
        with pytest.raises(DBAPIError), database.write() as frozen:
            frozen.rows(LOCK_LEADER)
            # This gets the lock when the server has ended the frozen transaction.
            with database.write() as successor:
                successor.rows(LOCK_LEADER)
            frozen.rows("SELECT 1")

        assert report.rows("SELECT 4711")[0][0] == 4711


@kinds("postgres", "mariadb", long=["mysql"])
def test_a_pool_full_of_silent_connections_costs_one_wait(through_proxy, caplog):
    proxy, database = through_proxy
    for connection in [database.engine().connect() for _ in range(4)]:
        connection.close()
    proxy.silence()
    time.sleep(0.6)  # Only a connection that has lain idle is pinged.

    for connection in [database.engine().connect() for _ in range(4)]:
        assert connection.scalar(text("SELECT 1")) == 1
        connection.close()
    assert caplog.text.count("has not answered") == 1


@pytest.mark.parametrize(("kind", "statement"), [("postgres", b"hstore"), ("mariadb", b"SELECT VERSION()")])
def test_a_connection_that_falls_silent_while_it_is_set_up_is_given_up(through_proxy, statement):
    proxy, database = through_proxy
    proxy.silence_sender_of(statement)

    with pytest.raises(DBAPIError):
        sql(database, "SELECT 1")
    assert sql(database, "SELECT 1") == [(1,)]


@kinds("postgres", long=["mysql", "mariadb"])
@pytest.mark.parametrize("user", ["handler", pytest.param("source", marks=pytest.mark.long)])
def test_an_apps_slow_statement_has_no_deadline_but_its_silent_connection_has(through_proxy, kind, user):
    proxy, database = through_proxy
    handler = HandlerSession(database, Session)
    session = handler.get() if user == "handler" else scan_session(database, Session)

    session.execute(text(SLEEP[kind].format(3)))

    began = time.monotonic()
    proxy.silence()
    with pytest.raises(DBAPIError) as raised:
        session.execute(text("SELECT 1"))
    assert time.monotonic() - began < 3 + SLACK
    assert database.is_outage(raised.value, since=began)
    session.close()
    handler.discard()


@pytest.mark.long
@pytest.mark.parametrize("server_type", [servers.MySQL, servers.MariaDB])
def test_a_silent_connection_is_given_up_though_a_restart_gave_its_id_to_a_busy_one(server_type, open_database):
    def connection_id(connection):
        return connection.execute(text("SELECT connection_id()")).scalar()

    with server_type() as server, servers.Proxy(server.port) as proxy, ExitStack() as stack:
        url = server.create_database()
        others = open_database(url, migrate=True).engine()
        for _ in range(20):
            connection_id(stack.enter_context(others.connect()))
        database = open_database(proxy.rewrite(url), owner=1, database_timeout_seconds=1)
        session = HandlerSession(database, Session).get()
        old_id = connection_id(session)
        stack.close()
        proxy.silence()
        server.restart()
        others.dispose()
        while (new_id := connection_id(heir := stack.enter_context(others.connect()))) < old_id:
            pass
        assert new_id == old_id
        # Sent without waiting for its answer.
        heir.connection.dbapi_connection._execute_command(COM_QUERY, "SELECT sleep(20)")

        began = time.monotonic()
        with pytest.raises(DBAPIError):
            session.execute(text("SELECT 1"))

        assert time.monotonic() - began < 3 + SLACK
        heir.invalidate()


@kinds("postgres", "mysql")
def test_a_server_that_accepts_and_never_greets_times_out(open_database, kind):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        database = open_database(f"{kind}://u:p@127.0.0.1:{mute.getsockname()[1]}/shop", database_timeout_seconds=1)
        began = time.monotonic()
        with pytest.raises(DBAPIError) as raised:
            sql(database, "SELECT 1")

    assert time.monotonic() - began < 2 + SLACK and fault_of(raised.value) is Fault.DISCONNECTED


@kinds("postgres", "mariadb", long=["mysql"])
@pytest.mark.parametrize("held", ["row", "table"])
def test_the_server_ends_a_wait_for_a_lock(new_database, open_database, kind, held):
    database = open_database(url := new_database(kind), migrate=True, owner=1, database_timeout_seconds=3)
    lock_table = "LOCK TABLE cronfan_lease" if kind == "postgres" else "LOCK TABLES cronfan_lease WRITE"

    with apps_engine(url).begin() as holder:
        holder.execute(text(LOCK_LEADER if held == "row" else lock_table))
        with pytest.raises(DBAPIError) as raised, database.write() if held == "row" else database.read() as tx:
            tx.rows(LOCK_LEADER)

    assert is_lock_timeout(raised.value)


@kinds("postgres", long=["mysql", "mariadb"])
def test_a_command_that_is_suspended_in_a_transaction_loses_its_locks(new_database, open_database, kind):
    url = new_database(kind)
    suspended, other = (open_database(url, migrate=True, lease_seconds=3) for _ in range(2))

    with pytest.raises(DBAPIError), suspended.write() as tx:
        tx.rows(LOCK_LEADER)
        with other.write() as other_tx:
            other_tx.rows("UPDATE cronfan_lease SET term = 7")

    assert sql(other, "SELECT term FROM cronfan_lease") == [(7,)]


@kinds("postgres", "mariadb", long=["mysql"])
def test_a_connection_that_died_in_the_pool_reaches_no_handler(new_database, open_database, kind):
    admin = open_database(url := new_database(kind), migrate=True)
    database = open_database(url, owner=1)
    whoami, kill = {"postgres": ("pg_backend_pid()", "SELECT pg_terminate_backend({})")}.get(
        kind, ("connection_id()", "KILL {}")
    )

    def call():
        handler = HandlerSession(database, Session)
        backend = handler.get().scalar(text(f"SELECT {whoami}"))
        handler.discard()
        return backend

    first = call()
    assert call() == first
    sql(admin, kill.format(first))
    time.sleep(0.6)  # Only a connection that has lain idle is pinged.
    assert call() != first


@pytest.mark.long
def test_a_handler_runs_once_after_the_server_has_closed_idle_sessions(deploy, new_database, open_database):
    admin = open_database(url := new_database("postgres"))
    sql(admin, f"ALTER DATABASE {name_of(url)} SET idle_session_timeout = '2s'")
    code = "@app.job('work')\ndef work(ctx):\n    with noted(ctx):\n        write(ctx)"
    system, jobs = deploy("postgres", code, database_url=url)
    system.start("worker", "--processes", "1")

    for batch in range(3):
        enqueue(jobs["work"], range(batch * 10, batch * 10 + 10))
        system.wait_for_count("work", "done", batch * 10 + 10)
        time.sleep(3)

    assert started_keys(system, "work") == written_keys(system, "work") == once_each(range(30))


STREAM = """
@app.job("work", retry=Retry(attempts=1))
def work(ctx):
    with noted(ctx):
        write(ctx)
        if ctx.key == "20":
            note("in transaction")
            wait_for_flag("broken")
"""


@setups("postgres", also=["mysql", "mariadb+rabbitmq"])
def test_work_resumes_within_three_leases_after_all_open_connections_fall_silent(deploy, proxy_to, setup):
    lease, proxy = 5, proxy_to(setup.partition("+")[0])
    system, jobs = deploy(setup, STREAM, lease_seconds=lease)
    url = proxy.rewrite(system.settings["database_url"])
    system.start("scheduler", database_url=url)
    worker = system.start("worker", "--processes", "1", database_url=url)
    enqueue(jobs["work"], range(40))
    system.wait_for(lambda: system.notes("in transaction") and system.leader())

    proxy.silence()
    system.set_flag("broken")
    enqueue(jobs["work"], ["later"])

    system.wait_for(lambda: "later" in written_keys(system, "work"), 3 * lease)
    system.wait_for_count("work", "done", 41)
    assert written_keys(system, "work") == once_each([*range(40), "later"])
    assert attempts_used(system, "work") == {1}
    assert "has not answered" in worker.log


@pytest.mark.long
@pytest.mark.parametrize(
    ("service", "statement"), [("scheduler", b"DELETE FROM public.cronfan_outbox"), ("worker", b"state = 'running'")]
)
def test_work_resumes_when_only_the_relays_or_the_claims_connection_falls_silent(deploy, proxy_to, service, statement):
    lease, proxy = 5, proxy_to("postgres")
    system, jobs = deploy("postgres+rabbitmq", STREAM, lease_seconds=lease)
    for each in ("scheduler", "worker"):
        url = system.settings["database_url"]
        system.start(each, database_url=proxy.rewrite(url) if each == service else url)
    enqueue(jobs["work"], ["before"])
    system.wait_for_count("work", "done", 1)

    silenced = proxy.silence_sender_of(statement)
    enqueue(jobs["work"], ["during"])
    assert silenced.wait(30)
    enqueue(jobs["work"], ["after"])

    system.wait_for_count("work", "done", 3, 3 * lease)
    assert written_keys(system, "work") == ["after", "before", "during"]


@pytest.mark.long
@kinds("postgres", "mysql", "mariadb")
def test_a_lock_on_one_jobs_row_holds_up_no_other_job(deploy, kind):
    system, _ = deploy(kind, TICK + TICK.replace("tick", "held"), lease_seconds=6)
    system.start("scheduler")
    system.start("worker", "--processes", "1")
    wait_for_tick_after(system, time.time())
    term = system.status().leader.term

    with apps_engine(system.settings["database_url"]).begin() as holder:
        holder.execute(text("SELECT name FROM cronfan_jobs WHERE name = 'held' FOR UPDATE"))
        wait_for_tick_after(system, time.time() + 8, 20)
        held_up = len(written_keys(system, "held"))

    system.wait_for(lambda: len(written_keys(system, "held")) > held_up)
    assert system.status().leader.term == term
