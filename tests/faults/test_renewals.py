"""Steps, signals and time-outs with real processes: each step's write exists once, and each wait ends."""

import signal
import time

import pytest

from tests.django.project import Project
from tests.faults import renewals
from tests.faults.ledger import enqueue
from tests.faults.renewals import Provider, assert_renewed
from tests.support.setups import setups

QUEUE = "cronfan.job.renew"
LEASE = 6


def finish(system, count, seconds=90):
    system.wait_for_count("renew", "done", count, seconds)
    system.wait_for(lambda: system.sql("SELECT count(*) FROM cronfan_inbox") == [(0,)])
    assert_renewed(system, count)


@setups("postgres+rabbitmq", also=["sqlite", "postgres", "mysql"])
def test_renewals_with_an_async_session_on_tasks(deploy, setup):
    system, jobs = deploy(setup, renewals.ASYNC)
    with Provider(system, 70):
        jobs["renew"].enqueue_many(renewals.items(70))
        system.start("scheduler")
        system.start("worker", "--threads", "2", "--tasks", "50")
        finish(system, 70)


@setups(also=["sqlite", "postgres+rabbitmq", "mysql"])
def test_renewals_in_a_django_project(new_system, setup):
    project = Project(system := new_system(setup, lease_seconds=None))
    project.add("billing/models.py", renewals.DJANGO_MODEL)
    project.add("billing/jobs.py", renewals.DJANGO)
    project.manage("makemigrations")
    project.manage("migrate")
    with Provider(system, 70):
        project.shell(f"""
            from django.db import transaction
            from billing.jobs import app, renew
            for key, pauses in {[(item.key, item.payload) for item in renewals.items(70)]}:
                renew.enqueue(pauses, key=key)
            with transaction.atomic():
                assert app.signal("paid:ch{renewals.FATES.index("never")}", 1)
                transaction.set_rollback(True)
        """)
        project.start("scheduler")
        project.start("worker")
        finish(system, 70)
    assert not project.decoy.exists()


@pytest.mark.long
@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("setup", "count"), [("postgres+rabbitmq", 10_000), ("postgres+rabbitmq", 700), ("mysql", 700), ("sqlite", 700)]
)
def test_renewals_under_kills_freezes_and_a_purged_queue(deploy, vhost_of, setup, count):
    system, jobs = deploy(setup, renewals.PLAIN, lease_seconds=LEASE)
    total = sum(len(renewals.expected(number)) for number in range(count))

    def written():
        return system.sql("SELECT count(*) FROM effects")[0][0]

    def kill_a_worker():
        workers.pop(0).kill()
        workers.append(system.start("worker"))

    def kill_the_leader():
        system.wait_for(system.leader).kill()
        system.start("scheduler")

    def freeze_the_workers():
        """For longer than their lease, so that they wake with claims that they have lost."""
        for worker in workers:
            worker.signal_group(signal.SIGSTOP)
        if "rabbitmq" in setup:
            vhost_of(system, setup).purge(QUEUE)
        time.sleep(LEASE * 2)
        for worker in workers:
            worker.signal_group(signal.SIGCONT)

    def kill_all_and_purge():
        while workers:
            workers.pop().kill()
        if "rabbitmq" in setup:
            vhost = vhost_of(system, setup)
            system.wait_for(lambda: vhost.depth(QUEUE), every=0.2)
            vhost.purge(QUEUE)
        workers.extend(system.start("worker") for _ in range(2))

    faults = [kill_a_worker, freeze_the_workers, kill_all_and_purge, kill_the_leader, kill_a_worker]
    faults *= 2 if count > 1000 else 1
    with Provider(system, count):
        jobs["renew"].enqueue_many(renewals.items(count))
        for _ in range(2):
            system.start("scheduler")
        workers = [system.start("worker") for _ in range(2)]
        for number, fault in enumerate(faults, 1):
            system.wait_for(lambda number=number: written() > total * number / (len(faults) + 2), 400, 0.1)
            print(f"{fault.__name__} at {(so_far := written()):,} of {total:,} writes")
            assert so_far < total
            fault()
        finish(system, count, 600)
    (failed,) = system.sql("SELECT count(*) FROM cronfan_attempts")[0]
    print(f"{count:,} renewals, {total:,} writes, {failed:,} failed attempts")


@setups("sqlite", also=["postgres"])
def test_between_its_steps_a_task_holds_no_thread_and_no_lock(deploy, setup):
    slow = """
async def slow_provider():
    note("calling")
    while not flag("answer"):
        await asyncio.sleep(0.1)

@app.job("slow")
async def slow(ctx):
    await ctx.step_async("charge", effect, ctx, "charge")
    await ctx.step_async("call", slow_provider)
    await effect(ctx, "end")
"""
    system, jobs = deploy(setup, renewals.ASYNC + slow)
    enqueue(jobs["slow"], range(10))
    system.start("worker", "--threads", "2", "--tasks", "50")

    system.wait_for(lambda: len(system.notes("calling")) == 10)
    system.set_flag("answer")
    system.wait_for_count("slow", "done", 10)
    assert renewals.effects(system) == {number: ["charge", "end"] for number in range(10)}
