"""Problems as the stored state gives them, on every database."""

import shlex
from datetime import timedelta

import pytest

from cronfan import Item, Reject, Retry, Snooze
from cronfan.admin import amendments, controls, repairs
from cronfan.admin.reports import Selection
from cronfan.admin.status import status
from cronfan.store import running
from cronfan.store.counting import Cap
from cronfan.store.tables import leader, workers

PATIENCE = 61


@pytest.fixture
def problems():
    """Gives a job's problems, as they are with a living leader and worker."""

    def read(cronfan, job):
        cronfan._store.save_durations()
        with cronfan.database.write() as tx:
            tx.execute(workers.update().values(heartbeat_at=tx.now))
            tx.execute(leader.update().values(expires_at=tx.now + timedelta(seconds=1)))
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
