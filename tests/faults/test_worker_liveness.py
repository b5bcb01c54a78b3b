"""Loops of a worker that stop making progress, and waits that only look like that."""

import json
import signal
import time
from urllib.parse import urlsplit

import pytest

from tests.faults.ledger import PLAIN_WORK, attempts_used, enqueue, once_each, started_keys, starts
from tests.servers import Proxy
from tests.support.setups import setups

LEASE = 3
HELD = """
@app.job("held", retry=Retry(attempts=1))
def held(ctx):
    with noted(ctx):
        wait_for_flag("go")
"""
STALLS = """
import logging

def stall(*_):
    if IN_SERVICE and take_flag("stall " + threading.current_thread().name + " " + Path(sys.argv[0]).parent.name):
        note("stalled")
        wait_for_flag("never")
    return True

event.listen(Engine, "engine_connect", stall)
logging.getLogger("cronfan.broker").addFilter(stall)
"""


@setups("sqlite", also=["postgres", "mysql"])
def test_a_process_whose_dispatcher_is_stuck_is_replaced_and_its_items_pay_nothing(deploy, setup):
    system, jobs = deploy(setup, PLAIN_WORK + HELD + STALLS, lease_seconds=LEASE)
    jobs["held"].enqueue()
    worker = system.start("worker")
    system.wait_for(lambda: starts(system, "held"))

    system.set_flag("stall MainThread process")
    (stalled,) = system.wait_for(lambda: system.notes("stalled"))
    enqueue(jobs["work"], range(5))

    system.wait_for_count("work", "done", 5)
    system.set_flag("go")
    system.wait_for_count("held", "done", 1)
    assert stalled["pid"] not in {note["pid"] for note in starts(system, "work")}
    assert attempts_used(system, "held") == {1}
    assert "The dispatcher has made no progress" in worker.log and "in stall" in worker.log


@pytest.mark.long
def test_a_process_whose_consumer_is_stuck_is_replaced(deploy, vhost_of):
    system, jobs = deploy("postgres+rabbitmq", PLAIN_WORK + STALLS, lease_seconds=LEASE)
    system.start("scheduler")
    worker = system.start("worker")
    jobs["work"].enqueue(key="first")
    system.wait_for_count("work", "done", 1)

    system.set_flag("stall cronfan-amqp process")
    # The consumer logs a message that it cannot decode.
    vhost_of(system, "postgres+rabbitmq").publish("cronfan.job.work", b"garbage")
    system.wait_for(lambda: system.notes("stalled"))
    enqueue(jobs["work"], range(5))

    system.wait_for_count("work", "done", 6)
    assert "The broker consumer has made no progress" in worker.log


@pytest.mark.long
def test_a_stuck_reaper_is_restarted(deploy):
    system, jobs = deploy("sqlite", HELD + STALLS, lease_seconds=LEASE)
    jobs["held"].enqueue()
    worker = system.start("worker")
    system.wait_for(lambda: starts(system, "held"))
    system.set_flag("stall cronfan-reaper cronfan_tools")
    system.wait_for(lambda: system.notes("stalled"))

    worker.children()[0].kill()
    system.set_flag("go")

    system.wait_for_count("held", "done", 1)
    assert "The reaper has made no progress" in worker.log


@pytest.mark.long
@pytest.mark.parametrize("fault", ["stop", "silence"])
def test_a_long_handler_and_a_broker_outage_are_not_taken_for_a_stuck_loop(deploy, shared_server, fault):
    url = shared_server("rabbitmq").create_vhost()
    with Proxy(urlsplit(url).port) as proxy:
        system, jobs = deploy("postgres", HELD, broker_url=proxy.rewrite(url), lease_seconds=LEASE)
        jobs["held"].enqueue()
        system.start("scheduler")
        worker = system.start("worker", "--threads", "1")
        system.wait_for(lambda: starts(system, "held"))

        getattr(proxy, fault)()
        time.sleep(4 * LEASE)

        system.set_flag("go")
        system.wait_for_count("held", "done", 1)
        assert len(starts(system, "held")) == 1
        assert "no progress" not in worker.log and "Killed" not in worker.log


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres", "mysql"])
def test_a_database_outage_is_not_taken_for_a_stuck_loop(deploy, new_database, database):
    url = new_database(database)
    with Proxy(urlsplit(url).port) as proxy:
        system, jobs = deploy(database, HELD, database_url=url, lease_seconds=LEASE)
        jobs["held"].enqueue()
        worker = system.start("worker", database_url=proxy.rewrite(url))
        system.wait_for(lambda: starts(system, "held"))

        proxy.stop()
        time.sleep(4 * LEASE)
        proxy.start()

        system.set_flag("go")
        system.wait_for_count("held", "done", 1)
        assert len(starts(system, "held")) == 1
        assert "no progress" not in worker.log


@setups("sqlite", also=["postgres+rabbitmq"])
def test_the_log_names_the_job_on_which_every_thread_hangs(deploy, setup):
    system, jobs = deploy(setup, HELD, lease_seconds=2 if setup == "sqlite" else LEASE)
    if "+" in setup:
        system.start("scheduler")
    enqueue(jobs["held"], range(3))
    worker = system.start("worker", "--threads", "2")

    system.wait_for(lambda: "Every thread has been busy with held" in worker.log)

    system.set_flag("go")
    system.wait_for_count("held", "done", 3)
    assert started_keys(system, "held") == once_each(range(3))


def stalled_roles(system):
    done = system.command("health", "--json")
    return done.returncode, {each["role"] for each in json.loads(done.stdout)["processes"] if not each["healthy"]}


def test_health_fails_while_a_supervisor_is_frozen_without_its_process(deploy):
    system, _ = deploy("sqlite", PLAIN_WORK, lease_seconds=LEASE)
    system.start("scheduler")
    worker = system.start("worker")
    system.wait_for_workers(1)
    system.wait_for(lambda: stalled_roles(system) == (0, set()))

    worker.process.send_signal(signal.SIGSTOP)
    worker.children()[0].kill()

    system.wait_for(lambda: stalled_roles(system) == (1, {"supervisor"}))
    worker.process.send_signal(signal.SIGCONT)
    system.wait_for(lambda: stalled_roles(system) == (0, set()))


@pytest.mark.long
@pytest.mark.parametrize("fault", ["os._exit(1)", "time.sleep(1000)"])
def test_health_fails_while_no_worker_process_gets_past_its_import(deploy, fault):
    code = f"\nif Path(sys.argv[0]).parent.name == 'process':\n    note('import')\n    {fault}"
    system, _ = deploy("sqlite", PLAIN_WORK + code)
    system.start("scheduler")
    system.start("worker")
    system.wait_for(lambda: system.leader() and system.notes("import"))

    assert stalled_roles(system) == (1, {"supervisor"})
