"""Queues that lose their messages, hold foreign ones, or are not what cronfan declares."""

import json
import re
import time
from functools import partial

import pytest

from cronfan.store.reports import call_durations
from cronfan.store.reports.call_durations import Histogram
from tests.faults.ledger import PLAIN_WORK, attempts_used, enqueue, once_each, started_keys, starts
from tests.faults.setups import BOTH_BROKERS
from tests.faults.vhost import DEAD, Vhost
from tests.support.setups import setups

QUEUE = "cronfan.job.work"
LEASE = 3


def publish_backlog(system, job, vhost, size):
    """Afterwards only the messages point to the items."""
    enqueue(job, range(size))
    vhost.wait_for_depth(QUEUE, size)
    system.wait_for(lambda: system.sql("SELECT count(*) FROM cronfan_outbox") == [(0,)])


@setups("sqlite+rabbitmq", also=BOTH_BROKERS)
@pytest.mark.parametrize("loss", [Vhost.purge, Vhost.delete])
def test_items_finish_after_their_queue_lost_its_messages(deploy, vhost_of, setup, loss):
    system, jobs = deploy(setup, PLAIN_WORK)
    vhost = vhost_of(system, setup)
    system.start("scheduler", lease_seconds=LEASE)
    publish_backlog(system, jobs["work"], vhost, 50)

    loss(vhost, QUEUE)
    system.start("worker")
    system.wait_for_count("work", "done", 50)
    # Once more, now under a consumer and a relay that believe in the queue.
    loss(vhost, QUEUE)
    enqueue(jobs["work"], range(50, 100))

    system.wait_for_count("work", "done", 100)
    assert started_keys(system, "work") == once_each(range(100))
    assert attempts_used(system, "work") == {1}


def test_only_the_backlog_of_a_quick_job_has_many_items_to_a_message(deploy, vhost_of):
    names = {"quick": 0.001, "trickle": 0.001, "limited": 0.001, "slow": 0.2, "unknown": None}
    options = {"limited": ", concurrency=8"}
    code = "".join(f'app.job("{name}"{options.get(name, "")})(lambda ctx: None)\n' for name in names)
    system, jobs = deploy("sqlite+rabbitmq", code)
    vhost = vhost_of(system, "sqlite+rabbitmq")
    for name, seconds in names.items():
        enqueue(jobs[name], range({"quick": 2000, "trickle": 20}.get(name, 120)))
        if seconds:
            (histogram := Histogram()).observe(seconds)
            system.app.database.transact(partial(call_durations.add, histograms={name: histogram}))

    system.start("scheduler", lease_seconds=LEASE)

    for name in names:
        vhost.wait_for_depth(f"cronfan.job.{name}", 20 if name in ("quick", "trickle") else 120)
    assert {len(json.loads(body)["ids"]) for body in vhost.peek("cronfan.job.quick", 20)} == {100}
    assert {json.loads(body)["key"] for body in vhost.peek("cronfan.job.trickle", 20)} == set(map(str, range(20)))
    system.start("worker", "--jobs", "quick")
    system.wait_for_count("quick", "done", 2000)


def test_items_and_dead_letters_come_back_after_the_brokers_disk_is_wiped(deploy, spare_broker):
    doomed = """
@app.job("doomed")
def doomed(ctx):
    raise Reject("no such customer")
"""
    vhost = Vhost(spare_broker, spare_broker.create_vhost())
    system, jobs = deploy("postgres", PLAIN_WORK + doomed, broker_url=vhost.url)
    system.start("scheduler", lease_seconds=LEASE)
    system.start("worker", "--jobs", "doomed")
    enqueue(jobs["doomed"], ["a", "b"])
    vhost.wait_for_depth(DEAD, 2)
    publish_backlog(system, jobs["work"], vhost, 50)

    spare_broker.wipe()
    system.start("worker")

    system.wait_for_count("work", "done", 50)
    assert started_keys(system, "work") == once_each(range(50))
    assert sorted(json.loads(body)["key"] for body in vhost.peek(DEAD, 2)) == ["a", "b"]


@pytest.mark.long
@setups("sqlite+rabbitmq", also=BOTH_BROKERS)
def test_a_backlog_that_is_merely_slow_is_not_published_twice(deploy, vhost_of, setup):
    system, jobs = deploy(setup, PLAIN_WORK.replace("pass", "wait_for_flag('go')"))
    vhost = vhost_of(system, setup)
    system.start("scheduler", lease_seconds=LEASE)
    publish_backlog(system, jobs["work"], vhost, 50)
    system.start("worker", "--threads", "1")
    system.wait_for(lambda: starts(system, "work"))

    # Lost messages are made up for within three leases.
    time.sleep(3 * LEASE)

    assert vhost.depth(QUEUE) == 49
    system.set_flag("go")
    system.wait_for_count("work", "done", 50)
    assert started_keys(system, "work") == once_each(range(50))


@setups("sqlite+rabbitmq", also=BOTH_BROKERS)
def test_a_queue_with_other_arguments_is_named_and_left_alone(deploy, vhost_of, setup):
    system, jobs = deploy(setup, PLAIN_WORK + PLAIN_WORK.replace("work", "other"))
    vhost = vhost_of(system, setup)
    vhost.declare(QUEUE, {"x-queue-type": "quorum"})
    vhost.publish(QUEUE, b"someone else's")
    enqueue(jobs["work"], ["held up"])
    enqueue(jobs["other"], ["unaffected"])

    for service in [system.start("scheduler"), system.start("worker")]:
        system.wait_for(lambda service=service: re.search(rf"{QUEUE} exists .* arg 'x-[a-z-]+'", service.log))

    system.wait_for_count("other", "done", 1)
    assert vhost.peek(QUEUE, 1) == [b"someone else's"]
    assert starts(system, "work") == []
    vhost.delete(QUEUE)
    system.wait_for_count("work", "done", 1)
    assert started_keys(system, "work") == ["held up"]


@setups("sqlite+rabbitmq", also=BOTH_BROKERS)
def test_undecodable_messages_are_dead_lettered_and_the_next_one_runs(deploy, vhost_of, setup):
    system, jobs = deploy(setup, PLAIN_WORK)
    vhost, bodies = vhost_of(system, setup), [b"", b"[]", b"\x80"]
    system.start("scheduler")
    system.start("worker")
    vhost.wait_for_depth(QUEUE, 0)

    for body in bodies:
        vhost.publish(QUEUE, body)
    jobs["work"].enqueue(key="good")

    system.wait_for_count("work", "done", 1)
    assert started_keys(system, "work") == ["good"]
    assert sorted(vhost.peek(DEAD, 3)) == bodies
