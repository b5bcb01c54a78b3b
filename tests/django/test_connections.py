"""In the services, Django's connections are looked after like cronfan's own."""

import signal

import pytest

from tests.django.project import INVOICES, Project
from tests.servers import PgBouncer, Proxy
from tests.support.setups import setups

pytestmark = pytest.mark.ci

PRELUDE = """
import asyncio, json, os, time
from pathlib import Path
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from cronfan import Item, Retry

HERE, ONCE = Path(__file__).parents[1], Retry(attempts=1)

def note(event, **fields):
    with open(HERE / "notes", "a") as file:
        file.write(json.dumps({"event": event, **fields}) + "\\n")

def wait_for_flag(name):
    while not (HERE / name).exists():
        time.sleep(0.02)
"""
WRITE = """
@app.job("write", atomic=True, retry=ONCE)
def write(ctx, statement=None):
    Invoice.objects.create(customer_id=1)
    if statement:
        connection.cursor().execute(statement)
"""


def deploy(system, jobs, **database):
    project = Project(system)
    project.configure(f'DATABASES["default"] |= { {"CONN_MAX_AGE": None, **database}!r}')
    project.add("billing/jobs.py", PRELUDE)
    project.add("billing/jobs.py", jobs)
    project.manage("migrate")
    system.sql("INSERT INTO billing_customer (id, active, welcomed) VALUES (1, true, false)")
    return project


def call(project, code):
    project.shell(f"from billing.jobs import *; {code}")


def assert_a_frozen_worker_loses_its_lock(system, atomic, **database):
    jobs = f"""
        @app.job("hold", atomic={atomic})
        @transaction.atomic
        def hold(ctx):
            Invoice.objects.create(customer=Customer.objects.select_for_update().get())
            if not (HERE / "notes").exists():
                note("holding")
                wait_for_flag("never")
    """
    project = deploy(system, jobs, **database)
    call(project, "hold.enqueue()")
    frozen = project.start("worker")
    project.start("scheduler")
    system.wait_for(lambda: system.notes("holding"), 120)
    frozen.signal_group(signal.SIGSTOP)
    project.start("worker")
    system.wait_for_count("hold", "done", 1, 120)
    assert system.sql(INVOICES) == [(1, 1)]


@setups("postgres", also=["mysql", "mariadb"])
@pytest.mark.parametrize("atomic", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_frozen_worker_loses_its_lock(new_system, setup, atomic):
    assert_a_frozen_worker_loses_its_lock(new_system(setup), atomic)


@pytest.mark.long
def test_a_frozen_worker_loses_its_lock_behind_a_pooler(new_system, shared_server):
    system = new_system("postgres")
    with PgBouncer(shared_server("postgres")) as pooler:
        assert_a_frozen_worker_loses_its_lock(system, True, PORT=pooler.port)


@pytest.mark.long
def test_a_frozen_worker_loses_its_lock_under_an_assumed_role(new_system):
    system = new_system("postgres")
    role = system.sql("SELECT current_database()")[0][0]
    system.sql(f"CREATE ROLE {role}; CREATE ROLE {role}_login LOGIN PASSWORD 'pw' IN ROLE {role}")
    system.sql(f"GRANT ALL ON SCHEMA public TO {role}")
    assert_a_frozen_worker_loses_its_lock(
        system, True, USER=f"{role}_login", PASSWORD="pw", OPTIONS={"assume_role": role}
    )


@setups("postgres", also=["mysql", "mariadb"])
def test_a_connection_that_has_turned_read_only_costs_no_attempt(new_system, setup):
    jobs = """
        @app.job("demote", atomic=False)
        def demote(ctx):
            session = "CHARACTERISTICS AS" if connection.vendor == "postgresql" else ""
            connection.cursor().execute(f"SET SESSION {session} TRANSACTION READ ONLY")

        @app.job("write", atomic=False, retry=ONCE, each=demote)
        def write(ctx):
            Invoice.objects.create(customer_id=1)
    """
    project = deploy(system := new_system(setup), jobs)
    call(project, "demote.enqueue()")
    project.start("worker", "--threads", "1")
    system.wait_for_count("write", "done", 1, 120)
    assert system.sql("SELECT attempts, interruptions FROM cronfan_items WHERE job = 'write'") == [(1, 1)]
    assert system.sql(INVOICES) == [(1, 1)]


@pytest.mark.long
def test_while_the_server_refuses_djangos_connections_an_item_waits(new_system):
    jobs = """
        @app.around_item
        def crowded(ctx):
            note("called")
            # A user of its own, whose limit leaves cronfan's connections alone.
            login = {"USER": (HERE / "user").read_text(), "PASSWORD": "pw"}
            connection.settings_dict = connection.settings_dict | login
            yield
    """
    project = deploy(system := new_system("postgres"), WRITE)
    project.add("billing/jobs.py", jobs)
    (system.folder / "user").write_text(user := system.sql("SELECT current_database()")[0][0])
    system.sql(f"CREATE ROLE {user} LOGIN PASSWORD 'pw' CONNECTION LIMIT 0 IN ROLE {system.app.database.url.username}")
    call(project, "write.enqueue()")
    project.start("worker")
    system.wait_for(lambda: len(system.notes("called")) >= 3, 120)
    system.sql(f"ALTER ROLE {user} CONNECTION LIMIT -1")
    system.wait_for_count("write", "done", 1)
    assert system.sql("SELECT attempts, interruptions FROM cronfan_items") == [(1, 0)]


@setups(also=["postgres", "mysql"])
@pytest.mark.parametrize("silent_at", ["billing_invoice", "cronfan_items"])
def test_a_silent_connection_is_given_up_but_a_slow_statement_is_not(new_system, setup, silent_at):
    system = new_system(setup)
    with Proxy(system.app.database.url.port) as proxy:
        project = deploy(system, WRITE, OPTIONS={"ssl_disabled": True} if setup == "mysql" else {})
        wrapper = f"""
            @app.around_item
            def through_the_proxy(ctx):
                connection.settings_dict = connection.settings_dict | {{"PORT": {proxy.port}}}
                yield
        """
        project.add("billing/jobs.py", wrapper)
        proxy.silence_sender_of(silent_at.encode())
        call(project, f"write.enqueue('SELECT {'pg_' * (setup == 'postgres')}sleep(12)')")
        project.start("worker")
        system.wait_for_count("write", "done", 1, 120)
    assert system.sql("SELECT attempts, interruptions FROM cronfan_items") == [(1, 1)]
    assert system.sql(INVOICES) == [(1, 1)]


@setups("postgres", also=["mysql"])
def test_connections_that_were_ended_while_idle_fail_no_source_and_no_item(new_system, setup):
    jobs = """
        @app.job("plain", atomic=False, retry=ONCE)
        def plain(ctx):
            Customer.objects.count()

        plain.items(lambda scan: Customer.objects.all())

        @app.job("awaited", retry=ONCE)
        async def awaited(ctx):
            await Customer.objects.acount()

        @awaited.items
        async def listed(scan):
            async for customer in Customer.objects.all():
                yield Item(customer.id)
    """
    system = new_system(setup, source_processes=1)
    with Proxy(system.app.database.url.port) as proxy:
        project = deploy(system, jobs, PORT=proxy.port)
        project.start("scheduler")
        project.start("worker", "--threads", "1")
        for number in (1, 2):
            call(project, f"plain.run('{number}'); awaited.run('{number}')")
            succeeded = [("succeeded",)] * 2 * number
            system.wait_for(lambda wanted=succeeded: system.sql("SELECT state FROM cronfan_runs") == wanted, 120)
            proxy.cut()
    assert system.sql("SELECT max(attempts) FROM cronfan_items") == [(1,)]


@pytest.mark.parametrize("flags", [["--tasks", "20"], pytest.param([], marks=pytest.mark.long)], ids=str)
def test_each_async_call_has_a_thread_and_a_connection_to_itself(new_system, flags):
    jobs = """
        @app.job("walk", retry=ONCE)
        async def walk(ctx):
            async for customer in Customer.objects.aiterator(chunk_size=1):
                note("mailed", to=customer.id)
                await sync_to_async(note_connection)()
                await sync_to_async(wait_for_flag)("go")

        @app.job("glance", retry=ONCE)
        async def glance(ctx):
            await Customer.objects.acount()
            await sync_to_async(note_connection)()

        def note_connection():
            from django.db import connection
            note("connection", backend=connection.connection.info.backend_pid)
    """
    project = deploy(system := new_system("postgres"), jobs)
    system.sql("INSERT INTO billing_customer (id, active, welcomed) VALUES (2, true, false)")
    call(project, "walk.enqueue()")
    project.start("worker", *flags)
    system.wait_for(lambda: system.notes("mailed"), 120)
    call(project, "glance.enqueue_many([None] * 10)")
    system.wait_for_count("glance", "done", 10)
    system.set_flag("go")
    system.wait_for_count("walk", "done", 1)
    assert sorted(note["to"] for note in system.notes("mailed")) == [1, 2]
    used = {(note["backend"],) for note in system.notes("connection")}
    assert len(used) == 11
    system.wait_for(lambda: used.isdisjoint(system.sql("SELECT pid FROM pg_stat_activity")))


@pytest.mark.long
def test_in_the_projects_own_process_a_jobs_methods_drop_a_connection_that_they_find_broken(new_system):
    project = deploy(new_system("postgres"), WRITE)
    project.shell("""
        from billing.jobs import *
        from django.db import close_old_connections, connections
        from sqlalchemy.exc import DBAPIError

        END = "SELECT pg_terminate_backend(%s, 10000)"
        other = connections.create_connection("default").cursor()
        write.get("a")
        other.execute(END, [connection.connection.info.backend_pid])
        try:
            write.get("a")
        except DBAPIError:
            assert write.enqueue(key="a").created
        connection.health_check_enabled = True
        other.execute(END, [connection.connection.info.backend_pid])
        close_old_connections()
        assert write.get("a")
    """)


@pytest.mark.long
def test_in_a_worker_too_an_enqueue_is_refused_inside_another_databases_transaction(new_system):
    jobs = """
        @app.job("elsewhere", atomic=False, retry=ONCE)
        @transaction.atomic(using="other")
        def elsewhere(ctx):
            if ctx.key == "schedule":
                welcome.set_schedule("a", "@daily", payload=1)
            else:
                welcome.enqueue(1, key=ctx.key, detached=ctx.key == "detached")
    """
    project = deploy(system := new_system("sqlite"), jobs)
    project.configure("DATABASES['other'] = DATABASES['default'] | {'NAME': ':memory:'}")
    call(project, "elsewhere.enqueue_many([Item('schedule'), Item('enqueue'), Item('detached')])")
    project.start("worker")
    system.wait_for_count("elsewhere", "done", 1, 120)
    system.wait_for_count("elsewhere", "dead", 2)
    assert system.sql("SELECT count(*) FROM cronfan_items WHERE last_error LIKE '%on_commit%'") == [(2,)]
    assert system.sql("SELECT count(*) FROM cronfan_items WHERE job = 'welcome'") == [(1,)]
