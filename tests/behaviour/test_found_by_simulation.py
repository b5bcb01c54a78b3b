"""Races between repairs, each of which once broke a promise of the simulation."""

import pytest

from tests.behaviour.month_end import FEBRUARY, MONTHLY, MonthEnd
from tests.behaviour.test_claims import claim, new_worker
from tests.behaviour.test_stored_intent import killed_after


def start_until(stage, app, shop, job):
    """Run the month end as far as it goes without that job."""
    harness = shop.start(stage, app, drain=False)
    job.pause()
    harness.drain()
    return harness


def begin_item(harness, job, key):
    """Resume the job and claim one item. Returns a function that runs it and stores the outcome."""
    job.resume()
    worker = new_worker(harness)
    (task,) = claim(worker, job, [job.get(key, FEBRUARY).id])

    def finish():
        harness._execute(task)
        worker.record(job.name, [task])

    return finish


def change_bill(harness, shop, cents, followers):
    shop.cents[1] = cents
    harness.advance(60, outage=True)
    shop.bill.redo(FEBRUARY, followers=followers)
    harness.drain()


def test_a_summary_stays_stale_if_its_redo_is_cancelled_before_it_reaches_the_item(app, stage):
    shop = MonthEnd(app, customers=1)
    harness = shop.start(stage, app)
    change_bill(harness, shop, 150, "all")

    with killed_after(harness.database, 2):
        shop.summary.redo(FEBRUARY)
    shop.summary.cancel(FEBRUARY)
    harness.drain()
    assert (shop.totals, shop.stale()) == ([100], ["summary"])

    shop.summary.redo(FEBRUARY)
    harness.drain()
    assert (shop.totals, shop.stale()) == ([100, 150], [])


@pytest.mark.parametrize("named", [False, True])
def test_a_summary_that_was_running_during_a_repair_is_stale_or_redone(app, stage, named):
    shop = MonthEnd(app, customers=1)
    harness = shop.start(stage, app)
    shop.summary.redo(FEBRUARY)
    worker = new_worker(harness)
    (task,) = claim(worker, shop.summary, [shop.summary.get(FEBRUARY, FEBRUARY).id])
    harness._execute(task)

    change_bill(harness, shop, 150, ["pdf", "mail", "summary"] if named else "all")
    if not named:
        shop.summary.redo(FEBRUARY)
    worker.record("summary", [task])
    harness.drain()

    assert (shop.totals[-1], shop.stale()) == ((150, []) if named else (100, ["summary"]))


@pytest.mark.parametrize("keys", [None, 1])
def test_a_cancel_calls_off_the_redo_that_waits_for_a_running_attempt(app, stage, keys):
    shop = MonthEnd(app, customers=1)
    harness = start_until(stage, app, shop, shop.mail)
    finish = begin_item(harness, shop.mail, 1)
    change_bill(harness, shop, 150, "all")

    shop.mail.cancel(FEBRUARY, keys=keys)
    finish()
    harness.drain()

    assert (shop.mails, shop.stale()) == (["1-100.pdf"], ["mail"])


@pytest.mark.parametrize("retried", [False, True])
def test_a_cancelled_follower_stays_cancelled_when_its_parents_result_goes_and_comes_back(app, stage, retried):
    shop = MonthEnd(app, customers=1)
    harness = start_until(stage, app, shop, shop.pdf)
    shop.pdf.cancel(FEBRUARY, keys=1)
    shop.pdf.resume()

    change_bill(harness, shop, 0, None)
    if retried:
        shop.pdf.retry(FEBRUARY, state="cancelled")
    change_bill(harness, shop, 150, None)

    assert shop.mails == (["1-150.pdf"] if retried else [])


def test_a_summary_that_was_run_by_hand_is_stale_once_a_parent_starts(app, stage):
    app.job("export", **MONTHLY)(lambda ctx: None)
    shop = MonthEnd(app, customers=1)
    report = app.job("report", after=["export", shop.mail])(lambda ctx: None)
    harness = start_until(stage, app, shop, shop.bill)
    assert harness.run(report, FEBRUARY).state == "succeeded"

    shop.bill.resume()
    harness.drain()

    assert (shop.mails, harness.runs(report)[0].stale) == (["1-100.pdf"], True)


def test_a_reader_waits_while_a_repair_has_left_the_run_failed(app, stage):
    shop = MonthEnd(app, customers=2)
    harness = shop.start(stage, app)
    shop.failing.add(("bill", 1))
    shop.bill.redo(FEBRUARY, keys=[1], followers="none")
    harness.drain()

    shop.summary.redo(FEBRUARY)
    harness.advance(10)
    assert shop.totals == [300]

    shop.failing.clear()
    shop.bill.retry(FEBRUARY)
    harness.drain()
    assert shop.totals == [300, 300]


def test_an_item_that_was_handed_back_unstarted_takes_its_parents_new_result(app, stage):
    shop = MonthEnd(app, customers=1)
    harness = start_until(stage, app, shop, shop.mail)
    shop.mail.resume()
    worker = new_worker(harness)
    (task,) = claim(worker, shop.mail, [shop.mail.get(1, FEBRUARY).id])
    shop.mail.pause()
    task.hand_back()
    worker.record("mail", [task])

    change_bill(harness, shop, 150, ["pdf"])
    shop.mail.resume()
    harness.drain()
    assert (shop.mails, shop.stale()) == (["1-150.pdf"], [])
