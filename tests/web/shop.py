"""A shop with a history, made by the real planner and worker code: every kind of period and several errors."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cronfan import App, Item, Reject, Retry
from cronfan.admin import controls
from cronfan_tools.testing import Harness

NOW = datetime(2026, 9, 1, 3, 10, tzinfo=UTC)


class CardDeclined(Exception):
    pass


@contextmanager
def shop(customers=40):
    app = App()
    start = datetime(2025, 7, 2, tzinfo=UTC)
    monthly = {"schedule": "0 2 1 * *", "timezone": "Europe/Prague", "covers": "previous_month", "start": start}

    @app.job("invoices", **monthly, catch_up="all", retry=Retry(attempts=3), keep=timedelta(days=400))
    def bill(ctx, customer: dict):
        if ctx.period.key == "2026-08" and customer["id"] % 97 == 4711 % 97:
            raise CardDeclined("the card has expired")
        if ctx.period.key == "2026-08" and customer["id"] % 400 == 4720 % 400:
            raise Reject("the customer has no billing address")

    @bill.items
    def everyone(scan):
        count = customers if scan.period.key == "2026-08" else 20
        return (Item(number, {"id": number, "plan": "team"}) for number in range(4700, 4700 + count))

    def nothing(ctx):
        pass

    def since(**back):
        return {"start": NOW - timedelta(**back)}

    app.job("statements", after="invoices")(nothing)
    app.job("expire-carts", schedule="*/30 * * * *", catch_up="latest", **since(hours=13))(nothing)
    app.job("daily-report", schedule="0 6 * * *", covers="previous_day", catch_up="all", **since(days=22))(nothing)
    app.job("sync-stock", schedule="0 * * * *", catch_up="all", deadline=5400, **since(hours=22))(nothing)
    receipts = app.job("send-receipt")(nothing)

    with Harness(app, now=start) as harness:
        harness.advance(NOW - timedelta(hours=7))
        harness.advance(hours=2, outage=True)
        harness.advance(hours=2, minutes=10)
        controls.pause(app, "sync-stock")
        harness.advance(NOW - timedelta(seconds=9))
        receipts.enqueue(key="first")
        harness.advance(seconds=1)
        receipts.enqueue_many(Item(number) for number in range(4700, 4700 + customers // 10))
        harness.advance(seconds=4, outage=True)
        yield harness
