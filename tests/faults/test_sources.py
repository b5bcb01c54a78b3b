"""Sources that hang, or take their process with them."""

import time

from cronfan.admin import repairs
from cronfan.admin.reports import Selection
from tests.faults.ledger import PLAIN_WORK, TICK, assert_every_second_once, once_each, started_keys, wait_for_tick_after
from tests.support.setups import setups


@setups("postgres")
def test_a_hanging_source_holds_up_no_other_job_nor_the_lease(deploy, setup):
    sources = """
import ctypes

@app.job("stuck")
def stuck(ctx):
    pass

@stuck.items
def hang_with_the_gil(scan):
    note("hanging")
    ctypes.PyDLL(None).sleep(1000)

@work.items
def few(scan):
    return map(Item, range(5))
"""
    system, jobs = deploy(setup, TICK + PLAIN_WORK + sources)
    scheduler = system.start("scheduler")
    system.start("worker")
    jobs["stuck"].run("march")
    system.wait_for(lambda: system.notes("hanging"))
    lease = system.status().leader

    jobs["work"].run("march")

    system.wait_for_count("work", "done", 5)
    system.wait_for(lambda: system.status().leader.expires_at > lease.expires_at, every=0.3)
    wait_for_tick_after(system, time.time() + 1)
    assert started_keys(system, "work") == once_each(range(5))
    assert_every_second_once(started_keys(system, "tick"))
    assert system.runs("stuck")[0].state == "fanning_out"
    assert scheduler.stop() == 0


@setups("sqlite")
def test_a_source_that_kills_its_process_fails_its_run_and_retry_resumes_it(deploy, setup):
    fatal = """
@app.job("work", retry=Retry(attempts=2, delay=0.1))
def work(ctx):
    with noted(ctx):
        pass

@work.items
def fatal(scan):
    note("scan")
    if not flag("fixed"):
        os.kill(os.getpid(), signal.SIGKILL)
    return map(Item, range(5))
"""
    system, jobs = deploy(setup, TICK + fatal)
    system.start("scheduler")
    system.start("worker")
    jobs["work"].run("march")

    system.wait_for(lambda: system.runs("work")[0].state == "failed", 120, every=0.3)
    assert len(system.notes("scan")) == 2
    assert "SIGKILL" in system.runs("work")[0].error
    system.wait_for_problems("work: failed_run")

    system.set_flag("fixed")
    repairs.retry(system.app, Selection("work"))
    system.wait_for(lambda: system.runs("work")[0].state == "succeeded", every=0.3)
    wait_for_tick_after(system, time.time())
    assert started_keys(system, "work") == once_each(range(5))
    assert_every_second_once(started_keys(system, "tick"))
    assert system.status().leader.term == 1
    system.wait_for_problems()
