"""The shortcuts for many due jobs, for an idle leader and for large backlogs give the same results as the long way."""

import logging

from sqlalchemy import event

from cronfan import Item, Reject
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import call_durations, last_calls, leader_work, throughput
from cronfan.store.reports.call_durations import Histogram
from cronfan.store.reports.last_calls import Calls
from cronfan.store.reports.throughput import Tally
from cronfan_scheduler.runs import finish_runs, plan_runs, start_runs
from cronfan_scheduler.runs.steps import SET_SIZE, take_steps
from cronfan_tools.large_backlogs import QuickStatus


def test_a_step_that_fails_costs_the_others_in_its_transaction_nothing(app, stage):
    names = [f"job-{number}" for number in range(SET_SIZE + 2)]
    for name in names:
        app.job(name)(lambda ctx: None)
    cronfan = stage(app)

    def step(tx, some, linked):
        for name in some:
            jobs.set_paused(tx, name, True)
        if "job-3" in some:
            raise ValueError("no")
        return list(some)

    error_log = ThrottledLog(logging.getLogger("test"))
    done = list(take_steps(cronfan.term, error_log, "pause", step, [(name, name) for name in names]))
    paused = [name for (name,) in cronfan.sql("SELECT name FROM cronfan_jobs WHERE paused")]
    assert sorted(done) == sorted(paused) == sorted(set(names) - {"job-3"})


def test_the_statements_to_plan_start_and_finish_do_not_grow_with_the_jobs(new_app, stage):
    def statements_for(count, start):
        app = new_app()
        for number in range(count):
            options = {"overlap": ["queue", "allow"][number % 2], "catch_up": "all", "timeout": 1 + number}
            app.job(f"job-{number}", schedule="@hourly", **options)(lambda ctx: None)
        cronfan, sent = stage(app, now=start), []
        cronfan.advance(hours=1, outage=True)
        error_log = ThrottledLog(logging.getLogger("test"))

        def count_in(step):
            def note(*call):
                sent.append(call[2])

            event.listen(cronfan.database.engine(), "before_cursor_execute", note)
            assert step(cronfan.term, error_log) == count
            event.remove(cronfan.database.engine(), "before_cursor_execute", note)

        count_in(plan_runs)
        count_in(start_runs)
        while cronfan._run_items():
            pass
        count_in(finish_runs)
        return len(sent)

    assert statements_for(4, "2026-03-10T12:30:00Z") == statements_for(30, "2026-03-10T13:30:00Z") <= 30


def test_jobs_of_one_set_each_get_what_they_would_get_alone(app, stage):
    def hourly(name, handler=lambda ctx: None, **options):
        return app.job(name, schedule="@hourly", **{"catch_up": "all"} | options)(handler)

    def refuse(ctx):
        raise Reject("no")

    plain = [hourly(f"plain-{number}") for number in range(3)]
    at_once, latest = hourly("at-once", overlap="allow"), hourly("latest", catch_up="latest")
    by_hand, failing, paused, parent = hourly("by-hand"), hourly("failing", refuse), hourly("paused"), hourly("parent")
    follower = app.job("follower", after=parent)(lambda ctx: None)
    heard = []
    plain[0].on_finish(lambda ctx, run: heard.append(run.period))
    cronfan = stage(app, now="2026-03-10T12:30:00Z")
    paused.pause()
    cronfan.advance(hours=3, outage=True)
    hours = [f"2026-03-10T{hour}:00:00Z" for hour in (13, 14, 15)]
    by_hand.run(hours[1])
    cronfan.drain()

    def endings(job):
        return [(run.period, run.state, run.counts.total) for run in reversed(cronfan.runs(job))]

    for job in (*plain, at_once, by_hand, parent, follower):
        assert endings(job) == [(hour, "succeeded", 1) for hour in hours], job.name
    assert endings(failing) == [(hour, "failed", 1) for hour in hours]
    assert (endings(latest), endings(paused), heard) == ([(hours[2], "succeeded", 1)], [], hours)
    assert cronfan.sql("SELECT job, periods FROM cronfan_skips") == [("latest", 2)]


def test_the_figures_of_many_jobs_are_added_to_those_that_are_stored(app, stage):
    cronfan = stage(app)

    def save(**calls):
        with cronfan.database.write() as tx:
            histograms = {job: Histogram() for job in calls}
            for job, its in calls.items():
                histograms[job].observe(2 if its.succeeded else 1.5)
            call_durations.add(tx, histograms)
            last_calls.add(tx, calls)
            throughput.add(tx, {job: Tally(int(its.succeeded), its.failures) for job, its in calls.items()})

    save(mended=Calls(False, 2), failing=Calls(False, 1), waiting=Calls(False, 1))
    save(mended=Calls(True, 1), failing=Calls(False, 3), waiting=Calls(), new=Calls(True))
    failing = cronfan.sql(
        "SELECT job, failures FROM cronfan_last_calls WHERE failing_since IS NOT NULL OR failures > 0"
    )
    assert dict(failing) == {"failing": 4, "waiting": 1}
    with cronfan.database.read() as tx:
        assert list(throughput.last_day(tx, "mended").values()) == [Tally(1, 3)]
        mended = call_durations.read(tx)["mended"]
        assert (sum(mended.calls), mended.mean, mended.longest) == (2, 1.75, 2)
    cronfan.advance(days=1)
    save(mended=Calls(True))
    with cronfan.database.read() as tx:
        assert list(throughput.last_day(tx, "mended").values()) == [Tally(1, 0)]


def test_the_leader_is_idle_only_while_nothing_is_due(app, stage):
    job = app.job("hourly", schedule="@hourly", catch_up="all")(lambda ctx: None)
    cronfan = stage(app, now="2026-03-10T12:30:00Z")

    def is_idle():
        with cronfan.database.read() as tx:
            return not any(leader_work.leaders_work(tx))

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
