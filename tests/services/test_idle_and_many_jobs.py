"""Counts the statements of services that have nothing to do, and of a worker whose many jobs are due together."""

import time

import pytest

from cronfan import App, Item
from cronfan.store.db.lookout import AHEAD
from tests.faults.ledger import HANDLER_KIT, PLAIN_WORK, starts
from tests.servers import Postgres
from tests.support.setups import setups

JOBS = 60
MANY = f"""
for number in range({JOBS}):
    app.job(f"job-{{number}}", schedule="@yearly", catch_up="all")(lambda ctx: note("start", job=ctx.job))
"""
PULSE, SETTING = "%txid_current_snapshot%", "SET %"


@pytest.fixture(scope="module")
def quiet_postgres():
    """Of its own, since a commit in any database of a server makes idle services look for work."""
    with Postgres(
        {"shared_preload_libraries": "pg_stat_statements", "autovacuum": "off", **Postgres.NO_FLUSH}
    ) as server:
        yield server


@pytest.fixture
def counted(quiet_postgres, new_system):
    """Gives a System with default settings, and a function that counts the statements which match a pattern."""

    def create(setup):
        system = new_system(setup, database_url=quiet_postgres.create_database(), lease_seconds=None)
        system.sql("CREATE EXTENSION pg_stat_statements")
        query = """SELECT coalesce(sum(calls), 0) FROM pg_stat_statements JOIN pg_database ON oid = dbid
            WHERE datname = current_database() AND query LIKE :pattern AND query NOT LIKE '%pg_stat_statements%'"""
        return system, lambda pattern: int(system.sql(query, {"pattern": pattern})[0][0])

    return create


@setups("postgres", also=["postgres+rabbitmq"])
def test_idle_services_read_no_table_at_most_polls(counted, setup):
    system, count = counted(setup)
    work = system.deploy(HANDLER_KIT + PLAIN_WORK)["work"]
    work.enqueue_many([Item(number) for number in range(3)])
    work.enqueue(delay=3600)
    system.start("scheduler")
    system.start("worker", "--processes", "1")
    system.wait_for_count("work", "done", 3)
    system.wait_for(lambda: count("%INSERT INTO%cronfan_throughput%"))

    def sent():
        looks = count("%FROM%cronfan_outbox%") + count("%FROM%cronfan_repairs%")
        return time.monotonic(), count(PULSE), looks, count("%") - count(SETTING) - count(PULSE)

    before = sent()
    system.wait_for(lambda: count(PULSE) > before[1] + 60, every=0.5)
    seconds, pulses, looks, others = (now - then for now, then in zip(sent(), before, strict=True))
    print(f"Each second: {pulses / seconds:.1f} pulses, {looks / seconds:.1f} looks, {others / seconds:.1f} in all")
    # Three threads poll, 12 times a second in all. Each looks again only after a heartbeat or a renewal of the lease.
    assert looks / seconds <= 4
    assert others / seconds <= 12


@setups("postgres", also=["sqlite", "mysql", "postgres+rabbitmq", "sqlite+rabbitmq"])
def test_work_that_comes_without_a_notification_wakes_idle_services_at_their_next_poll(new_system, setup):
    # With this lease, nothing else makes them look for a minute.
    system = new_system(setup, migrated=True, lease_seconds=300)
    system.deploy(HANDLER_KIT + PLAIN_WORK)
    system.start("scheduler")
    system.start("worker", "--processes", "1")
    system.wait_for_workers(1)
    system.wait_for(system.leader)
    silent = App(database_url=system.settings["database_url"])
    silent.database.settings = silent.settings.model_copy(update={"notify": False})
    work = silent.job("work")(lambda ctx: None)

    def seconds_to_start(key, give):
        given_at = time.monotonic()
        give()
        return system.wait_for(lambda: starts(system, "work", key))[0]["time"] - given_at

    by_sql = "INSERT INTO cronfan_inbox (job, item_key) VALUES ('work', :key)"
    ways = {
        "enqueue": lambda key: work.enqueue(key=key),
        "inbox": lambda key: system.sql(by_sql, {"key": key}),
        "run": lambda key: work.run(key),
        "delay": lambda key: work.enqueue(key=key, delay=0.5),
    }
    for way, give in ways.items():
        assert seconds_to_start(way, lambda way=way, give=give: give(way)) < AHEAD.seconds - 1, way
    silent.database.close()


def test_many_jobs_that_are_due_together_share_their_statements(counted):
    system, count = counted("postgres")
    jobs = system.deploy(MANY)
    system.start("worker", "--processes", "1", "--threads", "20")
    system.wait_for_workers(1)
    for job in jobs.values():
        job.run(extra=True)
    system.sql("SELECT pg_stat_statements_reset()")
    system.start("scheduler")

    system.wait_for(
        lambda: system.sql("SELECT count(*) FROM cronfan_runs WHERE state = 'succeeded'") == [(JOBS,)], every=0.3
    )
    # The worker saves them once a second.
    system.wait_for(lambda: system.sql("SELECT sum(calls) FROM cronfan_call_durations") == [(JOBS,)], every=0.3)
    assert sorted(note["job"] for note in system.notes("start")) == sorted(jobs)
    for pattern in "%claimed AS%", "%completed AS%", "%UPDATE%cronfan_runs SET%", "%INTO%cronfan_call_durations%":
        print(pattern, count(pattern))
        assert 0 < count(pattern) <= JOBS / 3, pattern
