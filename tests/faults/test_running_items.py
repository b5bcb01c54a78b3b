"""`ctx.progress`, and stopping an item while it runs."""

import time

import psutil

from tests.faults.ledger import is_alive, starts, written_keys
from tests.faults.setups import ON_A_SERVER
from tests.support.setups import setups

JOBS = """
ON_SQLITE = "sqlite" in os.environ.get("CRONFAN_DATABASE_URL", "")

def write_early(ctx):
    # On SQLite, the write would keep both the progress and the cancel from being stored.
    if not ON_SQLITE:
        write(ctx)

@app.job("counts")
def counts(ctx):
    write_early(ctx)
    ctx.progress(1)
    note("reported")
    wait_for_flag("more")
    ctx.progress(2, total=3)
    wait_for_flag("end")
    ctx.progress(3, total=3)

@app.job("looks")
def looks(ctx):
    write_early(ctx)
    with noted(ctx):
        while not ctx.cancelled and not flag("end"):
            time.sleep(0.01)
    if ctx.key == "raises":
        raise Reject("stopped")
    write(ctx)

@app.job("ignores")
def ignores(ctx):
    with noted(ctx):
        wait_for_flag("end")

@app.job("awaits")
async def awaits(ctx):
    if not ON_SQLITE:
        await ctx.with_session(lambda session: write(ctx))
    with noted(ctx):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await asyncio.sleep(0.1)
            note("cleaned up", cancelled=ctx.cancelled)

app.command("program", '''sleep 1000 & echo '{"event": "program", "pid": '$!'}' >> notes; wait''')
"""


def seconds_until(system, condition):
    began = time.monotonic()
    system.wait_for(condition)
    return time.monotonic() - began


@setups("postgres", also=["sqlite", "mysql", "mariadb+rabbitmq"])
def test_progress_shows_within_two_seconds_while_the_handlers_writes_do_not(deploy, setup):
    system, jobs = deploy(setup, JOBS, poll_seconds=5)
    job = jobs["counts"]
    job.enqueue(key="one")
    if "+" in setup:
        system.start("scheduler")
    system.start("worker")

    def shown():
        progress = job.get("one").progress
        return progress and (progress["done"], progress["total"])

    system.wait_for(lambda: system.notes("reported"))
    assert seconds_until(system, lambda: shown() == (1, None)) < 2
    system.set_flag("more")
    assert seconds_until(system, lambda: shown() == (2, 3)) < 2
    assert written_keys(system, "counts") == []

    system.set_flag("end")
    system.wait_for_count("counts", "done", 1)
    assert seconds_until(system, lambda: shown() == (3, 3)) < 2


@setups("postgres", also=["sqlite", *ON_A_SERVER])
def test_a_running_item_is_stopped_within_two_seconds_and_its_writes_roll_back(deploy, setup):
    system, jobs = deploy(setup, JOBS)
    for key in ("returns", "raises", "spared"):
        jobs["looks"].enqueue(key=key)
    for name in ("ignores", "awaits", "program"):
        jobs[name].enqueue()
    if "+" in setup:
        system.start("scheduler")
    system.start("worker", "--threads", "6")
    system.wait_for(lambda: len(system.notes("start")) == 5)
    program = psutil.Process(system.wait_for(lambda: system.notes("program"))[0]["pid"])

    jobs["looks"].cancel(keys=["spared"])
    jobs["looks"].cancel(keys=["returns", "raises"], running=True)
    for name in ("ignores", "awaits", "program"):
        jobs[name].cancel(all=True, running=True)

    assert seconds_until(system, lambda: len(system.notes("end")) == 3 and not is_alive(program)) < 2
    for name, count in (("looks", 2), ("awaits", 1), ("program", 1)):
        system.wait_for_count(name, "cancelled", count)
    assert [note["cancelled"] for note in system.notes("cleaned up")] == [True]
    system.set_flag("end")
    system.wait_for_count("ignores", "cancelled", 1)
    system.wait_for_count("looks", "done", 1)
    assert {item for (item,) in system.sql("SELECT item FROM effects")} == {"spared"}
    assert len(starts(system, "looks")) == 3
