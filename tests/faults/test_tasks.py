"""`worker --tasks`: async handlers that take no thread."""

import signal

import pytest

from tests.faults.ledger import attempts_used, enqueue, most_at_once, once_each, starts, written_keys
from tests.support.setups import setups

SOME = setups("postgres+rabbitmq", also=["postgres", "sqlite", "mysql"])
WAITING = """
async def until(name):
    while not flag(name):
        await asyncio.sleep(0.1)

@app.job("waits")
async def waits(ctx):
    with noted(ctx):
        await until("go")
    await ctx.with_session(lambda session: write(ctx))
"""


def start(system, *options):
    system.start("scheduler")
    return system.start("worker", "--threads", "2", "--tasks", "200", *options)


@SOME
def test_tasks_wait_side_by_side_and_leave_the_threads_to_others(deploy, setup):
    system, jobs = deploy(setup, WAITING + 'app.job("plain")(write)')
    enqueue(jobs["waits"], range(500))
    (process,) = system.wait_for(start(system).children)

    system.wait_for(lambda: len(starts(system, "waits")) == 200)
    enqueue(jobs["plain"], range(10))
    system.wait_for_count("plain", "done", 10)
    assert process.num_threads() < 30
    system.set_flag("go")
    system.wait_for_count("waits", "done", 500)

    assert most_at_once(system, "waits") == 200
    assert written_keys(system, "waits") == once_each(range(500))


@SOME
def test_a_task_ends_like_any_other_call(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work", timeout=2, retry=Retry(2, delay=0.01), result=True)
        async def work(ctx) -> str:
            if ctx.key == "hangs":
                await asyncio.sleep(1000)
            await ctx.with_session(lambda session: write(ctx))
            if ctx.key == "rejects":
                raise Reject("no")
            if ctx.key == "stumbles" and ctx.attempt == 1:
                raise ValueError("once")
            return ctx.key.upper()

        @app.job("next", each=work, concurrency=1)
        async def follower(ctx, word: str):
            with noted(ctx):
                await asyncio.sleep(0.1)
                note("word", word=word)
        """,
    )
    enqueue(jobs["work"], ["hangs", "rejects", "stumbles", "works"])
    worker = start(system)
    system.wait_for_count("work", "dead", 2)
    system.wait_for_count("next", "done", 2)

    assert {item.key: item.attempts for item in system.items("work", "dead")} == {"hangs": 2, "rejects": 1}
    assert written_keys(system, "work") == ["stumbles", "works"]
    assert sorted(note["word"] for note in system.notes("word")) == ["STUMBLES", "WORKS"]
    assert most_at_once(system, "next") == 1
    assert "Killed" not in worker.log


@SOME
def test_a_running_task_can_be_stopped_and_the_rest_finish_at_shutdown(deploy, setup):
    system, jobs = deploy(setup, WAITING)
    enqueue(jobs["waits"], range(20))
    worker = start(system)
    system.wait_for(lambda: len(starts(system, "waits")) == 20)

    jobs["waits"].cancel(keys="7", running=True)
    system.wait_for_count("waits", "cancelled", 1)
    worker.process.send_signal(signal.SIGTERM)
    system.wait_for(lambda: "Stopping" in worker.log)
    system.set_flag("go")

    assert worker.process.wait(30) == 0
    assert written_keys(system, "waits") == once_each(set(range(20)) - {7})


@pytest.mark.long
@SOME
def test_a_task_that_kills_its_process_dies_alone(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work", retry=Retry(1))
        async def work(ctx):
            await asyncio.sleep(0.05)
            if ctx.key == "13":
                os.kill(os.getpid(), signal.SIGKILL)
            await ctx.with_session(lambda session: write(ctx))
        """,
    )
    enqueue(jobs["work"], range(60))
    start(system)
    system.wait_for_count("work", "done", 59)
    system.wait_for_count("work", "dead", 1)

    assert written_keys(system, "work") == once_each(set(range(60)) - {13})
    assert attempts_used(system, "work") == {1}


@setups("sqlite", also=["postgres+rabbitmq", "mysql"])
def test_a_task_s_enqueues_are_stored_with_its_outcome_and_hold_nothing_meanwhile(deploy, setup):
    system, jobs = deploy(
        setup,
        WAITING
        + """
@app.job("bill", retry=Retry(3, delay=0.01))
async def bill(ctx):
    await app.jobs["charge"].enqueue_async(key=f"{ctx.key} {ctx.attempt}")
    note("enqueued")
    await until("go")
    if ctx.attempt < 3:
        raise ValueError("twice")
    if ctx.key == "rejects":
        raise Reject("no")

app.job("charge")(write)
""",
    )
    enqueue(jobs["bill"], ["rejects", "works"])
    start(system)
    system.wait_for(lambda: len(system.notes("enqueued")) == 2)
    enqueue(jobs["charge"], ["meanwhile"])
    system.wait_for_count("charge", "done", 1)
    system.set_flag("go")
    system.wait_for_count("bill", "done", 1)
    system.wait_for_count("bill", "dead", 1)
    system.wait_for_count("charge", "done", 3)

    assert sorted(item.key for item in system.items("charge")) == ["meanwhile", "rejects 3", "works 3"]
