"""Sources that are slow, or hang, several at a time."""

import pytest

from tests.support.setups import setups

HANGING = """
import ctypes

def hanging(name, hang, **options):
    @app.job(name, **options)
    def job(ctx):
        pass

    @job.items
    def numbers(scan):
        note("scan", job=name, after=scan.after)
        yield from map(Item, range(0 if scan.after is None else scan.after + 1, 500))
        hang()
"""


@pytest.mark.parametrize(("sources", "limit"), [(3, 2), pytest.param(16, 4, marks=pytest.mark.long)])
def test_hanging_sources_take_turns_in_a_few_processes_and_their_items_flow(deploy, sources, limit):
    names = [f"stuck{number}" for number in range(sources)]
    code = f"""
for name in {names}:
    hanging(name, lambda: time.sleep(1000))
hanging("quick", lambda: None)
"""
    system, jobs = deploy("sqlite", HANGING + code, lease_seconds=6, source_processes=limit)
    for name in names:
        jobs[name].run("march")
    scheduler, most = system.start("scheduler"), 0

    def stored(name):
        nonlocal most
        most = max(most, len(scheduler.children()))
        return system.count(name, "queued") == 500

    system.wait_for(lambda: all(map(stored, names)), 180)
    jobs["quick"].run("march")
    system.wait_for(lambda: stored("quick") and system.runs("quick")[0].state == "running")
    system.wait_for(lambda: stored("quick") and any(scan["after"] == 499 for scan in system.notes("scan")))

    assert most == limit
    assert {(system.runs(name)[0].state, system.runs(name)[0].error) for name in names} == {("fanning_out", None)}


@pytest.mark.parametrize(
    "hang",
    [
        "time.sleep(1000)",
        pytest.param("asyncio.run(asyncio.sleep(1000))", marks=pytest.mark.long),
        pytest.param("(time.sleep(1), ctypes.PyDLL(None).sleep(1000))", marks=pytest.mark.long),
    ],
)
def test_source_timeout_stops_a_hanging_source_and_keeps_its_items(deploy, hang):
    code = f'hanging("stuck", lambda: {hang}, source_timeout=1.5, retry=Retry(attempts=2, delay=0.1))'
    system, jobs = deploy("sqlite", HANGING + code)
    jobs["stuck"].run("march")
    system.start("scheduler")

    system.wait_for(lambda: system.runs("stuck")[0].state not in ("pending", "fanning_out"), every=0.2)

    assert "no item for 1.5 s, its source_timeout" in system.runs("stuck")[0].error
    assert [scan["after"] for scan in system.notes("scan")] == [None, 499]
    assert system.count("stuck", "queued") == 500


@setups(also=["postgres"])
def test_source_timeout_spares_a_source_that_keeps_giving_or_waits_for_the_database(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work", source_timeout=1, retry=Retry(attempts=1))
        def work(ctx):
            pass

        @work.items
        def trickle(scan):
            for number in range(30):
                note("item")
                time.sleep(0.1)
                yield Item(number)
        """,
    )
    jobs["work"].run("march")
    system.start("scheduler")
    system.wait_for(lambda: system.notes("item"))

    with system.app.database.write() as tx:
        tx.rows("SELECT id FROM cronfan_runs FOR UPDATE")
        tx.rows("SELECT pg_sleep(2)")

    system.wait_for(lambda: system.runs("work")[0].state not in ("pending", "fanning_out"), every=0.2)
    assert (system.count("work", "queued"), system.runs("work")[0].error) == (30, None)
