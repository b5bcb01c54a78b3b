"""The shortcuts for many due jobs, for an idle leader and for large backlogs give the same results as the long way."""

import logging

from cronfan import Item
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store import jobs, loose_ends
from cronfan_scheduler.runs.steps import STEPS_PER_TRANSACTION, take_steps
from cronfan_tools.large_backlogs import QuickStatus


def test_a_step_that_fails_costs_the_others_in_its_transaction_nothing(app, stage):
    names = [f"job-{number}" for number in range(2 * STEPS_PER_TRANSACTION + 1)]
    for name in names:
        app.job(name)(lambda ctx: None)
    cronfan = stage(app)

    def step(tx, name):
        jobs.set_paused(tx, name, True)
        if name == "job-3":
            raise ValueError("no")

    error_log = ThrottledLog(logging.getLogger("test"))
    done = [name for name, _ in take_steps(cronfan.term, error_log, "pause", step, [(name, name) for name in names])]
    paused = [name for (name,) in cronfan.sql("SELECT name FROM cronfan_jobs WHERE paused")]
    assert sorted(done) == sorted(paused) == sorted(set(names) - {"job-3"})


def test_the_leader_is_idle_only_while_nothing_is_due(app, stage):
    job = app.job("hourly", schedule="@hourly", catch_up="all")(lambda ctx: None)
    cronfan = stage(app, now="2026-03-10T12:30:00Z")

    def is_idle():
        with cronfan.database.read() as tx:
            return not any(loose_ends.leaders_work(tx))

    cronfan.drain()
    assert is_idle()
    cronfan.advance(hours=1, outage=True)
    assert not is_idle()
    cronfan.drain()
    job.run(extra=True)
    assert not is_idle()
    cronfan.drain()
    assert is_idle()


def test_quick_status_has_fresh_small_figures_and_remembered_large_ones(app, stage):
    large, small = (app.job(name)(lambda ctx: None) for name in ("large", "small"))
    cronfan, quick = stage(app), QuickStatus(app, cap=10)

    def queued():
        return {job.name: job.queued for job in quick.read().jobs}

    large.enqueue_many([Item(number) for number in range(20)])
    assert queued() == {"large": 20, "small": 0}
    large.enqueue(), small.enqueue()
    assert queued() == {"large": 20, "small": 1}
    small.enqueue_many([Item(number) for number in range(20)])
    assert queued() == {"large": 21, "small": 21}
    cronfan.drain()
    assert queued() == {"large": 0, "small": 0}
