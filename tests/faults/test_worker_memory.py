"""What a worker holds or remembers when a restored backup takes over, and the same ids come to name other rows."""

from contextlib import ExitStack

import pytest

from tests.faults.ledger import PLAIN_WORK, enqueue, started_keys, starts
from tests.servers import Proxy

JOBS = """
@app.job("bill")
def bill(ctx):
    note("billed", period=ctx.period.key, key=ctx.idempotency_key)
    write(ctx)

@bill.items
def customers(scan):
    return [Item("4711")]

@app.job("held", retry=Retry(attempts=1))
def held(ctx):
    age, _, way = ctx.key.partition(" ")
    with noted(ctx):
        wait_for_flag(age)
    if way == "writes":
        write(ctx)
    if age == "old" and way == "fails":
        raise Reject("the old item failed")
"""


@pytest.fixture
def restorable(deploy, shared_server, new_database):
    """Gives a system behind a proxy, its jobs, and a function that takes a backup and returns how to switch to it."""
    postgres = shared_server("postgres")
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(postgres.port))

        def create(setup):
            system, jobs = deploy(setup, JOBS + PLAIN_WORK, database_url=proxy.rewrite(new_database("postgres")))

            def back_up():
                copy = stack.enter_context(postgres.copy())

                def switch():
                    proxy.target = copy.port
                    proxy.cut()
                    system.app.database.close()

                return switch

            return system, jobs, back_up

        yield create


def ids(system, job):
    return sorted(item.id for item in system.items(job))


@pytest.mark.parametrize("setup", ["postgres", pytest.param("postgres+rabbitmq", marks=pytest.mark.long)])
def test_a_run_that_gets_the_id_of_a_forgotten_one_has_its_own_period(restorable, setup):
    system, jobs, back_up = restorable(setup)
    system.start("scheduler", lease_seconds=6)
    system.start("worker")
    system.wait_for_workers(1)
    switch = back_up()
    jobs["bill"].run("september")
    system.wait_for_count("bill", "done", 1)
    run_ids = system.sql("SELECT id FROM cronfan_runs")

    switch()
    jobs["bill"].run("october")

    system.wait_for_count("bill", "done", 1)
    september, october = system.notes("billed")
    assert (system.sql("SELECT id FROM cronfan_runs"), october["pid"]) == (run_ids, september["pid"])
    assert system.sql("SELECT period FROM effects") == [("october",)]
    assert october["key"] != september["key"]


@pytest.mark.long
@pytest.mark.parametrize("setup", ["postgres", "postgres+rabbitmq"])
def test_the_outcome_of_a_forgotten_item_does_not_reach_the_item_that_has_its_id_now(restorable, setup):
    system, jobs, back_up = restorable(setup)
    ways = ["returns", "writes", "fails"]
    system.start("scheduler", lease_seconds=6)
    worker = system.start("worker")
    system.wait_for_workers(1)
    switch = back_up()
    enqueue(jobs["held"], [f"old {way}" for way in ways])
    system.wait_for(lambda: len(starts(system, "held")) == 3)
    old_ids = ids(system, "held")
    switch()
    enqueue(jobs["held"], [f"new {way}" for way in ways])
    system.wait_for(lambda: len(starts(system, "held")) == 6)
    assert ids(system, "held") == old_ids

    system.set_flag("old")
    system.wait_for(lambda: "its writes were rolled back" in worker.log)
    jobs["work"].enqueue()
    system.wait_for_count("work", "done", 1)

    assert system.count("held", "running") == 3
    system.set_flag("new")
    system.wait_for_count("held", "done", 3)
    assert system.sql("SELECT item FROM effects") == [("new writes",)]
    assert len(starts(system, "held")) == 6


@pytest.mark.long
def test_a_claim_that_the_backup_still_shows_is_handed_back(restorable):
    system, jobs, back_up = restorable("postgres")
    system.start("worker", lease_seconds=6)
    jobs["held"].enqueue(key="old writes")
    system.wait_for(lambda: starts(system, "held"))
    switch = back_up()
    system.set_flag("old")
    system.wait_for_count("held", "done", 1)

    switch()

    system.wait_for(lambda: len(starts(system, "held")) == 2)
    system.wait_for_count("held", "done", 1)
    assert system.sql("SELECT item FROM effects") == [("old writes",)]


@pytest.mark.long
def test_a_process_that_the_backup_does_not_know_is_replaced_and_its_messages_start_nothing_early(restorable, vhost_of):
    system, jobs, back_up = restorable("postgres+rabbitmq")
    vhost = vhost_of(system, "postgres+rabbitmq")
    switch = back_up()
    system.start("scheduler", lease_seconds=6)
    worker = system.start("worker", "--threads", "1")
    jobs["held"].enqueue(key="old")
    system.wait_for(lambda: starts(system, "held"))
    enqueue(jobs["work"], ["forgotten", "forgotten too"])
    vhost.wait_for_depth("cronfan.job.work", 2)

    switch()
    for key in range(3):
        jobs["work"].enqueue(key=key, delay=3600)
    jobs["work"].enqueue(key="due")

    system.wait_for_count("work", "done", 1)
    vhost.wait_for_depth("cronfan.job.work", 0)
    assert started_keys(system, "work") == ["due"]
    assert "This process was given up" in worker.log
