"""Worker processes that crash, freeze, stop or run old code."""

import signal

import psutil
import pytest

from tests.faults.ledger import (
    HANDLER_KIT,
    PLAIN_WORK,
    attempts_used,
    enqueue,
    is_alive,
    once_each,
    started_keys,
    starts,
    written_keys,
)
from tests.faults.setups import ON_A_SERVER
from tests.support.setups import setups

HELD_WORK = """
@app.job("work", retry=Retry(attempts=1))
def work(ctx):
    with noted(ctx):
        if ctx.key.startswith("long"):
            wait_for_flag("go")
        write(ctx)
"""


@setups("postgres+rabbitmq")
@pytest.mark.smoke
def test_an_item_that_kills_its_process_dies_alone(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work", retry=Retry(attempts=2, delay=0.1))
        def work(ctx):
            with noted(ctx):
                if ctx.key == "fatal":
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(0.01)
                write(ctx)
        """,
    )
    enqueue(jobs["work"], [*range(100), "fatal", *range(100, 200)])
    system.start("scheduler")
    system.start("worker")

    system.wait_for_count("work", "dead", 1, 120)
    system.wait_for_count("work", "done", 200, 120)

    # The first loss is free, since any item in the process could have caused it.
    assert [note["attempt"] for note in starts(system, "work", "fatal")] == [1, 1, 2]
    assert "SIGKILL" in system.items("work", "dead")[0].last_error
    assert written_keys(system, "work") == once_each(range(200))
    assert {item.attempts for item in system.items("work", "done")} == {1}


@setups("sqlite")
def test_the_items_of_a_killed_worker_return_after_its_lease_with_no_attempt_used(deploy, setup):
    system, jobs = deploy(setup, HELD_WORK)
    system.start("scheduler", lease_seconds=6)
    doomed = system.start("worker", lease_seconds=4)
    enqueue(jobs["work"], ["long-1", "long-2"])
    system.wait_for(lambda: len(starts(system, "work")) == 2)

    doomed.kill()
    system.set_flag("go")
    system.start("worker")

    system.wait_for_count("work", "done", 2, 120)
    assert written_keys(system, "work") == ["long-1", "long-2"]
    assert [note["attempt"] for note in starts(system, "work")] == [1] * 4


@setups("postgres", also=ON_A_SERVER)
def test_a_worker_frozen_in_a_transaction_loses_its_writes_and_its_locks(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work")
        def work(ctx):
            with noted(ctx):
                write(ctx)
                if take_flag("freeze"):
                    note("frozen")
                    os.killpg(0, signal.SIGSTOP)
                    wait_for_flag("thawed")
        """,
    )
    system.set_flag("freeze")
    jobs["work"].enqueue(key="one")
    system.start("scheduler", lease_seconds=6)
    frozen = system.start("worker", lease_seconds=4)
    old_pid = system.wait_for(lambda: system.notes("frozen"))[0]["pid"]
    system.start("worker")
    system.wait_for_count("work", "done", 1, 120)

    system.set_flag("thawed")
    frozen.signal_group(signal.SIGCONT)

    system.wait_for(lambda: not psutil.pid_exists(old_pid))
    first, second = starts(system, "work")
    assert first["pid"] == old_pid
    assert system.sql("SELECT pid FROM effects") == [(second["pid"],)]
    assert attempts_used(system, "work") == {1}


@setups("postgres+rabbitmq", also=ON_A_SERVER)
def test_a_thawed_worker_can_neither_complete_nor_write(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        STALE = "STALE" in os.environ

        @app.job("work")
        def work(ctx):
            with noted(ctx):
                wait_for_flag("thawed" if STALE else "go")
                if ctx.key == "writer":
                    write(ctx)

        if STALE:
            # A heartbeat would end the thawed process at once. Here the handlers win that race.
            @event.listens_for(Engine, "engine_connect")
            def hold_heartbeats(connection):
                if threading.current_thread().name == "cronfan-heartbeat" and flag("hold"):
                    note("held")
                    wait_for_flag("never")
        """,
    )
    system.start("scheduler", lease_seconds=6)
    stale = system.start("worker", env={"STALE": "1"}, lease_seconds=4)
    enqueue(jobs["work"], ["plain", "writer"])
    system.wait_for(lambda: len(starts(system, "work")) == 2)
    system.set_flag("hold")
    system.wait_for(lambda: system.notes("held"))
    stale.signal_group(signal.SIGSTOP)
    system.start("worker")
    system.wait_for(lambda: len(starts(system, "work")) == 4, 120)

    stale.process.terminate()
    system.set_flag("thawed")
    stale.signal_group(signal.SIGCONT)

    assert stale.process.wait(60) == 0
    assert len(system.notes("end")) == 2
    assert (system.count("work", "running"), written_keys(system, "work")) == (2, [])
    system.set_flag("go")
    system.wait_for_count("work", "done", 2)
    assert system.sql("SELECT pid FROM effects") == [(starts(system, "work", "writer")[1]["pid"],)]


@setups("sqlite+rabbitmq")
def test_items_of_a_job_that_old_workers_lack_wait_for_a_new_one(deploy, setup):
    system, _ = deploy(setup, PLAIN_WORK)
    system.start("worker")
    jobs = system.deploy(HANDLER_KIT + PLAIN_WORK + PLAIN_WORK.replace("work", "novel"), module="release")
    system.start("scheduler", app="release:app")

    enqueue(jobs["novel"], range(20))
    enqueue(jobs["work"], range(20))

    system.wait_for_count("work", "done", 20)
    assert {(item.state, item.attempts) for item in system.items("novel")} == {("queued", 0)}
    system.wait_for_problems("novel: no_worker")
    system.start("worker", app="release:app")
    system.wait_for_count("novel", "done", 20)
    system.wait_for_problems()
    assert started_keys(system, "novel") == once_each(range(20))
    assert attempts_used(system, "novel") == {1}


@setups("postgres+rabbitmq")
def test_on_sigterm_a_long_item_finishes_and_unstarted_ones_return_at_once(deploy, setup):
    system, jobs = deploy(setup, HELD_WORK)
    system.start("scheduler")
    leaving = system.start("worker", "--threads", "1", "--grace", "200")
    # Quick items teach the worker to claim ahead.
    enqueue(jobs["work"], range(50))
    system.wait_for_count("work", "done", 50)
    enqueue(jobs["work"], ["long", *range(50, 70)])
    system.wait_for(lambda: starts(system, "work", "long"))

    leaving.process.terminate()
    system.start("worker")

    system.wait_for_count("work", "done", 70)
    assert leaving.process.poll() is None
    system.set_flag("go")
    assert leaving.process.wait(60) == 0
    assert started_keys(system, "work") == written_keys(system, "work") == once_each(["long", *range(70)])


@setups("sqlite")
def test_an_item_that_outlasts_the_grace_returns_with_no_attempt_used(deploy, setup):
    system, jobs = deploy(setup, HELD_WORK)
    if "+" in setup:
        system.start("scheduler")
    jobs["work"].enqueue(key="long")
    leaving = system.start("worker", "--grace", "1")
    (first,) = system.wait_for(lambda: starts(system, "work"))

    assert leaving.stop() == 0

    assert not psutil.pid_exists(first["pid"])
    assert [(item.state, item.attempts) for item in system.items("work")] == [("queued", 0)]
    system.set_flag("go")
    system.start("worker")
    system.wait_for_count("work", "done", 1)
    assert written_keys(system, "work") == ["long"]


def test_the_supervisor_replaces_a_dead_process(deploy):
    system, jobs = deploy("sqlite", PLAIN_WORK)
    worker = system.start("worker")
    system.wait_for_workers(1)
    (child,) = worker.children()

    child.kill()
    system.wait_for(lambda: not child.is_running())
    enqueue(jobs["work"], range(5))

    system.wait_for_count("work", "done", 5)
    assert {note["pid"] for note in starts(system, "work")} == {each.pid for each in worker.children()}


@pytest.mark.long
def test_the_supervisor_replaces_a_process_that_was_given_up_and_stays_stuck(deploy):
    system, jobs = deploy("postgres", PLAIN_WORK, lease_seconds=4)
    system.start("scheduler")
    worker = system.start("worker")
    system.wait_for_workers(1)
    (child,) = worker.children()

    child.suspend()
    enqueue(jobs["work"], range(5))

    system.wait_for_count("work", "done", 5, 120)
    assert not is_alive(child) and "still stuck" in worker.log
    assert started_keys(system, "work") == once_each(range(5))


HOLDS_THE_GIL = """
import ctypes

def hang(_):
    note("hanging")
    ctypes.PyDLL(None).sleep(1000)

work = app.job("work")(hang)
"""
ORPHAN_MAKERS = {
    "handler": ("worker", HOLDS_THE_GIL),
    "source": ("scheduler", HOLDS_THE_GIL + "work.items(hang)"),
    "command": (
        "worker",
        """app.command("work", '''sleep 1000 & echo '{"event": "hanging"}' >> notes; wait''')""",
    ),
}


@pytest.mark.parametrize("busy_with", ORPHAN_MAKERS)
def test_a_service_that_is_killed_leaves_no_orphans(deploy, busy_with):
    command, code = ORPHAN_MAKERS[busy_with]
    system, jobs = deploy("sqlite", code)
    service = system.start(command)
    jobs["work"].run("march") if command == "scheduler" else jobs["work"].enqueue()
    system.wait_for(lambda: system.notes("hanging"))
    family = service.children()
    assert family

    service.process.kill()

    try:
        system.wait_for(lambda: not any(map(is_alive, family)), 20)
    finally:
        for orphan in filter(is_alive, family):
            orphan.kill()
