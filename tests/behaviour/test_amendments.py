"""Putting a finished month right, and the history and audit trail that tell of it."""

import hashlib

import pytest

from cronfan import Consequence, Item, Reject, Retry, UsageError
from tests.behaviour.month_end import FEBRUARY, MONTHLY, MonthEnd
from tests.behaviour.test_claims import claim, new_worker


def test_redo_remakes_only_what_is_named_and_the_rest_is_stale_until_it_is_redone(app, stage):
    shop = MonthEnd(app)
    harness = shop.start(stage, app)
    shop.cents |= {1: 150, 2: 250}
    shop.mails.clear()

    with pytest.raises(UsageError, match="pdf already ran"):
        shop.bill.redo(FEBRUARY, keys=[1, 2])
    preview = shop.bill.redo(FEBRUARY, keys=[1, 2], followers=[shop.pdf], dry_run=True)
    assert (preview.items, harness.audit()) == (2, [])
    assert sorted(preview.followers, key=lambda each: each.job) == [
        Consequence("mail", "stale", 2),
        Consequence("pdf", "redone", 2),
        Consequence("summary", "stale", None),
    ]

    assert shop.bill.redo(FEBRUARY, keys=[1, 2], followers=["pdf"], by="ada") == preview
    harness.drain()
    assert (shop.effects("bill", 1), shop.effects("pdf", 1), shop.mails) == ([1, 2], [1, 2], [])
    assert (shop.states(), shop.stale(), shop.totals) == (["succeeded"] * 4, ["mail", "summary"], [1000])
    assert [(entry.outcome, entry.stale) for entry in shop.mail.history(1)] == [("done", True)]

    assert shop.mail.redo(stale=True).items == 2
    assert shop.summary.redo(FEBRUARY).waits_for == ["mail"]
    harness.drain()
    assert (sorted(shop.mails), shop.totals, shop.stale()) == (["1-150.pdf", "2-250.pdf"], [1000, 1100], [])
    assert set(shop.idempotency_keys.values()) == {1}
    assert hashlib.sha256(b'["cronfan","bill","2026-02","1",1]').hexdigest() in shop.idempotency_keys
    first = harness.audit()[-1]
    assert (first.actor, first.via, first.action, first.job) == ("ada", "python", "redo", "bill")
    assert (first.period, first.filters, first.items) == (FEBRUARY, {"keys": ["1", "2"], "followers": ["pdf"]}, 2)


@pytest.mark.parametrize("followers", ["all", ["pdf", "mail", "summary"]], ids=["all", "by name"])
def test_redo_with_every_follower(app, stage, followers):
    shop = MonthEnd(app)
    harness = shop.start(stage, app)
    shop.cents[1] = 150

    shop.bill.redo(FEBRUARY, keys=1, followers=followers)
    harness.drain()

    assert (shop.mails[4:], shop.states()) == (["1-150.pdf"], ["succeeded"] * 4)
    # A job that follows with `after` is redone only when it is named.
    assert (shop.totals, shop.stale()) == (([1000], ["summary"]) if followers == "all" else ([1000, 1050], []))


def test_followers_that_have_not_run_need_no_permission(app, stage):
    shop = MonthEnd(app)
    shop.cents[1] = 0
    harness = shop.start(stage, app, drain=False)
    shop.pdf.pause()
    harness.drain()
    shop.cents = {2: 250, 3: 0}

    assert shop.bill.redo(FEBRUARY).items == 4
    harness.drain()
    shop.pdf.resume()
    harness.drain()

    assert sorted(shop.mails) == ["1-100.pdf", "2-250.pdf", "4-400.pdf"]
    assert shop.pdf.get(3, FEBRUARY).state == "cancelled"
    assert (shop.states(), shop.totals, shop.stale()) == (["succeeded"] * 4, [750], [])


def test_a_named_follower_is_redone_after_its_running_attempt(app, stage):
    shop = MonthEnd(app, customers=1)
    harness = shop.start(stage, app, drain=False)
    shop.pdf.pause()
    harness.drain()
    shop.pdf.resume()
    slow = new_worker(harness)
    (task,) = claim(slow, shop.pdf, [shop.pdf.get(1, FEBRUARY).id])
    shop.cents[1] = 150

    shop.bill.redo(FEBRUARY, followers="all")
    harness.drain()
    assert (shop.pdf.get(1, FEBRUARY).state, shop.pdf.get(1, FEBRUARY).generation) == ("running", 0)
    harness._execute(task)
    slow.record("pdf", [task])
    harness.drain()

    assert (shop.effects("pdf", 0), shop.effects("pdf", 1), shop.mails[-1]) == ([1], [1], "1-150.pdf")
    assert (shop.states(), shop.totals, shop.stale()) == (["succeeded"] * 4, [150], [])


@pytest.mark.parametrize("how", ["rescan", "enqueue"])
def test_a_late_customer_goes_through_every_stage(app, stage, how):
    shop = MonthEnd(app)
    harness = shop.start(stage, app)
    assert shop.bill.history(5)[0].outcome == "not_in_source"
    shop.bill.rescan(FEBRUARY)
    harness.drain()
    assert (shop.states(), shop.stale()) == (["succeeded"] * 4, [])

    if how == "rescan":
        shop.customers.append(5)
        assert [each.effect for each in shop.bill.rescan(FEBRUARY).followers].count("follows") == 2
    else:
        with harness.session() as session:
            assert shop.bill.enqueue(5, key=5, period=FEBRUARY, session=session).created
            session.commit()
        assert not shop.bill.enqueue(5, key=5, period=FEBRUARY).created
    harness.drain()

    assert [shop.effects(job) for job in ("bill", "pdf", "mail")] == [[1, 2, 3, 4, 5]] * 3
    assert (shop.states(), shop.stale(), shop.totals) == (["succeeded"] * 4, ["summary"], [1000])
    assert (shop.summary.dismiss(FEBRUARY), shop.stale()) == (["stale"], [])
    assert [(entry.action, entry.items) for entry in harness.audit()] == [("dismiss", 0), (how, 1), ("rescan", 0)]


def test_a_repair_that_makes_no_sense_changes_nothing(app, stage):
    shop = MonthEnd(app)
    harness = shop.start(stage, app)
    harness.advance(days=25)

    for repair, message in [
        (lambda: shop.bill.redo(), "Say what to redo"),
        (lambda: shop.bill.redo(keys=1, followers="none"), "in 2 periods"),
        (lambda: shop.bill.redo(FEBRUARY, keys=[]), "Name 1 to"),
        (lambda: shop.bill.redo(FEBRUARY, followers=["pdfs"]), "did you mean 'pdf'"),
        (lambda: shop.bill.redo(FEBRUARY, followers=["mail"]), "cannot be redone without"),
        (lambda: shop.bill.redo("2025-01"), "has no run"),
        (lambda: shop.summary.rescan(FEBRUARY), "has no source"),
        (lambda: shop.bill.enqueue(5, period=FEBRUARY), "needs its key"),
        (lambda: shop.bill.cancel(), "Say what to cancel"),
        (lambda: shop.bill.retry(state="lost"), "never 'lost'"),
        (lambda: shop.bill.pause(by=" "), "audit trail"),
    ]:
        with pytest.raises(UsageError, match=message):
            repair()
    assert (shop.states(), harness.audit()) == (["succeeded"] * 4, [])


def test_history_accounts_for_every_period(app, stage):
    @app.job("bill", retry=Retry(attempts=1), **MONTHLY | {"start": "2026-01-01", "keep": 70 * 86400})
    def bill(ctx):
        if ctx.period.key == "2026-03":
            raise Reject("card expired")

    @bill.items
    def customers(scan):
        if scan.period.key == "2026-04":
            raise ConnectionError("CRM down")
        return [Item(1)] if scan.period.key == "2026-05" else [Item(1), Item(4711)]

    mail = app.job("mail", each=bill)(lambda ctx: None)
    harness = stage(app, "2026-01-02")
    harness.drain()
    bill.pause()
    harness.advance("2026-03-02")
    bill.resume(skip_missed=True)
    harness.advance("2026-07-02")
    bill.pause()
    harness.advance("2026-08-02")
    bill.enqueue(key=4711)

    assert [(entry.period, entry.outcome, entry.attempts, entry.error) for entry in bill.history(4711)] == [
        (None, "queued", 0, None),
        ("2026-07", "owed", 0, None),
        ("2026-06", "done", 1, None),
        ("2026-05", "not_in_source", 0, None),
        ("2026-04", "not_scanned", 0, "ConnectionError: CRM down"),
        ("2026-03", "dead", 1, "Reject: card expired"),
        ("2026-01..2026-02", "skipped", 0, None),
        ("2025-12", "pruned", 0, None),
    ]
    assert bill.history(4711)[-1].note.startswith("All 2 items were done")
    assert [(entry.outcome, entry.note) for entry in mail.history(4711, limit=5)] == [
        ("owed", "It is due, and has no run yet"),
        ("done", None),
        ("not_in_source", "The source of bill did not list this key"),
        ("not_scanned", "The source of bill failed half-way"),
        ("not_scanned", "The item of bill is dead"),
    ]
