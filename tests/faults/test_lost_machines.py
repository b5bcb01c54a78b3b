"""A whole worker is lost, supervisor included, so nobody can tell which of its items were running."""

import pytest

from tests.faults.ledger import enqueue, starts
from tests.support.setups import setups

THREADS = 4


@setups("postgres", also=["sqlite", "postgres+rabbitmq", "mysql"])
def test_items_claimed_ahead_by_a_lost_worker_return_at_full_speed_and_the_fatal_one_dies(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        ISOLATED = '"isolated": true' in sys.argv[-1]

        DOOMED = flag("doomed")
        if DOOMED:
            from cronfan_worker import policy

            # However slow the machine, this worker claims far ahead and hands nothing back.
            policy._AHEAD_SECONDS = policy._PATIENCE_SECONDS = 100

        @app.job("work", retry=Retry(attempts=1))
        def work(ctx):
            if DOOMED and (ctx.key == "fatal" or int(ctx.key) >= 1000):
                time.sleep(100)
            if ctx.key == "fatal":
                os.kill(os.getpid(), signal.SIGKILL)
            if ISOLATED:
                note("isolated")
        """,
    )
    enqueue(jobs["work"], [*range(1000), "fatal", *range(1000, 2000)])
    system.set_flag("doomed")
    system.start("scheduler", lease_seconds=6)
    doomed = system.start("worker", "--threads", str(THREADS), lease_seconds=3)
    system.wait_for_count("work", "done", 1000, 60)
    system.wait_for(lambda: system.count("work", "running") > 100)
    doomed.kill()
    (system.folder / "doomed").unlink()
    assert system.count("work", "running") > 100

    system.start("worker", "--threads", str(THREADS))

    system.wait_for_count("work", "dead", 1, 120)
    system.wait_for_count("work", "done", 2000, 120)
    assert system.items("work", "dead")[0].key == "fatal"
    assert len(system.notes("isolated")) < 2 * THREADS


@pytest.mark.long
def test_with_one_isolated_process_an_item_that_kills_the_whole_worker_costs_a_bystander_nothing(deploy):
    """As when Kubernetes ends a whole container that has run out of memory."""
    system, jobs = deploy(
        "postgres",
        """
        @app.job("work", retry=Retry(attempts=1))
        def work(ctx):
            with noted(ctx):
                time.sleep(4 if ctx.key == "fatal" else 8)
                if ctx.key == "fatal":
                    os.killpg(0, signal.SIGKILL)
        """,
    )
    enqueue(jobs["work"], ["fatal", "bystander"])
    system.start("scheduler", lease_seconds=6)

    def restart_until_ended():
        if len(system.services) == 1 or system.services[-1].process.poll() is not None:
            system.start("worker", lease_seconds=4, isolation_processes=1)
        return system.count("work", "done") + system.count("work", "dead") == 2

    system.wait_for(restart_until_ended, 180, every=0.2)

    assert {item.key: item.state for item in system.items("work")} == {"fatal": "dead", "bystander": "done"}
    assert len(starts(system, "work", "fatal")) == 2
