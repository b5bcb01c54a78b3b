"""A month end of three stages and a summary, whose faults a test can switch on and off."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import text

from cronfan import Item, Reject

FEBRUARY = "2026-02"
MONTHLY = {"schedule": "0 0 1 * *", "covers": "previous_month", "catch_up": "all", "start": "2026-03-01"}
# The other setups are in the long matrix.


@dataclass
class Billed:
    customer: int
    cents: int


class MonthEnd:
    """Customer n owes n euros unless `cents` says otherwise, and who owes nothing gets no invoice."""

    def __init__(self, app, customers=4, **bill_options):
        self.customers, self.cents, self.failing = list(range(1, customers + 1)), {}, set()
        self.mails, self.totals, self.idempotency_keys = [], [], Counter()

        @app.job("bill", result=True, **MONTHLY | bill_options)
        def bill(ctx, customer: int) -> Billed | None:
            self._work(ctx)
            cents = self.cents.get(customer, 100 * customer)
            return Billed(customer, cents) if cents else None

        bill.items(lambda scan: [Item(customer, customer) for customer in self.customers])

        @app.job("pdf", each=bill, result=True)
        def pdf(ctx, invoice: Billed) -> str:
            self._work(ctx)
            return f"{invoice.customer}-{invoice.cents}.pdf"

        @app.job("mail", each=pdf)
        def mail(ctx, document: str):
            self._work(ctx)
            self.mails.append(document)

        @app.job("summary", after=[bill, mail])
        def summary(ctx):
            self.totals.append(sum(billed.cents for _, billed in ctx.results(bill)))

        self.bill, self.pdf, self.mail, self.summary = bill, pdf, mail, summary

    def start(self, stage, app, *, drain=True, **options):
        self.harness = harness = stage(app, **options)
        harness.sql("CREATE TABLE IF NOT EXISTS effects (job varchar(9), item varchar(9), generation integer)")
        if drain:
            harness.drain()
        return harness

    def states(self):
        """Those of the newest runs of bill, pdf, mail and summary."""
        return [next((run.state for run in self.harness.runs(job)), None) for job in self._jobs()]

    def stale(self):
        return [job.name for job in self._jobs() if any(run.stale for run in self.harness.runs(job))]

    def effects(self, job, generation=0):
        """The keys of the rows that the job has written, with repeats."""
        query = "SELECT item FROM effects WHERE job = :job AND generation = :generation"
        return sorted(int(key) for (key,) in self.harness.sql(query, {"job": job, "generation": generation}))

    def _jobs(self):
        return self.bill, self.pdf, self.mail, self.summary

    def _work(self, ctx):
        row = {"job": ctx.job, "key": ctx.key, "generation": ctx.generation}
        ctx.session.execute(text("INSERT INTO effects VALUES (:job, :key, :generation)"), row)
        if (ctx.job, int(ctx.key)) in self.failing:
            raise Reject("no address")
        self.idempotency_keys[ctx.idempotency_key] += 1
