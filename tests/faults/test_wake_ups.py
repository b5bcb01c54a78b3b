"""Wake-ups that race their waits, between real processes. The waits outlast the tests, so a lost one fails them."""

import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy.orm import Session

from tests.faults.ledger import enqueue
from tests.support.setups import setups

EACH_DATABASE = setups(also=["postgres", "mysql", "sqlite"])
COUNT = 200


@EACH_DATABASE
def test_signals_that_commit_while_their_items_begin_to_wait_are_seen(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("wait")
        def wait(ctx):
            (HERE / f"began {ctx.key}").touch()
            assert ctx.wait_for("wait", ctx.key, timeout=86_400)
        """,
    )
    system.start("scheduler")
    system.start("worker", "--processes", "2")

    def race(number):
        jobs["wait"].enqueue(key=number)
        system.wait_for(lambda: (system.folder / f"began {number}").exists(), every=0.002)
        # From before the handler's look for the signal to after its outcome.
        time.sleep(number % 25 / 1000)
        if number % 2:
            system.app.signal(str(number))
        else:
            with Session(system.app_engine()) as session, session.begin():
                system.app.signal(str(number), session=session)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(race, range(COUNT)))
    system.wait_for_count("wait", "done", COUNT)


@EACH_DATABASE
def test_children_that_end_together_wake_their_parent_with_no_leader(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("twin", result=True)
        def twin(ctx) -> int:
            # Every process ends its call on the same tick, and a slow job is claimed one item at a time.
            time.sleep(0.15 - time.time() % 0.05)
            return 1

        @app.job("parent", result=True)
        def parent(ctx) -> int:
            return sum(one for _, one in ctx.gather("twins", twin, [None] * 3))
        """,
    )
    enqueue(jobs["parent"], range(60))
    system.start("worker", "--processes", "3", "--threads", "1")

    system.wait_for_count("parent", "done", 60, 120)
    assert {item.result for item in system.items("parent")} == {3}
