"""`timeout` against handlers that will not stop by themselves."""

import pytest

from tests.faults.ledger import attempts_used, starts, written_keys
from tests.support.setups import setups

NEIGHBOURS = """
import ctypes, fcntl, subprocess

@app.job("neighbour", retry=Retry(attempts=1))
def neighbour(ctx):
    with noted(ctx):
        wait_for_flag("go")
        write(ctx)

@contextmanager
def sole(ctx):
    # The kernel keeps this lock for as long as an attempt is really running.
    with noted(ctx), open(HERE / "lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note("overlap")
        yield file

@app.job("stuck", timeout=1, retry=Retry(attempts=2, delay=0.01))
"""
HANDLERS = {
    "blocked": "def stuck(ctx):\n    with sole(ctx):\n        write(ctx)\n        threading.Event().wait()",
    "holding the GIL": "def stuck(ctx):\n    with sole(ctx):\n        ctypes.PyDLL(None).sleep(1000)",
    "awaiting": "async def stuck(ctx):\n    with sole(ctx):\n        await asyncio.Event().wait()",
    "waiting for a program": (
        "def stuck(ctx):\n    with sole(ctx) as lock:\n"
        "        subprocess.run('sleep 1000; true', shell=True, pass_fds=[lock.fileno()])"
    ),
    "blocking the loop": "async def stuck(ctx):\n    with sole(ctx):\n        time.sleep(1000)",
}


@setups("sqlite", also=["postgres+rabbitmq", "mysql"])
@pytest.mark.parametrize("kind", [*list(HANDLERS)[:4], pytest.param("blocking the loop", marks=pytest.mark.long)])
def test_a_timeout_stops_the_handler_before_its_retry_and_costs_neighbours_nothing(deploy, setup, kind):
    system, jobs = deploy(setup, NEIGHBOURS + HANDLERS[kind])
    if "+" in setup:
        system.start("scheduler")
    system.start("worker")
    jobs["neighbour"].enqueue(key="next door")
    system.wait_for(lambda: starts(system, "neighbour"))

    jobs["stuck"].enqueue()

    system.wait_for_count("stuck", "dead", 1, 120)
    system.set_flag("go")
    system.wait_for_count("neighbour", "done", 1)
    assert [note["attempt"] for note in starts(system, "stuck")] == [1, 2]
    assert system.items("stuck")[0].last_error.startswith("TimeoutError")
    assert system.notes("overlap") == written_keys(system, "stuck") == []
    assert written_keys(system, "neighbour") == ["next door"]
    assert attempts_used(system, "neighbour") == {1}
    if kind == "awaiting":
        assert len(starts(system, "neighbour")) == 1
