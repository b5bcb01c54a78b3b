"""What handlers enqueue, with real workers: it is stored once through kills, and its waits hold up no other item."""

import pytest
from sqlalchemy.orm import Session

from tests.faults.ledger import enqueue, starts
from tests.support.setups import setups

CHAIN = """
@app.job("bill")
def bill(ctx):
    with noted(ctx):
        app.jobs["charge"].enqueue(ctx.key, key="held" if ctx.key == "waits" else None)
        if ctx.key == "dies" and take_flag("die"):
            os.kill(os.getpid(), signal.SIGKILL)

app.job("charge")(lambda ctx: None)
"""


@pytest.mark.ci
@setups("sqlite", also=["postgres+rabbitmq", "mysql"])
def test_a_handler_that_is_killed_after_its_enqueue_enqueues_once(deploy, setup):
    system, jobs = deploy(setup, CHAIN)
    system.set_flag("die")
    enqueue(jobs["bill"], keys := ["dies", "lives"])
    system.start("scheduler")
    system.start("worker")
    system.wait_for_count("bill", "done", 2)

    assert len(starts(system, "bill")) > 2
    assert sorted(item.payload for item in system.items("charge")) == keys


@pytest.mark.ci
@setups("postgres", "mysql", also=["mariadb"])
def test_a_key_that_another_transaction_holds_delays_only_its_own_handler(deploy, setup):
    system, jobs = deploy(setup, CHAIN)
    system.start("worker")
    with Session(system.app_engine()) as session:
        jobs["charge"].enqueue("waits", key="held", session=session)
        enqueue(jobs["bill"], ["waits"])
        system.wait_for(lambda: system.notes("end"))
        enqueue(jobs["bill"], range(20))
        system.wait_for_count("bill", "done", 20)
        assert jobs["bill"].get("waits").state == "running"
        session.rollback()
    system.wait_for_count("charge", "done", 21)

    assert len(starts(system, "bill")) == 21
