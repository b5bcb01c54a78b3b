"""Problems as the stored state gives them, on every database."""

import shlex
from datetime import timedelta

import pytest

from cronfan import Item, Reject, Retry, Snooze
from cronfan.admin import amendments, controls, repairs
from cronfan.admin.reports import Selection
from cronfan.admin.status import status
from cronfan.model.caps import Cap
from cronfan.store.items import running
from cronfan.store.schema.tables import heartbeats, lease

PATIENCE = 61


@pytest.fixture
def problems():
    """Gives a job's problems, as they are with a living leader and worker."""

    def read(cronfan, job):
        cronfan._store.save_durations()
        with cronfan.database.write() as tx:
            tx.execute(heartbeats.update().values(heartbeat_at=tx.now))
            tx.execute(lease.update().values(expires_at=tx.now + timedelta(seconds=1)))
        exact, capped = status(cronfan.app), status(cronfan.app, Cap(3))
        (found,), (found_early,) = (
            [each.problems for each in seen.jobs if each.name == job] for seen in (exact, capped)
        )
        assert exact.problems == [] and kinds(found) == kinds(found_early)
        return found

    return read


def kinds(problems):
    return [problem.kind for problem in problems]


def test_a_failed_source_is_a_problem_however_long_ago_until_it_is_retried(app, stage, problems):
    down = [True]
    bill = app.job("bill", retry=Retry(attempts=1), keep=60)(lambda ctx: None)

    @bill.items
    def customers(scan):
        if down and scan.period.key == "it's March":
            raise ConnectionError("the CRM is down")
        return [Item(1)]

    cronfan = stage(app)
    failed = cronfan.run(bill, "it's March")
    cronfan.advance(days=400)
    assert cronfan.run(bill, "later").state == "succeeded"

    (problem,) = problems(cronfan, "bill")
    assert (problem.kind, problem.period, problem.since) == ("failed_run", "it's March", failed.finished_at)
    assert "the CRM is down" in problem.message and "in customers" in failed.traceback
    assert shlex.split(problem.fix) == ["cronfan", "retry", "bill", "--period", "it's March"]
    down.clear()
    repairs.retry(app, Selection("bill", "it's March"))
    cronfan.drain()
    assert problems(cronfan, "bill") == []


def test_dismissing_a_run_clears_it_and_its_dead_items_but_no_others(app, stage, problems):
    @app.job("bill")
    def bill(ctx):
        raise Reject("no address")

    app.job("mail", each=bill)(lambda ctx: None)
    app.job("summary", after=bill, deadline=60)(lambda ctx: None)
    cronfan = stage(app)
    cronfan.run(bill, "march")
    cronfan.advance(days=1)
    assert kinds(problems(cronfan, "bill")) == ["failed_run", "dead_items"]
    assert [each.fix for each in problems(cronfan, "mail")] == ["cronfan retry bill --period march"]
    assert kinds(problems(cronfan, "summary")) == ["overdue"]

    amendments.dismiss(app, "bill", "march")
    assert [problems(cronfan, job) for job in ("bill", "mail", "summary")] == [[], [], []]
    bill.enqueue(key="another")
    cronfan.drain()
    (problem,) = problems(cronfan, "bill")
    assert problem.kind == "dead_items" and "retry" not in problem.fix


def test_followers_are_stale_until_they_are_redone_or_dismissed(app, stage, problems):
    bill = app.job("bill")(lambda ctx: None)
    app.job("mail", each=bill)(lambda ctx: None)
    app.job("summary", after=bill)(lambda ctx: None)
    cronfan = stage(app)
    cronfan.run(bill, "march")
    bill.redo(period="march", followers="none")
    cronfan.drain()

    assert [(each.kind, each.fix) for job in ("bill", "mail", "summary") for each in problems(cronfan, job)] == [
        ("stale", "cronfan redo mail --period march --stale"),
        ("stale", "cronfan redo summary --period march"),
    ]
    amendments.redo(app, Selection("mail", "march", stale=True))
    amendments.dismiss(app, "summary", "march")
    cronfan.drain()
    assert problems(cronfan, "mail") == problems(cronfan, "summary") == []


def test_the_fix_for_a_stale_run_that_was_cancelled_works(app, stage, problems):
    bill = app.job("bill")(lambda ctx: None)

    @app.job("summary", after=bill, retry=Retry(delay=86400))
    def summary(ctx):
        raise TimeoutError

    summary.items(lambda scan: [Item(1)])
    cronfan = stage(app)
    bill.run("march")
    cronfan.advance()
    bill.redo(period="march", followers="none")
    cronfan.advance()
    summary.cancel(period="march")
    cronfan.advance()

    assert [(each.kind, each.fix) for each in problems(cronfan, "summary")] == [
        ("stale", "cronfan dismiss summary --period march")
    ]
    amendments.dismiss(app, "summary", "march")
    assert problems(cronfan, "summary") == []


@pytest.mark.parametrize("error", [Snooze(10), TimeoutError("the gateway")])
def test_calls_that_never_succeed_are_failing_until_one_does(app, stage, problems, error):
    down = [True]

    @app.job("charge", retry=Retry(attempts=50))
    def charge(ctx):
        if down:
            raise error

    cronfan = stage(app)
    charge.enqueue(key=1)
    cronfan.advance(seconds=30)
    assert problems(cronfan, "charge") == []
    cronfan.advance(seconds=PATIENCE + 60)
    (problem,) = problems(cronfan, "charge")
    assert problem.kind == "failing" and ("the gateway" in problem.message) != isinstance(error, Snooze)

    repairs.cancel(app, Selection("charge", key="1"))
    charge.enqueue(key=2, delay=5)
    assert problems(cronfan, "charge") == []
    cronfan.advance(seconds=6)
    assert kinds(problems(cronfan, "charge")) == ["failing"]
    down.clear()
    charge.enqueue(key=3)
    cronfan.advance()
    assert problems(cronfan, "charge") == []


def test_readers_of_results_and_followers_may_wait_for_a_healthy_parent(app, stage, problems):
    @app.job("bill", result=True)
    def bill(ctx) -> int:
        raise Snooze(3600)

    app.job("summary", after=bill)(lambda ctx: None)
    total = app.job("total")(lambda ctx: list(ctx.results(bill)))
    export = app.job("export")(lambda ctx: None)
    export.items(lambda scan: [Item(key) for key, _ in scan.results(bill)])
    cronfan = stage(app)
    for job in (bill, total, export):
        job.run("march")

    for seconds in (5, PATIENCE):
        cronfan.advance(seconds=seconds)
        assert [problems(cronfan, job) for job in app.jobs] == [[]] * 4
    assert [run.state for job in (total, export) for run in cronfan.runs(job)] == ["running", "fanning_out"]


def test_a_source_may_snooze_once_but_not_for_ever(app, stage, problems):
    bill = app.job("bill")(lambda ctx: None)

    @bill.items
    def customers(scan):
        raise Snooze(600)

    cronfan = stage(app)
    bill.run("march")
    cronfan.advance(seconds=599)
    assert problems(cronfan, "bill") == []
    cronfan.advance(seconds=2 * PATIENCE)
    assert [(each.kind, each.period) for each in problems(cronfan, "bill")] == [("failing", "march")]


def test_a_backlog_is_stalled_only_beyond_its_rate_and_not_by_a_pause(app, stage, problems):
    mail = app.job("mail", rate="1/h")(lambda ctx: None)
    cronfan = stage(app)
    mail.enqueue_many(map(Item, range(10)))
    cronfan.advance()
    for seconds, expected in ((0, []), (3599, []), (2 * PATIENCE, ["stalled"])):
        cronfan.advance(seconds=seconds, outage=True)
        assert kinds(problems(cronfan, "mail")) == expected

    controls.pause(app, "mail")
    paused_at = cronfan.now
    cronfan.advance(days=1, outage=True)
    assert [(each.kind, each.since) for each in problems(cronfan, "mail")] == [("paused", paused_at)]
    controls.resume(app, "mail")
    assert problems(cronfan, "mail") == []


def test_a_handler_that_reports_progress_does_not_count_as_hung(app, stage, problems):
    work = app.job("work")(lambda ctx: None)
    cronfan = stage(app)
    work.enqueue_many(map(Item, range(2)))
    _, (task,) = cronfan._store.claim(work, 1, None)
    cronfan.advance(seconds=PATIENCE, outage=True)
    assert [each.fix for each in problems(cronfan, "work")] == ["cronfan items work --state running"]

    with cronfan.database.write() as tx:
        running.save_progress(tx, {(task.item.id, task.origin.token): (1, 10)})
    assert problems(cronfan, "work") == []


def test_a_hung_call_stays_a_problem_while_other_items_succeed(app, stage, problems):
    work = app.job("work")(lambda ctx: None)
    cronfan = stage(app)
    cronfan._store.register(["work"], 4, "table")
    hung = work.enqueue(key="hangs")
    _, (task,) = cronfan._store.claim(work, 1, None)

    def after(**time):
        cronfan.advance(**time)
        work.enqueue()
        cronfan.advance()
        return problems(cronfan, "work")

    for _ in range(3):
        assert after(minutes=59) == []
        with cronfan.database.write() as tx:
            running.save_progress(tx, {(task.item.id, task.origin.token): (1, 10)})
    (problem,) = after(minutes=61)
    assert (problem.kind, problem.fix) == ("stalled", f"cronfan items work --id {hung.id}")
    assert "the item hangs" in problem.message and after(days=30) == [problem]

    cronfan._store._histograms["work"].observe(11 * 86_400)
    assert after() == []


@pytest.mark.parametrize("per_group", [None, 1])
def test_each_item_that_keeps_snoozing_is_named_while_others_succeed(app, stage, problems, per_group):
    @app.job("poll", per_group=per_group)
    def poll(ctx):
        if ctx.key in ("first", "second", "once"):
            raise Snooze(timedelta(days=9) if ctx.key == "once" else timedelta(hours=6))

    cronfan = stage(app)
    poll.enqueue(key="next month", delay=timedelta(days=30))

    def after(**time):
        cronfan.advance(**time)
        poll.enqueue()
        cronfan.advance()
        return [(each.kind, each.message.split()[6]) for each in problems(cronfan, "poll")]

    for key in ("once", "first", "second"):
        poll.enqueue(key=key, group="acme")
        assert after(hours=1) == []
    assert after(hours=21) == []
    assert after(hours=5) == [("failing", "first")]
    poll.cancel(keys=["first"])
    assert after() == [("failing", "second")]
    assert len(cronfan.sql("SELECT * FROM cronfan_snoozes")) == 2
    poll.cancel(keys=["second"])
    poll.retry(keys=["second"], state="cancelled")
    assert after(hours=23) == []


def test_runs_behind_one_that_finishes_nothing_are_overdue_and_name_its_item(app, stage, problems):
    stuck = ["4711"]

    @app.job("bill", schedule="0 13 * * *", covers="previous_day", catch_up="all")
    def bill(ctx):
        if ctx.key in stuck:
            raise Snooze(timedelta(days=3))

    bill.items(lambda scan: map(Item, (4710, 4711, 4712)))
    cronfan = stage(app)
    cronfan.advance(days=2)
    assert problems(cronfan, "bill") == []
    cronfan.advance(hours=2)
    bill.enqueue(key="succeeds")
    cronfan.advance()

    (problem,) = problems(cronfan, "bill")
    assert (problem.kind, problem.period) == ("overdue", "2026-03-10")
    assert problem.fix == "cronfan items bill --period 2026-03-09 --key 4711"
    stuck.clear()
    cronfan.drain()
    assert problems(cronfan, "bill") == [] and {run.state for run in cronfan.runs(bill)} == {"succeeded"}


def test_a_catch_up_that_moves_at_its_rate_is_no_problem(app, stage, problems):
    bill = app.job("bill", schedule="* * * * *", catch_up="all", rate="6/h")(lambda ctx: None)
    bill.items(lambda scan: map(Item, range(4)))
    cronfan = stage(app)
    cronfan.advance(minutes=5, outage=True)
    for _ in range(6):
        cronfan.advance(minutes=9)
        assert problems(cronfan, "bill") == []
    assert [run.state for run in cronfan.runs(bill)][-3:] == ["pending", "running", "succeeded"]


def test_a_long_call_that_reports_progress_may_hold_up_later_periods(app, stage, problems):
    export = app.job("export", schedule="0 * * * *", catch_up="all")(lambda ctx: None)
    cronfan = stage(app)
    cronfan._run_items = lambda: 0
    cronfan.advance(hours=1)
    _, (task,) = cronfan._store.claim(export, 1, None)
    for done in range(6):
        cronfan.advance(minutes=50)
        assert problems(cronfan, "export") == []
        with cronfan.database.write() as tx:
            running.save_progress(tx, {(task.item.id, task.origin.token): (done, 10)})

    cronfan.advance(minutes=62)
    assert kinds(problems(cronfan, "export")) == ["overdue", "stalled"]


def test_a_run_that_the_leader_does_not_finish_shows_while_other_items_succeed(app, stage, problems):
    work = app.job("work")(lambda ctx: None)
    cronfan = stage(app)
    cronfan._run_items = lambda: 0
    work.run("march")
    cronfan.advance()
    for seconds, expected in ((3600, []), (PATIENCE, ["stalled"])):
        cronfan.advance(seconds=seconds, outage=True)
        work.enqueue()
        cronfan._run_batch("work", None)
        assert kinds(problems(cronfan, "work")) == expected


def test_a_leader_that_holds_its_lease_and_does_nothing(app, stage, problems):
    app.job("hourly", schedule="30 * * * *", catch_up="all")(lambda ctx: None)
    app.job("manual")(lambda ctx: None)

    @app.job("drained")
    def drained(ctx):
        raise Snooze(5)

    cronfan = stage(app)
    drained.run("march")
    cronfan.advance()
    repairs.cancel(app, Selection("drained", key="march"))
    app.jobs["manual"].run("march")
    assert [problems(cronfan, job) for job in app.jobs] == [[]] * 3

    cronfan.advance(hours=1, outage=True)
    messages = [each.message for job in app.jobs for each in problems(cronfan, job)]
    assert [message.split()[4] for message in messages] == ["plan", "start", "finish"]
    cronfan.sql("UPDATE cronfan_jobs SET definition = '[' WHERE name = 'manual'")
    assert kinds(problems(cronfan, "manual")) == ["unplannable"]
