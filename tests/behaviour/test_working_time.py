"""A run's working time leaves out what it waited for a person."""

from datetime import timedelta

from cronfan import Item, Reject


def test_neither_an_approval_nor_a_repair_counts(app, stage):
    failing = {"2"}

    @app.job("bill", canary=1, approve=True)
    def bill(ctx):
        cronfan.now += timedelta(seconds=10)
        if ctx.key in failing:
            raise Reject("no address")

    bill.items(lambda scan: map(Item, range(3)))
    cronfan = stage(app)
    cronfan.run(bill, "march")
    for act in (bill.approve, lambda period: (failing.clear(), bill.retry(period))):
        cronfan.advance(hours=1)
        act("march")
        cronfan.drain()
    (run,) = cronfan.runs(bill)
    assert (run.state, run.working_seconds) == ("succeeded", 40)
