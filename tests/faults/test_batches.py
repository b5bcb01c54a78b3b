"""Bad items in batches, on real processes."""

import pytest

from tests.faults.ledger import enqueue, once_each, written_keys
from tests.support.setups import setups

BAD = ("1234", "8765")
JOB = """
@app.job("work", batch=500, timeout={timeout}, retry=Retry(1))
def work(ctx):
    rows = [{{"job": ctx.job, "item": item.key}} for item in ctx.items]
    ctx.session.execute(text("INSERT INTO effects (job, item) VALUES (:job, :item)"), rows)
    for item in ctx.items:
        if item.key in {bad}:
            {fault}
"""
FAULTS = {
    "raises": 'raise ValueError("bad")',
    "fails": 'item.fail("bad")',
    "hangs": "time.sleep(1000)",
    "crashes": "os.kill(os.getpid(), signal.SIGKILL)",
}


@pytest.mark.parametrize("fault", FAULTS)
@setups("postgres", also=["postgres+rabbitmq", "sqlite", "mysql"])
def test_two_bad_items_among_ten_thousand_die_alone(deploy, setup, fault):
    code = JOB.format(timeout=3 if fault == "hangs" else None, bad=BAD, fault=FAULTS[fault])
    system, jobs = deploy(setup, code)
    enqueue(jobs["work"], range(10_000))

    system.start("scheduler")
    system.start("worker", "--threads", "4")
    system.wait_for_count("work", "done", 9998, seconds=200)
    system.wait_for_count("work", "dead", 2)

    assert sorted(item.key for item in system.items("work", "dead")) == list(BAD)
    assert written_keys(system, "work") == [key for key in once_each(range(10_000)) if key not in BAD]
    assert system.sql("SELECT DISTINCT attempts FROM cronfan_items") == [(1,)]
