"""A company in an incident: three failing jobs, an outage and a bad row in the inbox, among many healthy jobs."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from cronfan import App, Item, Reject, Retry, Unavailable
from cronfan.store.schema.tables import heartbeats, inbox, lease
from cronfan_tools.testing import Harness

START = datetime(2026, 1, 2, tzinfo=UTC)
MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all", "start": START}


def nothing(ctx):
    pass


def tax_rate(country):
    return {"CZ": 21}[country]


def define(app, failing, reports):
    @app.job("invoices", **MONTHLY, retry=Retry(attempts=1))
    def invoices(ctx):
        tax_rate("XK" if ctx.period.key == "2026-03" and ctx.key in failing else "CZ")

    invoices.items(lambda scan: map(Item, range(4700, 4825 if scan.period.key == "2026-03" else 4705)))
    app.job("pdf", each="invoices", deadline=3600)(nothing)
    app.job("mail", each="pdf", deadline=3600)(nothing)
    app.job("summary", after="mail", deadline=3600)(nothing)

    @app.job("export")
    def export(ctx):
        raise Reject("The bucket exports-eu does not exist")

    @app.job("import")
    def import_(ctx):
        pass

    @import_.items
    def files(scan):
        raise Reject("The supplier's file has no header")

    @app.job("charge")
    def charge(ctx):
        raise Unavailable("The bank answers 503", retry_after=86_400)

    app.job("digest", per_group=1)(nothing)
    for number in range(reports):
        # The last two in the alphabet are due within the hour.
        schedule = "30 12 1 4 *" if number >= reports - 2 else f"0 9 {number % 27 + 2} 4 *"
        app.job(f"report-{number:03}", schedule=schedule, catch_up="latest")(nothing)


def keep_services_alive(cronfan):
    with cronfan.database.write() as tx:
        tx.execute(heartbeats.update().values(heartbeat_at=tx.now + timedelta(days=1)))
        tx.execute(lease.update().values(expires_at=tx.now + timedelta(days=1)))


@contextmanager
def bad_day(reports=0, tenants=0):
    """At noon on 1 April. The harness has the set of the invoices that fail."""
    define(app := App(), failing := {"4711", "4712", "4800"}, reports)
    with Harness(app, now=START) as cronfan:
        cronfan.advance("2026-04-01T11:50")
        cronfan.run("import", "april")
        app.jobs["export"].enqueue_many(map(Item, range(4)))
        app.jobs["charge"].enqueue(key="order-1")
        app.jobs["digest"].enqueue(key="welcome", group="acme-gmbh")
        for number in range(tenants):
            app.jobs["digest"].set_schedule(f"tenant-{number:03}", "15 12 * * *" if number == 7 else "0 7 * * *")
        with cronfan.database.write() as tx:
            tx.execute(inbox.insert().values(job="export", item_key="row-key", payload="{"))
        cronfan.advance("2026-04-01T12:00")
        keep_services_alive(cronfan)
        cronfan.failing = failing
        yield cronfan
