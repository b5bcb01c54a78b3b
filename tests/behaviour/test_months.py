"""`after` with a schedule of its own: a month waits for its days, reads them, and hears of their repairs."""

import shlex
from datetime import datetime
from types import SimpleNamespace

import pytest

from cronfan import App, ConfigError, Item, Reject, Retry
from cronfan.admin import status

FEBRUARY = "2026-02"
MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all", "start": "2026-03-01"}
DAILY = {"schedule": "0 3 * * *", "covers": "previous_day", "catch_up": "all", "start": "2026-02-02"}
WEEKLY = {"schedule": "0 3 * * mon", "covers": "previous_week"}
# February's last day is metered at 03:00, an hour after its bill is due.
EARLY, LATER = "2026-03-01T02:30Z", "2026-03-01T04:00Z"


def metering(app, usage_options=(), bill_options=(), *, awaited="usage"):
    """Customer n uses n units in each period. Odd and even customers are the two groups."""
    shop = SimpleNamespace(broken=set(), units={1: 1, 2: 2, 3: 3}, billed={})

    @app.job("usage", **DAILY | dict(usage_options), result=True)
    def usage(ctx, customer: int) -> int:
        if (ctx.period.key, customer) in shop.broken:
            raise Reject("the meter is away")
        return shop.units[customer]

    if awaited == "rated":

        @app.job("rated", each=usage, result=True)
        def rated(ctx, units: int) -> int:
            return 10 * units

    @app.job("bill", **MONTHLY | dict(bill_options), after=awaited, result=True, retry=Retry(attempts=1))
    def bill(ctx, customer: int) -> int:
        total = sum(units for _, units in ctx.results(app.jobs[awaited], key=customer))
        shop.billed[ctx.period.key, customer] = total
        return total

    usage.items(lambda scan: [Item(n, n, group=("even", "odd")[n % 2]) for n in shop.units])
    bill.items(lambda scan: [Item(n, n) for n in shop.units])
    shop.usage, shop.bill = usage, bill
    shop.february = lambda: [shop.billed.get((FEBRUARY, n)) for n in shop.units]
    return shop


def bill_status(app):
    return next(job for job in status.status(app).jobs if job.name == "bill")


def problems(app):
    return [(each.kind, each.period) for each in bill_status(app).problems]


def test_a_month_waits_for_its_last_day_and_that_is_no_problem(app, stage):
    shop = metering(app, bill_options={"deadline": 2400})
    harness = stage(app, EARLY)
    harness.drain()

    assert [run.state for run in harness.runs("bill")] == ["pending"]
    assert bill_status(app).waiting == [{"period": FEBRUARY, "for": ["usage"]}]
    assert problems(app) == [] and shop.bill.approve(FEBRUARY).periods == []
    harness.advance(minutes=15)
    assert problems(app) == [("overdue", FEBRUARY)]

    harness.advance(LATER)
    assert shop.february() == [28, 56, 84]
    assert (problems(app), bill_status(app).waiting) == ([], [])


def test_a_failed_day_holds_the_month_until_it_is_retried_and_its_redo_makes_it_stale(app, stage):
    shop = metering(app)
    shop.broken.add(("2026-02-11", 2))
    harness = stage(app, LATER)
    harness.drain()

    (problem,) = bill_status(app).problems
    assert (problem.kind, problem.period) == ("needs_approval", FEBRUARY)
    assert "usage failed for 2026-02-11" in problem.message
    assert problem.fix == "cronfan retry usage --period 2026-02-11" and not shop.billed

    shop.broken.clear()
    shop.usage.retry("2026-02-11")
    harness.drain()
    assert shop.february() == [28, 56, 84] and problems(app) == []

    shop.units[1] = 5
    harness.advance(seconds=1)
    shop.usage.redo("2026-02-11", keys=[1])
    harness.drain()
    assert problems(app) == [("stale", FEBRUARY)]

    harness.advance(seconds=1)
    shop.bill.redo(FEBRUARY, refresh=True)
    harness.drain()
    assert shop.february() == [32, 56, 84] and problems(app) == []


def test_a_month_that_is_named_as_a_follower_is_redone_after_its_day(app, stage):
    shop = metering(app)
    harness = stage(app, LATER)
    harness.drain()
    shop.units[1] = 5
    harness.advance(seconds=1)

    unnamed = shop.usage.redo("2026-02-11", keys=[1], dry_run=True)
    assert [(each.job, each.effect) for each in unnamed.followers] == [("bill", "stale")]
    shop.usage.pause()
    shop.usage.redo("2026-02-11", keys=[1], followers=[shop.bill])
    harness.advance(seconds=1)
    assert harness.runs("bill")[0].state == "succeeded"
    assert shop.bill.redo(FEBRUARY, dry_run=True).waits_for == ["usage"]

    shop.usage.resume()
    harness.advance(seconds=1)
    assert shop.february() == [32, 56, 84] and problems(app) == []


def test_an_approved_month_goes_without_its_failed_and_missing_days_but_not_without_one_to_come(app, stage):
    shop = metering(app, {"start": "2026-02-05"})
    shop.broken.add(("2026-02-11", 2))
    harness = stage(app, EARLY)
    harness.drain()
    (problem,) = bill_status(app).problems
    assert "usage has no run for 2026-02-01..2026-02-03; usage failed for 2026-02-11" in problem.message

    assert shop.bill.approve(FEBRUARY, by="ada").periods == [FEBRUARY]
    harness.drain()
    assert not shop.billed and problems(app) == []
    harness.advance(LATER)
    assert shop.february() == [25, 48, 75] and problems(app) == []
    assert [(entry.action, entry.actor) for entry in harness.audit("bill")] == [("approve", "ada")]

    _, command, _, _, start, _, end = shlex.split(problem.fix)
    assert command == "backfill"
    assert len(shop.usage.backfill(datetime.fromisoformat(start), datetime.fromisoformat(end)).created) == 3
    harness.drain()
    assert problems(app) == [("stale", FEBRUARY)]


def test_an_approval_does_not_cover_a_day_that_fails_later(app, stage):
    shop = metering(app)
    shop.broken |= {("2026-02-11", 2), ("2026-02-28", 1)}
    harness = stage(app, EARLY)
    harness.drain()
    shop.bill.approve(FEBRUARY)
    harness.advance(LATER)

    assert "2026-02-11; usage failed for 2026-02-28" in bill_status(app).problems[0].message and not shop.billed
    shop.bill.approve(FEBRUARY)
    harness.drain()
    assert shop.february() == [27, 54, 84]

    shop.broken.clear()
    shop.usage.retry("2026-02-28")
    harness.drain()
    assert problems(app) == [("stale", FEBRUARY)]


@pytest.mark.parametrize(
    ("act", "words", "fix"),
    [
        ("skip", "usage skipped 2026-02-27..2026-02-28", "cronfan backfill usage --from 2026-02-28T03:00:00Z --to"),
        ("pause", "usage is paused, and owes 2026-02-27..2026-02-28", "cronfan resume usage"),
        ("cancel", "usage was cancelled for 2026-02-27", "cronfan retry usage --period 2026-02-27 --state cancelled"),
    ],
)
def test_the_problem_says_what_became_of_the_day(app, stage, act, words, fix):
    shop = metering(app)
    harness = stage(app, "2026-02-27T12:00Z")
    harness.drain()
    if act == "cancel":
        shop.broken.add(("2026-02-27", 1))
        harness.advance(days=1)
        shop.usage.cancel("2026-02-27")
    else:
        shop.usage.pause()
    harness.advance(LATER)
    if act == "skip":
        shop.usage.resume(skip_missed=True)
    harness.advance(minutes=1)

    (problem,) = bill_status(app).problems
    assert words in problem.message and problem.fix.startswith(fix) and not shop.billed


@pytest.mark.parametrize(
    ("options", "periods"),
    [
        # February ends on a Saturday, whose skip is recorded only on Monday.
        ({"schedule": "0 3 * * mon-fri", "covers": "current_day"}, 20),
        # The weeks that end on the 1st, 8th, 15th and 22nd. That of 23 February ends in March.
        (WEEKLY, 4),
        ({"schedule": "0 3 * * *", "covers": None, "start": "2026-02-01"}, 28),
        ({"schedule": "0 3 1 * *", "covers": "previous_month"}, 1),
    ],
)
def test_a_month_has_the_periods_that_end_in_it(app, stage, options, periods):
    shop = metering(app, options)
    stage(app, LATER).drain()

    assert shop.february() == [periods, 2 * periods, 3 * periods] and problems(app) == []


def test_a_month_waits_for_a_follower_of_its_days_and_names_the_job_to_mend(app, stage):
    shop = metering(app, awaited="rated")
    shop.broken.add(("2026-02-11", 2))
    harness = stage(app, EARLY)
    harness.drain()
    assert [each.fix for each in bill_status(app).problems] == ["cronfan retry usage --period 2026-02-11"]
    assert "2026-02-28" not in bill_status(app).problems[0].message

    shop.broken.clear()
    shop.usage.retry("2026-02-11")
    harness.advance(LATER)
    assert shop.february() == [280, 560, 840]

    shop.usage.redo("2026-02-11", keys=[1], followers="all")
    harness.drain()
    assert problems(app) == [("stale", FEBRUARY)]


def test_a_tolerated_day_holds_nothing_and_a_held_month_holds_no_later_one(app, stage):
    shop = metering(app, WEEKLY | {"tolerate": 1})
    shop.broken |= {("2026-W07", 1), ("2026-W07", 2), ("2026-W11", 1)}
    harness = stage(app, "2026-04-01T04:00Z")
    harness.drain()

    assert [(run.period, run.state) for run in harness.runs("bill")] == [
        ("2026-03", "succeeded"),
        (FEBRUARY, "pending"),
    ]
    assert shop.billed == {("2026-03", 1): 4, ("2026-03", 2): 10, ("2026-03", 3): 15}


def test_the_days_come_before_the_canary_and_its_approval(app, stage):
    shop = metering(app, WEEKLY, {"canary": 1, "approve": True})
    shop.broken.add(("2026-W07", 1))
    harness = stage(app, LATER)
    harness.drain()

    for billed in ([3, None, None], [3, 8, 12]):
        assert shop.bill.approve(FEBRUARY).periods == [FEBRUARY]
        harness.drain()
        assert shop.february() == billed


def test_sources_batches_steps_followers_and_hooks_read_the_whole_month(app, stage):
    shop, seen = metering(app, WEEKLY), {}

    @app.job("fees", **MONTHLY, after=shop.usage, batch=10, result=True)
    def fees(ctx, customers: list[str]) -> list[int]:
        return [sum(units for _, units in ctx.results(shop.usage, key=item.key)) for item in ctx.items]

    fees.items(lambda scan: [Item(key, key) for key in dict(scan.results(shop.usage, group="odd"))])

    @app.job("statement", each=fees)
    def statement(ctx, fee: int) -> None:
        def lines() -> list[int]:
            return [units for _, units in ctx.results(shop.usage, key=ctx.key, group="odd")]

        seen[ctx.key] = fee, ctx.step("lines", lines), list(ctx.results(shop.usage, key=ctx.key, group="even"))

    @fees.on_finish
    def report(ctx, run):
        seen["all"] = sum(units for _, units in ctx.results(shop.usage))

    stage(app, LATER).drain()

    assert seen == {"1": (4, [1] * 4, []), "3": (12, [3] * 4, []), "all": 24}


def test_small_and_large_groups_are_read_oldest_period_first(app, stage):
    shop, seen = metering(app, WEEKLY | {"start": "2026-02-09"}), {}
    shop.units = {2: 2} | dict.fromkeys(range(1, 60, 2), 1)

    @app.job("report", **MONTHLY, after=shop.usage)
    def report(ctx):
        seen.update({group: [n for _, n in ctx.results(shop.usage, group=group)] for group in ("even", "odd")})

    harness = stage(app, LATER)
    shop.bill.pause()
    harness.drain()
    shop.units = dict.fromkeys(shop.units, 7)
    shop.usage.run("2026-W05")
    harness.drain()

    assert seen == {"even": [7, 2, 2, 2], "odd": [7] * 30 + [1] * 90}


def test_days_are_kept_as_long_as_their_month(app, stage):
    shop = metering(app, WEEKLY | {"keep": 3600}, {"keep": 10 * 86400})
    harness = stage(app, "2026-02-01")
    harness.advance("2026-03-10")
    assert shop.february() == [4, 8, 12] and len(harness.items("usage", period="2026-W05")) == 3

    harness.advance("2026-03-17")
    assert [len(harness.items("usage", period=week)) for week in ("2026-W05", "2026-W09")] == [0, 3]


def test_a_deploy_without_after_releases_the_month(new_app, stage):
    shop = metering(app := new_app(), WEEKLY)
    shop.broken.add(("2026-W07", 1))
    stage(app, LATER).drain()

    app = new_app()
    app.job("bill", **MONTHLY)(lambda ctx: None)
    harness = stage(app, LATER)
    harness.drain()

    assert [run.state for run in harness.runs("bill")] == ["succeeded"] and problems(app) == []


@pytest.mark.parametrize(
    ("usage", "message"),
    [
        ({}, "usage has no schedule"),
        (DAILY | {"timezone": "Asia/Tokyo"}, "usage has the timezone 'Asia/Tokyo'"),
        ({"schedule": "@yearly", "catch_up": "all"}, "usage has longer periods"),
        (MONTHLY | {"after": "bill"}, "goes round in a circle"),
        ({"each": "bill"}, "goes round in a circle"),
    ],
)
def test_a_job_that_a_month_could_never_wait_for_is_refused(usage, message):
    app = App()
    app.job("usage", **usage)(lambda ctx: None)
    app.job("bill", **MONTHLY, after="usage")(lambda ctx: None)

    with pytest.raises(ConfigError, match=message):
        app.definitions()
