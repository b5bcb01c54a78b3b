"""Bills, PDFs, mails and a summary for five customers, with January and February behind them."""

from contextlib import contextmanager
from datetime import UTC, datetime

from cronfan import App, Item, Reject, Retry
from cronfan_tools.testing import Harness


@contextmanager
def month_end(failing=(), **options):
    """`failing` has pairs of a job and a key. The harness has it as a set, and the list of customers."""
    app, failing, customers = App(), set(failing), list(range(4711, 4716))
    start = datetime(2026, 1, 2, tzinfo=UTC)

    def handler(ctx):
        if (ctx.job, ctx.key) in failing and ctx.period.key >= "2026-02":
            raise Reject(f"No address for customer {ctx.key}")

    options = {
        "schedule": "0 2 1 * *",
        "timezone": "Europe/Prague",
        "covers": "previous_month",
        "keep": 10**8,
        "catch_up": "all",
    } | options
    bill = app.job("bill", start=start, retry=Retry(attempts=3), **options)(handler)
    bill.items(lambda scan: map(Item, customers))
    pdf = app.job("pdf", each=bill, keep=options["keep"])(handler)
    mail = app.job("mail", each=pdf, keep=options["keep"])(handler)
    app.job("summary", after=mail, keep=options["keep"])(handler)
    with Harness(app, now=start) as harness:
        harness.advance("2026-03-10T12:00")
        harness.failing, harness.customers = failing, customers
        yield harness
