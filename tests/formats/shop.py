"""The jobs whose stored state the files in this folder hold."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from cronfan import App, Item, Reject, Retry

PAUSED = ("invoices:on_finish", "app:on_dead", "offers")


def shop(*, broken, hourly="0 * * * *"):
    """The app, and a list of its calls. While it is `broken`, work stops in every state that can be stored."""
    app, calls = App(), []
    monthly = {"schedule": "0 2 1 * *", "timezone": "Europe/Prague", "covers": "previous_month", "catch_up": "all"}
    limits = {"concurrency": 2, "rate": "50/s", "timeout": 30, "deadline": 3600, "keep": timedelta(days=400)}

    def note(ctx, *more):
        calls.append((ctx.job, ctx.period and ctx.period.key, *more))

    @app.job("invoices", **monthly, **limits, start="2026-02-01", retry=Retry(attempts=3, delay=3600, jitter=0))
    def bill(ctx, customer: dict[str, str]):
        if broken and (ctx.period.key, ctx.key) == ("2026-01", "josé"):
            raise Reject("no address")
        if broken and (ctx.period.key, ctx.key) == ("2026-02", "josé"):
            raise TimeoutError("no answer")
        note(ctx, ctx.key, customer, ctx.attempt)

    @bill.items
    def customers(scan):
        if scan.after is None:
            yield Item("josé", {"plan": "équipe"}, cursor=(datetime(2026, 1, 1, tzinfo=UTC), {"page": UUID(int=7)}))
        if broken and scan.period.key == "2026-02":
            raise ConnectionError("no second page")
        calls.append(("source", scan.period.key, scan.after))
        yield Item(4711, {"plan": "solo"})

    bill.on_finish(lambda ctx, run: note(ctx, "finished", run.state, run.counts.done, run.counts.dead))
    app.on_dead(lambda ctx, item: note(ctx, "died", item.key, item.payload, item.last_error))
    app.job("statements", after="invoices")(lambda ctx: note(ctx))
    app.job("sync", schedule=hourly, catch_up="all", start="2026-03-01T01:00")(lambda ctx: note(ctx))
    app.job("expire", schedule=timedelta(hours=1), catch_up="latest", start="2026-02-28")(lambda ctx: note(ctx))
    app.job("export")(lambda ctx, order: note(ctx, ctx.key, order))

    # The dumps hold work of these jobs from revision 0002 on.
    @app.job("quotes", result=True)
    def quote(ctx) -> dict[str, int]:
        return {"cents": 1250}

    app.job("offers", each=quote)(lambda ctx, quoted: note(ctx, quoted))
    app.job("totals", after=["quotes", "offers"])(lambda ctx: note(ctx, list(ctx.results(quote))))
    return app, calls
