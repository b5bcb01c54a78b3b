"""`canary`, `approve`, `stop_at` and `tolerate`."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import timedelta

import pytest

from cronfan import Item, Reject, Retry, Snooze, Unavailable, UsageError
from cronfan.admin.status import status
from cronfan.store.schema.tables import heartbeats, lease
from cronfan_scheduler.delivery.reconciler import reconcile_without_broker

USUAL_SETUPS = ["sqlite"]
MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all"}
FEBRUARY, MARCH = "2026-02", "2026-03"


@dataclass
class Shop:
    """`bill`, with `mail` for each item and `report` after the run."""

    customers: int
    price: int = 10
    errors: dict = field(default_factory=dict)
    """What to raise, by job and customer."""
    calls: Counter = field(default_factory=Counter)
    reports: list = field(default_factory=list)

    def called(self, job):
        return sorted(key for name, key in self.calls.elements() if name == job)

    def call(self, job, key):
        self.calls[job, key] += 1
        if error := self.errors.get((job, key)):
            raise error

    def fail(self, keys, error=None, job="bill"):
        self.errors |= {(job, key): error or Reject("no card") for key in keys}


def open_shop(app, customers=30, *, mail=None, **options):
    shop = Shop(customers)

    @app.job("bill", **MONTHLY, result=True, **options)
    def bill(ctx, price: int) -> int:
        shop.call("bill", int(ctx.key))
        return price

    @bill.items
    def everyone(scan):
        return (Item(key, shop.price) for key in range((scan.after or 0) + 1, shop.customers + 1))

    @app.job("mail", each=bill, **mail or {})
    def send(ctx, cents: int) -> None:
        shop.call("mail", int(ctx.key))

    @app.job("report", after=[bill, send])
    def report(ctx) -> None:
        shop.reports.append(sum(cents for _, cents in ctx.results(bill)))

    return shop, bill


def problems(app, job="bill"):
    """As they are with a living leader and worker."""
    with app.database.write() as tx:
        tx.execute(heartbeats.update().values(heartbeat_at=tx.now))
        tx.execute(lease.update().values(expires_at=tx.now + timedelta(seconds=1)))
    found = next(each for each in status(app).jobs if each.name == job).problems
    return {problem.kind: problem.message for problem in found}


def upto(last):
    return list(range(1, last + 1))


def test_a_canary_runs_with_its_each_followers_and_the_rest_waits_for_approval(app, stage):
    shop, bill = open_shop(app, canary=5, approve=True)
    harness = stage(app)
    assert harness.run(bill, FEBRUARY).counts.total == 5
    harness.advance(days=2)
    assert shop.called("bill") == shop.called("mail") == upto(5) and shop.reports == []
    assert list(problems(app)) == ["needs_approval"] and problems(app, "mail") == {}
    with pytest.raises(UsageError, match="has not passed its canary"):
        bill.enqueue(10, key=99, period=FEBRUARY)
    bill.rescan(FEBRUARY)
    harness.drain()
    assert shop.called("bill") == upto(5)

    assert bill.approve(FEBRUARY, by="finance").periods == [FEBRUARY]
    harness.drain()
    assert shop.called("bill") == shop.called("mail") == upto(30) and shop.reports == [300]
    assert problems(app) == {} and bill.approve().periods == []
    assert [entry.actor for entry in harness.audit(bill) if entry.action == "approve"] == ["finance"]


def test_a_healthy_canary_lets_the_rest_go_on_once_its_retries_have_succeeded(app, stage):
    shop, _ = open_shop(app, canary=5, retry=Retry(attempts=3, delay=600))
    shop.fail([2], TimeoutError())
    harness = stage(app, "2026-04-01T01:00")
    harness.advance("2026-04-01T02:01")
    assert shop.called("bill") == upto(5)
    shop.errors.clear()
    harness.drain()
    assert set(shop.called("bill")) == set(upto(30)) and shop.reports == [300]


@pytest.mark.parametrize("culprit", ["bill", "mail"])
def test_a_death_in_the_canary_asks_for_approval_and_mending_it_releases_nothing(app, stage, culprit):
    shop, bill = open_shop(app, canary=5, tolerate=10)
    shop.fail([3], job=culprit)
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    assert f"ended with 1 dead item of {culprit}" in problems(app)["needs_approval"]
    shop.errors.clear()
    app.jobs[culprit].retry(FEBRUARY)
    harness.drain()
    assert set(shop.called("bill")) == set(upto(5))
    bill.approve()
    harness.drain()
    assert shop.reports == [300]


def test_a_canary_is_redone_with_fresh_payloads_and_stays_a_canary(app, stage):
    shop, bill = open_shop(app, 2500, canary=5, approve=True)
    shop.price = 100
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    shop.price = 10
    bill.redo(FEBRUARY, refresh=True, followers="all")
    harness.drain()
    assert [item.result for item in harness.items(bill)] == [10] * 5 and shop.called("mail") == sorted(upto(5) * 2)
    assert list(problems(app)) == ["needs_approval"]


def test_a_refresh_that_reads_past_keys_which_are_held_back_loses_none_of_them(app, stage, monkeypatch):
    monkeypatch.setattr("cronfan_scheduler.fan_out.pages.PAGE_ITEMS", 4)
    keys = upto(20)

    @app.job("bill", **MONTHLY, canary=6, approve=True)
    def bill(ctx, key: int) -> None: ...

    @bill.items
    def everyone(scan):
        return (Item(key, key, cursor=place) for place, key in enumerate(keys, 1) if place > (scan.after or 0))

    harness = stage(app)
    harness.run(bill, FEBRUARY)
    keys.reverse()
    keys.remove(1)
    bill.redo(FEBRUARY, refresh=True)
    harness.drain()
    assert {int(item.key): item.generation for item in harness.items(bill)} == {1: 0, 2: 1, 3: 1, 4: 1, 5: 1, 6: 1}
    bill.approve()
    harness.drain()
    assert harness.runs(bill)[0].counts.done == 20


@pytest.mark.parametrize("customers", [0, 5])
def test_a_run_that_fits_into_its_canary_is_still_approved_before_its_followers_go_on(app, stage, customers):
    shop, bill = open_shop(app, customers, canary=5, approve=True)
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    assert shop.reports == [] and "needs_approval" in problems(app)
    bill.approve()
    harness.drain()
    assert shop.reports == [10 * customers]


def test_a_declined_canary_cancels_the_run_and_asks_again_if_that_is_resumed(app, stage):
    shop, bill = open_shop(app, canary=5, approve=True)
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    bill.cancel(FEBRUARY)
    harness.drain()
    assert harness.runs(bill)[0].state == "cancelled" and problems(app) == {} and bill.approve().periods == []
    bill.retry(FEBRUARY, state="cancelled")
    harness.drain()
    assert shop.called("bill") == upto(5) and shop.reports == [] and "needs_approval" in problems(app)
    bill.approve()
    harness.drain()
    assert shop.reports == [300]


@pytest.mark.parametrize(("seconds", "called"), [(5, 5), (3600, 30)])
def test_a_canary_waits_for_a_short_snooze_and_not_for_a_long_one(app, stage, seconds, called):
    shop, _ = open_shop(app, canary=5)
    shop.fail([1], Snooze(seconds))
    stage(app, "2026-04-01T01:00").advance("2026-04-01T02:00:01")
    assert shop.called("bill") == upto(called)


def test_a_canary_that_sleeps_lets_the_rest_go_on_and_sleepers_count_as_attempted(app, stage):
    charged = []

    def charge(key: int) -> None:
        charged.append(key)
        if key > 5 and key % 3 == 0:
            raise Reject("no card")

    @app.job("renew", **MONTHLY, canary=5, stop_at="50%")
    def renew(ctx, key: int) -> None:
        ctx.sleep("a moment", 5)
        ctx.step("charge", charge, key)
        ctx.sleep("grace", timedelta(days=3))

    renew.items(lambda scan: (Item(key, key) for key in upto(66)))
    harness = stage(app, "2026-04-01T01:00")
    harness.advance("2026-04-01T02:00:01")
    assert harness.runs(renew)[0].counts.total == 5
    harness.advance(minutes=1)
    assert sorted(charged) == upto(66) and "needs_approval" not in problems(app, "renew")


@pytest.mark.parametrize("error", [TimeoutError, Reject])
def test_a_canary_waits_for_its_children_and_asks_if_one_is_dead(app, stage, error):
    broken = [True]

    @app.job("user", retry=Retry(delay=600), result=True)
    def user(ctx, key: int) -> int:
        if broken and key == 2:
            raise error("no answer")
        return key

    @app.job("tenant", **MONTHLY, canary=2)
    def tenant(ctx, key: int) -> None:
        list(ctx.gather("users", user, [Item(key, key)]))

    tenant.items(lambda scan: (Item(key, key) for key in upto(6)))
    harness = stage(app, "2026-04-01T01:00")
    harness.advance("2026-04-01T02:05")
    assert harness.runs(tenant)[0].counts.total == 2
    assert ("1 dead item of user" in problems(app, "tenant").get("needs_approval", "")) == (error is Reject)
    broken.clear()
    user.retry()
    tenant.approve()
    harness.advance(hours=1)
    assert harness.runs(tenant)[0].counts.done == 6


def test_without_a_canary_each_run_waits_before_its_first_item(app, stage):
    shop, bill = open_shop(app, approve=True)
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    harness.advance("2026-04-02")
    assert not shop.calls and bill.approve(FEBRUARY).periods == [FEBRUARY]
    harness.drain()
    assert shop.reports == [300] and MARCH in problems(app)["needs_approval"]


def test_a_run_stops_at_failures_that_have_not_died_and_approval_starts_the_count_again(app, stage):
    shop, bill = open_shop(app, stop_at=3, retry=Retry(attempts=5, delay=600))
    shop.fail([2, 4, 6, 8, 10], TimeoutError("no answer"))
    harness = stage(app)
    assert harness.run(bill, FEBRUARY).counts.dead == 0
    harness.advance(days=1)
    assert shop.called("bill") == upto(6) and shop.called("mail") == [1, 3, 5]
    assert list(problems(app)) == ["needs_approval"]
    assert "3 of 6 attempted items failed" in problems(app)["needs_approval"]

    bill.enqueue(10, key=99)
    harness.drain()
    assert shop.called("bill") == [*upto(6), 99], "only the run is stopped"

    shop.errors = {key: error for key, error in shop.errors.items() if key[1] > 6}
    bill.approve(FEBRUARY)
    assert reconcile_without_broker(harness.term) == 0, "items that are about to be sent again are not lost"
    harness.advance(seconds=1)
    assert harness.runs(bill)[0].counts.done == 28 and "needs_approval" not in problems(app)
    shop.errors.clear()
    harness.drain()
    assert shop.reports == [300] and harness.sql("SELECT count(*) FROM cronfan_failures") == [(0,)]


def test_a_percentage_needs_twenty_failures_and_counts_only_since_the_approval(app, stage):
    shop, bill = open_shop(app, 200, stop_at="40%")
    shop.fail([*range(2, 41, 2), *range(41, 200, 2)])
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    assert shop.called("bill") == upto(40)
    bill.approve()
    harness.drain()
    assert shop.called("bill") == upto(79) and "20 of 39 attempted" in problems(app)["needs_approval"]


def test_failures_that_were_mended_by_a_retry_or_are_free_do_not_count(app, stage):
    calls = Counter()

    @app.job("bill", **MONTHLY, stop_at=2, retry=Retry(delay=1), rate="1/m")
    def bill(ctx, key: int) -> None:
        calls[key] += 1
        if key == 1 and calls[key] < 3:
            raise TimeoutError

    @app.job("pay", **MONTHLY, stop_at=2)
    def pay(ctx, key: int) -> None:
        calls["pay"] += 1
        if calls["pay"] < 10:
            raise Unavailable("maintenance")

    for job in bill, pay:
        job.items(lambda scan: (Item(key, key) for key in upto(4)))
    harness = stage(app)
    assert harness.run(bill, FEBRUARY).state == harness.run(pay, FEBRUARY).state == "succeeded"


def test_a_follower_with_each_stops_by_itself_and_a_stopped_run_can_be_declined(app, stage):
    shop, bill = open_shop(app, mail={"stop_at": 2})
    shop.fail(upto(30), job="mail")
    harness = stage(app)
    assert harness.run(bill, FEBRUARY).state == "succeeded" and shop.called("mail") == [1, 2]
    app.jobs["mail"].cancel(FEBRUARY)
    harness.drain()
    assert harness.runs("mail")[0].counts.cancelled == 30 and problems(app, "mail") == {}


def test_a_run_with_nothing_left_to_hold_back_fails_instead_of_stopping(app, stage):
    shop, bill = open_shop(app, 3, stop_at=1)
    shop.fail([3])
    assert stage(app).run(bill, FEBRUARY).state == "failed" and "needs_approval" not in problems(app)


def test_batches_have_a_canary_and_a_budget(app, stage):
    seen = []

    @app.job("fees", **MONTHLY, batch=10, canary=15, approve=True, stop_at=5)
    def fees(ctx, batch: list[int]) -> None:
        seen.extend(batch)
        if max(batch) > 25:
            raise Reject("no tariff")

    fees.items(lambda scan: (Item(key, key) for key in upto(100)))
    harness = stage(app)
    harness.run(fees, FEBRUARY)
    assert seen == upto(15)
    fees.approve()
    harness.drain()
    assert max(seen) == 35 and "has stopped" in problems(app, "fees")["needs_approval"]


def test_followers_go_on_past_tolerated_deaths_and_are_stale_once_those_are_mended(app, stage):
    shop, bill = open_shop(app, tolerate="10%")
    shop.fail([1, 2, 3])
    harness = stage(app)
    assert harness.run(bill, FEBRUARY).state == "failed" and shop.reports == [270]
    assert "dead_items" in problems(app) and problems(app, "report") == {}
    shop.errors.clear()
    bill.retry(FEBRUARY)
    harness.drain()
    assert list(problems(app, "report")) == ["stale"]
    app.jobs["report"].redo(FEBRUARY)
    harness.drain()
    assert shop.reports == [270, 300] and problems(app, "report") == {}


@pytest.mark.parametrize(("job", "keys"), [("bill", upto(4)), ("mail", [1])])
def test_one_death_more_than_is_tolerated_holds_the_followers(app, stage, job, keys):
    shop, bill = open_shop(app, tolerate="10%")
    shop.fail(keys, job=job)
    harness = stage(app)
    harness.run(bill, FEBRUARY)
    assert shop.reports == []
    app.jobs[job].cancel(FEBRUARY, keys=[1])
    harness.drain()
    assert len(shop.reports) == 1


def test_a_failed_source_is_never_tolerated(app, stage):
    @app.job("bill", **MONTHLY, tolerate="100%")
    def bill(ctx, key: int) -> None: ...

    @bill.items
    def some(scan):
        yield Item(1, 1)
        raise Reject("the export is cut short")

    @app.job("report", after=bill)
    def report(ctx) -> None: ...

    harness = stage(app)
    assert harness.run(bill, FEBRUARY).state == "failed" and harness.runs(report) == []


def test_a_tolerated_failure_makes_no_follower_overdue(app, stage):
    shop, bill = open_shop(app, tolerate=1)

    @app.job("export", after=bill, deadline=timedelta(hours=1))
    def export(ctx) -> None: ...

    shop.fail([1])
    stage(app).run(bill, FEBRUARY)
    assert problems(app, "export") == {}
    assert "tolerate" in problems(app)["failed_run"]
