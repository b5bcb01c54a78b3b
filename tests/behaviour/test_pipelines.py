"""Jobs that follow others, item by item or run by run, and the results that pass between them."""

import pytest

from cronfan import Item, Reject, Retry, UsageError
from cronfan.admin import reports
from cronfan.admin.status import status
from cronfan_scheduler.runs import PASSES
from tests.behaviour.month_end import FEBRUARY, MONTHLY, Billed, MonthEnd

USUAL_SETUPS = ["sqlite", "postgres+rabbitmq"]


def waiting(app, job):
    return next(each.waiting for each in status(app).jobs if each.name == job)


def skips(app, job):
    return [(skip.first, skip.reason) for skip in reports.skipped(app, job)]


def test_each_customer_passes_every_stage_once_and_the_summary_has_the_total(app, stage):
    shop = MonthEnd(app, customers=250)
    shop.cents[7] = 0
    harness = shop.start(stage, app, twice=True)

    invoiced = [number for number in shop.customers if number != 7]
    assert shop.states() == ["succeeded"] * 4
    assert [shop.effects(job) for job in ("bill", "pdf", "mail")] == [shop.customers, invoiced, invoiced]
    assert set(shop.totals) == {100 * sum(invoiced)} and len(harness.runs("summary")) == 1
    assert shop.bill.get(3, FEBRUARY).result == shop.pdf.get(3, FEBRUARY).payload == Billed(3, 300)
    assert shop.stale() == []


def test_a_dead_bill_holds_back_only_its_own_mail_and_a_retry_reaches_the_end(app, stage):
    shop = MonthEnd(app)
    shop.failing.add(("bill", 2))
    harness = shop.start(stage, app)

    assert shop.states() == ["failed", "failed", "failed", None] and shop.effects("mail") == [1, 3, 4]
    assert harness.runs("pdf")[0].error == "The run of bill, which it follows, failed"
    assert waiting(app, "summary") == [{"period": FEBRUARY, "for": ["bill", "mail"]}]

    shop.failing.clear()
    assert shop.bill.retry().items == 1
    assert shop.states() == ["running", "fanning_out", "fanning_out", None]
    harness.drain()

    assert shop.states() == ["succeeded"] * 4 and shop.effects("mail") == [1, 2, 3, 4]
    assert (shop.totals, waiting(app, "summary"), harness.runs("pdf")[0].error) == ([1000], [], None)


def test_enqueued_items_are_followed_too_and_a_parent_without_results_passes_its_payload(app, stage):
    seen = []
    export = app.job("export")(lambda ctx, order: "ignored")
    for name in ("archive", "notify"):
        app.job(name, each=export)(lambda ctx, order: seen.append((ctx.job, ctx.key, ctx.period, order)))
    stage(app)

    export.enqueue({"id": 7}, key=7)

    assert app.jobs["notify"].wait(7).state == "done" and export.get(7).result is None
    assert sorted(seen) == [("archive", "7", None, {"id": 7}), ("notify", "7", None, {"id": 7})]
    with pytest.raises(UsageError, match="gets its items from 'export'"):
        app.jobs["notify"].enqueue({"id": 8})


@pytest.mark.parametrize(
    "value, cause", [("seven", "does not fit"), (["x" * 2**20], "at most 1 MiB")], ids=["type", "size"]
)
def test_a_result_that_cannot_be_stored_fails_the_attempt_with_its_writes(app, stage, value, cause):
    @app.job("render", result=True, retry=Retry(attempts=2))
    async def render(ctx) -> list[str]:
        await ctx.with_session(lambda session: log.enqueue(session=session))
        return value

    log = app.job("log")(lambda ctx: None)
    app.job("send", each=render)(lambda ctx: None)
    harness = stage(app)

    item = render.wait(id=render.enqueue().id)

    assert (item.state, item.attempts, item.result) == ("dead", 2, None) and cause in item.last_error
    assert harness.items("log") == harness.items("send") == []


def test_cancelling_never_flows_downstream_and_arrivals_in_a_cancelled_run_wait_for_retry(app, stage):
    shop = MonthEnd(app, rate="1/h")
    harness = shop.start(stage, app, drain=False)
    harness.drain(wait=False)
    assert shop.mail.cancel(FEBRUARY).periods == [FEBRUARY]
    shop.pdf.pause()
    harness.advance(minutes=61)
    assert shop.bill.cancel(FEBRUARY).items == 2
    shop.pdf.resume()
    harness.drain()

    assert shop.states() == ["cancelled", "cancelled", "cancelled", None]
    assert (shop.effects("pdf"), shop.effects("mail")) == ([1, 2], [1])
    assert skips(app, "summary") == [(FEBRUARY, "parent_cancelled")]

    assert shop.mail.retry(FEBRUARY, state="cancelled").items == 1
    assert shop.bill.retry(FEBRUARY, state="cancelled").items == 2
    harness.drain()

    assert shop.states() == ["succeeded"] * 4 and shop.effects("mail") == [1, 2, 3, 4]
    assert (shop.totals, skips(app, "summary")) == ([1000], [])


def test_a_dismissed_parent_gives_a_skip_that_is_withdrawn_if_it_succeeds_after_all(app, stage):
    shop = MonthEnd(app)
    shop.failing.add(("bill", 2))
    harness = shop.start(stage, app)

    assert (shop.bill.dismiss(FEBRUARY), shop.bill.dismiss(FEBRUARY)) == (["failed_run"], [])
    assert [harness.runs(job)[0].dismissed for job in ("bill", "pdf", "mail")] == [True] * 3
    assert (skips(app, "summary"), waiting(app, "summary")) == ([(FEBRUARY, "parent_dismissed")], [])

    shop.failing.clear()
    shop.bill.retry()
    harness.drain()
    assert (shop.totals, skips(app, "summary"), harness.runs("mail")[0].dismissed) == ([1000], [], False)


def test_a_skipped_period_is_skipped_all_the_way_down(app, stage):
    shop = MonthEnd(app, catch_up="latest", start="2026-01-01")
    shop.start(stage, app)

    assert [skips(app, job) for job in ("pdf", "mail", "summary")] == [[("2025-12", "parent_skipped")]] * 3
    assert shop.totals == [1000]


def test_yesterdays_code_loses_no_follower_and_a_missing_result_is_no_none(new_app, stage):
    today = new_app()
    shop = MonthEnd(today)
    harness = shop.start(stage, today, drain=False)
    for _, run_pass in PASSES:
        run_pass(harness.term, harness._error_log)

    yesterday = new_app()
    yesterday.job("bill", **MONTHLY)(lambda ctx: None).items(lambda scan: [Item(1, 1), Item(2, 2)])
    stage(yesterday).drain()
    today = new_app()
    shop = MonthEnd(today)
    harness = shop.start(stage, today)

    assert [(item.state, "stored no result" in item.last_error) for item in harness.items("pdf")] == [
        ("dead", True)
    ] * 2
    assert shop.pdf.retry().items == 0
    shop.bill.redo(FEBRUARY)
    harness.drain()
    assert shop.states() == ["succeeded"] * 4 and sorted(shop.mails) == ["1-100.pdf", "2-200.pdf"]


def test_a_follower_that_is_added_later_starts_with_the_next_run(new_app, stage):
    def deploy(*followers):
        app = new_app()
        app.job("bill", **MONTHLY)(lambda ctx: None).items(lambda scan: [Item(1)])
        for name in followers:
            app.job(name, each="bill")(lambda ctx: None)
        return app

    stage(deploy()).drain()
    harness = stage(deploy("mail"))
    harness.advance(days=25)
    assert harness.periods("mail") == ["2026-03"]

    assert harness.run("mail", FEBRUARY).counts.done == 1


def test_a_reader_is_snoozed_rather_than_given_a_short_total(app, stage):
    totals, late = [], [900]

    @app.job("bill", result=True)
    def bill(ctx) -> int:
        return int(ctx.key)

    bill.items(lambda scan: map(Item, range(100)))

    @app.job("summary", after=bill, retry=Retry(attempts=1))
    def summary(ctx):
        total = 0
        for _, cents in ctx.results(bill):
            total += cents
            if late:
                bill.enqueue(key=late.pop(), period="once", detached=True)
        totals.append(total)

    harness = stage(app)
    harness.run(bill, "once")

    (run,) = harness.runs(summary)
    assert (totals, run.state, run.stale) == ([sum(range(100)) + 900], "succeeded", False)


def test_a_source_reads_results_and_wrong_reads_say_why(app, stage):
    shop, reminded = MonthEnd(app), []
    remind = app.job("remind", after=shop.bill)(lambda ctx, cents: reminded.append((ctx.key, cents)))
    remind.items(lambda scan: (Item(key, bill.cents) for key, bill in scan.results(shop.bill) if bill.cents > 200))

    def read(ctx, job):
        try:
            list(ctx.results(app.jobs[job]))
        except UsageError as error:
            raise Reject(error) from None

    reader = app.job("reader", result=True)(read)
    reader.items(lambda scan: [Item(job, job) for job in ("mail", "reader", "bill")])
    harness = shop.start(stage, app)
    harness.run(reader, "2020-01")

    assert sorted(reminded) == [("3", 300), ("4", 400)]
    assert "keeps no results" in reader.get("mail", "2020-01").last_error
    assert "cannot end before" in reader.get("reader", "2020-01").last_error
    assert "has no run for '2020-01'" in reader.get("bill", "2020-01").last_error
    assert "read by period" in reader.wait(id=reader.enqueue("bill").id).last_error


def test_a_pipeline_is_pruned_together_and_then_refuses_repairs_and_readers(app, stage):
    shop = MonthEnd(app, keep=60)
    harness = shop.start(stage, app)
    harness.advance(days=2)
    assert len(harness.items("bill")) == 4

    shop.bill.pause()
    harness.advance(days=30)
    assert [harness.items(job) for job in ("bill", "pdf", "mail", "summary")] == [[]] * 4
    entries = len(harness.audit())
    for repair in (
        lambda: shop.bill.redo(FEBRUARY),
        lambda: shop.bill.rescan(FEBRUARY),
        lambda: shop.bill.retry(FEBRUARY),
        lambda: shop.bill.enqueue(9, key=9, period=FEBRUARY),
        lambda: list(shop.bill._results(app.jobs["bill"].definition.timetable.find(FEBRUARY), "summary")),
    ):
        with pytest.raises(UsageError, match="pruned"):
            repair()
    assert (shop.states(), len(harness.audit())) == (["succeeded"] * 4, entries)
