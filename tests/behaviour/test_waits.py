"""Waiting for other jobs' runs and results: never a short total, and never a wait without an end or a problem."""

import shlex
from datetime import timedelta

import pytest
from sqlalchemy import event, text

from cronfan import Item, Reject, Snooze
from cronfan.admin.status import status
from cronfan.store.schema.tables import heartbeats, lease
from cronfan_tools.cli import app_option, main

DAILY = {"schedule": "0 0 * * *", "covers": "previous_day", "catch_up": "all"}
BROKEN = Reject("no meter")


def seen(cronfan):
    """With a living leader and worker, once cronfan's patience is over."""
    cronfan.advance(seconds=61, outage=True)
    cronfan.advance()
    with cronfan.database.write() as tx:
        tx.execute(heartbeats.update().values(heartbeat_at=tx.now))
        tx.execute(lease.update().values(expires_at=tx.now + timedelta(seconds=1)))
    return {job.name: job for job in status(cronfan.app).jobs}


def fixes(cronfan, job):
    return [(problem.kind, problem.fix) for problem in seen(cronfan)[job].problems]


@pytest.fixture
def command(monkeypatch):
    """Runs a printed command on the stage's app, and then all that follows from it."""

    def run(cronfan, line):
        monkeypatch.setattr(app_option, "load_app", lambda *_, **__: cronfan.app)
        with pytest.raises(SystemExit) as ended:
            main([*shlex.split(line)[1:], "--app", "jobs:app"])
        assert not ended.value.code
        cronfan.drain()

    return run


class Usage:
    """Ten customers use 100 each, and the last is broken until it is mended."""

    def __init__(self, app, error=BROKEN, **options):
        self.error, self.totals = error, []

        @app.job("usage", result=True, **options)
        def usage(ctx) -> int:
            if ctx.key == "9" and self.error:
                raise self.error.with_traceback(None)
            return 100

        usage.items(lambda scan: map(Item, range(10)))
        self.job = usage

    def add_up(self, ctx):
        self.totals.append(sum(cents for _, cents in ctx.results(self.job)))

    def add_up_in_session(self, ctx):
        ctx.session.execute(text("SELECT 1"))
        self.add_up(ctx)


@pytest.mark.parametrize("reader", ["handler", "session", "source"])
def test_a_reader_without_after_waits_out_a_failure_and_is_stale_after_a_repair(app, stage, command, reader):
    usage = Usage(app)
    handlers = {"handler": usage.add_up, "session": usage.add_up_in_session, "source": lambda ctx: None}
    invoice = app.job("invoice")(handlers[reader])
    if reader == "source":
        invoice.items(lambda scan: usage.add_up(scan) or [Item(1)])
    cronfan = stage(app)
    cronfan.run(usage.job, "march")
    cronfan.run(invoice, "march")

    waiting = seen(cronfan)["invoice"]
    assert (usage.totals, waiting.problems, waiting.waiting) == ([], [], [{"period": "march", "for": ["usage"]}])
    command(cronfan, "cronfan dismiss usage --period march")
    assert (usage.totals, fixes(cronfan, "invoice")) == ([900], [])

    usage.error = None
    command(cronfan, "cronfan retry usage --period march")
    ((kind, fix),) = fixes(cronfan, "invoice")
    assert kind == "stale" and cronfan.runs(invoice)[0].stale
    command(cronfan, fix)
    assert (usage.totals, fixes(cronfan, "invoice")) == ([900, 1000], [])


def test_a_follower_with_each_gets_its_parents_whole_total_and_is_stale_when_another_item_changes(app, stage, command):
    usage = Usage(app)
    share = app.job("share", each=usage.job)(lambda ctx, cents: usage.add_up(ctx))
    app.job("mail", each=share)(lambda ctx, cents: None)
    cronfan = stage(app)
    cronfan.run(usage.job, "march")
    assert usage.totals == []

    usage.error = None
    command(cronfan, "cronfan retry usage --period march")
    assert (usage.totals, fixes(cronfan, "share")) == ([1000] * 10, [])

    command(cronfan, "cronfan enqueue usage --period march --key late")
    ((kind, fix),) = fixes(cronfan, "share")
    command(cronfan, fix)
    assert (kind, usage.totals[10:], fixes(cronfan, "share")) == ("stale", [1100] * 12, [])


@pytest.mark.parametrize("read", ["usage", "copy"])
@pytest.mark.parametrize(("accept", "total"), [(False, 1000), (True, 900)])
def test_a_reader_of_a_cancelled_run_is_stalled(app, stage, command, read, accept, total):
    usage, totals = Usage(app, Snooze(3600)), []

    @app.job("copy", each=usage.job, result=True)
    def copy(ctx, cents: int) -> int:
        return cents

    invoice = app.job("invoice")(lambda ctx: totals.append(sum(cents for _, cents in ctx.results(app.jobs[read]))))
    cronfan = stage(app)
    usage.job.run("march")
    cronfan.advance()
    usage.job.cancel("march")
    cronfan.run(invoice, "march")

    (problem,) = seen(cronfan)["invoice"].problems
    assert (problem.kind, totals) == ("stalled", [])
    usage.error = None
    command(cronfan, problem.message.split("`")[1] if accept else problem.fix)
    assert (totals, fixes(cronfan, "invoice")) == ([total], [])


def test_a_change_between_a_read_and_its_readers_end_makes_it_stale(app, stage):
    usage = Usage(app, None)

    @app.job("invoice")
    def invoice(ctx):
        usage.add_up(ctx)
        usage.job.enqueue(key="late", period="march", detached=True)

    cronfan = stage(app)
    cronfan.run(usage.job, "march")
    cronfan.run(invoice, "march")
    assert (usage.totals, fixes(cronfan, "invoice")) == ([1000], [("stale", "cronfan redo invoice --period march")])


def test_a_hook_reads_a_run_as_it_ended(app, stage):
    usage = Usage(app)
    usage.job.on_finish(lambda ctx, run: usage.add_up(ctx))
    stage(app).run(usage.job, "march")
    assert usage.totals == [900]


def test_readers_of_each_other_are_stalled(app, stage):
    def reading(other):
        def handle(ctx) -> int:
            return len(list(ctx.results(app.jobs[other])))

        return handle

    jobs = [app.job(name, result=True)(reading(other)) for name, other in ("ab", "ba")]
    cronfan = stage(app)
    for job in jobs:
        job.run("march")
    cronfan.advance()
    assert fixes(cronfan, "a") == [("stalled", "cronfan cancel a --period march")]


def test_a_pruned_summary_of_a_dismissed_run_is_stale_after_a_retry(app, stage, command):
    usage = Usage(app)
    summary = app.job("summary", keep=60)(usage.add_up)
    cronfan = stage(app)
    cronfan.run(usage.job, "march")
    usage.job.dismiss("march")
    cronfan.run(summary, "march")
    cronfan.advance(days=1)
    assert cronfan.runs(summary)[0].pruned

    usage.error = None
    command(cronfan, "cronfan retry usage --period march")
    ((kind, fix),) = fixes(cronfan, "summary")
    command(cronfan, fix)
    assert (kind, fixes(cronfan, "summary")) == ("stale", [])


def test_results_are_kept_while_their_reader_is_stale(app, stage):
    usage = Usage(app, None, keep=60)
    invoice = app.job("invoice")(usage.add_up)
    cronfan = stage(app)
    cronfan.run(usage.job, "march")
    cronfan.run(invoice, "march")
    usage.job.enqueue(key="late", period="march")
    cronfan.advance(days=1)
    invoice.redo("march")
    cronfan.drain()
    cronfan.advance(days=1)
    assert usage.totals == [1000, 1100] and cronfan.runs(usage.job)[0].pruned
    assert cronfan.sql("SELECT * FROM cronfan_result_reads") == []


def join(app, **options):
    """A summary after a and after c, which b feeds."""
    a, b = (app.job(name, **options)(lambda ctx: None) for name in "ab")
    c = app.job("c", each=b)(lambda ctx: None)
    return a, app.job("summary", after=[a, c])(lambda ctx: None)


@pytest.mark.parametrize(("options", "period"), [({}, "march"), (DAILY, "2026-01-05")])
def test_a_wait_for_a_parent_that_will_get_no_run_is_stalled_until_it_is_run(app, stage, command, options, period):
    a, summary = join(app, **options)
    cronfan = stage(app)
    cronfan.run(a, period)

    assert fixes(cronfan, "summary") == [("stalled", f"cronfan run b --period {period}")]
    command(cronfan, f"cronfan run b --period {period}")
    assert fixes(cronfan, "summary") == [] and period in cronfan.periods(summary)


def test_a_wait_for_a_period_that_a_parent_cannot_have_is_dismissed_as_a_skip(app, stage, command):
    a, summary = join(app, **DAILY)
    cronfan = stage(app)
    extra = cronfan.run(a, "2026-03-09", extra=True).period

    ((kind, fix),) = fixes(cronfan, "summary")
    command(cronfan, fix)
    a.redo(extra)
    cronfan.drain()
    after = seen(cronfan)["summary"]
    assert (kind, after.problems, after.waiting) == ("stalled", [], [])
    assert (extra, "skipped") in [(entry.period, entry.outcome) for entry in summary.history(extra)]


def test_a_wait_for_a_parent_that_is_yet_to_come_is_no_problem(app, stage):
    a = app.job("a", **DAILY)(lambda ctx: None)
    b = app.job("b", **DAILY | {"schedule": "0 6 * * *"})(lambda ctx: None)
    summary = app.job("summary", after=[a, b])(lambda ctx: None)
    cronfan = stage(app)
    cronfan.advance("2026-03-11T01:00:00Z")
    waits = [{"period": "2026-03-10", "for": ["b"]}]
    assert (fixes(cronfan, "summary"), seen(cronfan)["summary"].waiting) == ([], waits)

    b.pause()
    cronfan.advance(days=2)
    assert (fixes(cronfan, "summary"), len(seen(cronfan)["summary"].waiting)) == ([], 3)
    b.resume(skip_missed=True)
    assert seen(cronfan)["summary"].waiting == [{"period": "2026-03-12", "for": ["b"]}]
    cronfan.advance(days=3)
    assert len(cronfan.sql("SELECT * FROM cronfan_open_joins")) == 1 and "2026-03-14" in cronfan.periods(summary)


def test_status_takes_the_same_statements_for_any_number_of_waiting_followers(new_app, stage):
    counts = []
    for number in (1, 4):
        app = new_app()
        a, _ = join(app)
        for n in range(number):
            app.job(f"follower{n}", after=["a", "b"])(lambda ctx: None)
        cronfan = stage(app)
        for n in range(2 * number):
            cronfan.run(a, f"{number}.{n}")
        statements = []
        event.listen(cronfan.database.engine(), "after_cursor_execute", lambda *_, into=statements: into.append(1))
        assert status(app).jobs[-1].waiting
        counts.append(len(statements))
    assert counts[0] == counts[1]
