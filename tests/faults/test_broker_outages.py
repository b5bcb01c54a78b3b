"""A broker that is away, blocked, impatient or one node short."""

import time

import psutil
import pytest

from tests import servers
from tests.faults.ledger import (
    PLAIN_WORK,
    TICK,
    assert_every_second_once,
    attempts_used,
    enqueue,
    once_each,
    started_keys,
    starts,
    wait_for_tick_after,
    written_keys,
)
from tests.faults.setups import WITH_BROKER
from tests.support.setups import setups


@setups("postgres+rabbitmq", also=WITH_BROKER)
def test_an_enqueue_follows_its_transaction_also_while_the_broker_is_away(deploy, shared_server, setup):
    system, jobs = deploy(setup, PLAIN_WORK)
    with servers.Proxy(shared_server("rabbitmq").port) as proxy:
        for command in ("scheduler", "worker"):
            system.start(command, broker_url=proxy.rewrite(system.settings["broker_url"]))
        jobs["work"].enqueue(key="before")
        system.wait_for_count("work", "done", 1)

        proxy.stop()
        with system.app.database.engine().connect() as connection:
            for key, ending in (("rolled back", "ROLLBACK"), ("committed", "COMMIT")):
                connection.exec_driver_sql("BEGIN")
                jobs["work"].enqueue(key=key, session=connection)
                connection.exec_driver_sql(ending)
        system.wait_for(lambda: "Cannot relay items" in system.services[0].log)
        assert started_keys(system, "work") == ["before"]
        proxy.start()

        system.wait_for_count("work", "done", 2)
        assert started_keys(system, "work") == sorted(item.key for item in system.items("work"))
        assert started_keys(system, "work") == ["before", "committed"]


@pytest.mark.long
def test_a_killed_broker_delays_items_and_loses_none(deploy):
    with servers.RabbitMQ() as broker:
        system, jobs = deploy("postgres", PLAIN_WORK, broker_url=broker.url)
        system.start("scheduler")
        system.start("worker")
        enqueue(jobs["work"], range(3000))
        system.wait_for(lambda: starts(system, "work"))

        broker.kill()
        enqueue(jobs["work"], range(3000, 3100))
        broker.start()

        system.wait_for_count("work", "done", 3100, 120)
        assert started_keys(system, "work") == once_each(range(3100))


@pytest.mark.parametrize("seconds", [3, pytest.param(60, marks=pytest.mark.long)])
def test_under_a_memory_alarm_runs_are_created_and_sigterm_works(own_broker, deploy, seconds):
    system, jobs = deploy("postgres", TICK + PLAIN_WORK, broker_url=own_broker.create_vhost())
    first = [system.start("scheduler"), system.start("worker")]
    wait_for_tick_after(system, 0)

    own_broker.memory_alarm(True)
    try:
        enqueue(jobs["work"], range(300))
        before = len(system.runs("tick"))
        system.wait_for(lambda: len(system.runs("tick")) >= before + seconds, seconds + 60, every=0.5)
        assert system.count("work", "done") < 300
        assert [service.stop(20) for service in first] == [0, 0]
        system.start("scheduler")
        system.start("worker")
        system.wait_for(lambda: system.leader() is system.services[2])
    finally:
        own_broker.memory_alarm(False)

    system.wait_for_count("work", "done", 300)
    wait_for_tick_after(system, time.time(), 120)
    assert started_keys(system, "work") == once_each(range(300))
    assert_every_second_once(written_keys(system, "tick"))


@pytest.mark.long
def test_a_handler_that_outlasts_the_lease_and_the_consumer_timeout_runs_once(deploy, spare_broker):
    lease = 4
    system, jobs = deploy(
        "postgres",
        """
        @app.job("work")
        def work(ctx):
            with noted(ctx):
                if ctx.key == "long":
                    wait_for_flag("go")
                write(ctx)
        """,
        broker_url=spare_broker.create_vhost(),
        lease_seconds=lease,
    )
    logged = len(spare_broker.log_file.read_text())
    system.start("scheduler")
    system.start("worker")
    jobs["work"].enqueue(key="long")
    (start,) = system.wait_for(lambda: starts(system, "work"))

    system.wait_for(lambda: "timed out" in spare_broker.log_file.read_text()[logged:], every=0.3)
    system.wait_for(lambda: time.monotonic() > start["time"] + 2.5 * lease)
    jobs["work"].enqueue(key="meanwhile")
    system.wait_for_count("work", "done", 1)
    system.set_flag("go")

    system.wait_for_count("work", "done", 2)
    assert started_keys(system, "work") == written_keys(system, "work") == ["long", "meanwhile"]
    assert attempts_used(system, "work") == {1}


def test_amqps_trusts_a_private_authority_only_when_told_to(deploy, spare_broker):
    system, jobs = deploy("sqlite", PLAIN_WORK, broker_url=spare_broker.tls_url, namespace="tls")
    enqueue(jobs["work"], range(20))
    system.start("scheduler", broker_ca_file=spare_broker.ca_file)

    doubter = system.start("worker")
    system.wait_for(lambda: "certificate verify failed" in doubter.log)
    assert doubter.stop() == 0
    assert starts(system, "work") == []
    system.start("worker", broker_url=f"{spare_broker.tls_url}?cacertfile={spare_broker.ca_file}")

    system.wait_for_count("work", "done", 20)
    assert started_keys(system, "work") == once_each(range(20))
    assert not any(spare_broker.password in service.log for service in system.services)


@pytest.mark.long
@pytest.mark.timeout(400)
def test_a_run_finishes_without_the_cluster_node_that_the_relay_used(deploy):
    code = """
        @app.job("work")
        def work(ctx):
            with noted(ctx):
                if int(ctx.key) >= 300:
                    wait_for_flag("killed")

        @work.items
        def numbers(scan):
            return map(Item, range(2000))
        """
    with servers.RabbitCluster() as cluster:
        # The small window keeps most of the run in the outbox until the node is dead.
        system, jobs = deploy("postgres", code, broker_url=",".join(cluster.urls), broker_window=200)
        scheduler = system.start("scheduler")
        system.start("worker")
        jobs["work"].run("march")
        system.wait_for(lambda: any(int(note["key"]) >= 300 for note in starts(system, "work")), 120)
        peers = {connection.raddr.port for connection in psutil.Process(scheduler.pid).net_connections()}
        (used,) = [node for node in cluster.nodes if node.port in peers]

        used.kill()
        system.set_flag("killed")

        system.wait_for(lambda: system.runs("work")[0].state == "succeeded", 150, every=0.5)
        assert started_keys(system, "work") == once_each(range(2000))


@setups("postgres+rabbitmq", also=WITH_BROKER)
def test_unsetting_and_setting_the_broker_url_with_work_in_flight_loses_nothing(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work")
        def work(ctx):
            with noted(ctx):
                if int(ctx.key) >= int(os.environ["UP_TO"]):
                    note("stuck", up_to=int(os.environ["UP_TO"]))
                    wait_for_flag("never")
                write(ctx)
        """,
    )
    enqueue(jobs["work"], range(150))

    for up_to, broker_url in ((50, system.settings["broker_url"]), (100, None)):
        pair = [
            system.start("scheduler", broker_url=broker_url),
            system.start("worker", "--grace", "0", env={"UP_TO": str(up_to)}, broker_url=broker_url),
        ]
        system.wait_for(lambda up_to=up_to: any(note["up_to"] == up_to for note in system.notes("stuck")))
        assert [service.stop() for service in pair] == [0, 0]
    system.start("scheduler")
    system.start("worker", env={"UP_TO": "150"})

    system.wait_for_count("work", "done", 150, 120)
    assert written_keys(system, "work") == once_each(range(150))
    assert attempts_used(system, "work") == {1}
