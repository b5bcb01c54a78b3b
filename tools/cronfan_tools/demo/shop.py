"""The demo's application: a shop's tables, and the jobs of its month end. This is all that a user writes."""

import json
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Column, Integer, MetaData, Select, String, Table, select

from cronfan import App, Context, Retry, Scan

STAGES = BILL, PDF, MAIL = "bill", "pdf", "mail"
SUMMARY = "summary"
ATTEMPTS = 4
CANARY = 5
TAX_RATES_FILE = "tax_rates.json"
PRICES_FILE = "prices.json"
GATEWAY_ERROR = "the payment gateway timed out"

metadata = MetaData()
customers = Table(
    "customers",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("country", String(2)),
    Column("seats", Integer),
)
# With no unique constraint, a customer who was billed or mailed twice would show.
invoices = Table(
    "invoices", metadata, Column("customer_id", Integer), Column("month", String(7)), Column("cents", Integer)
)
mails = Table("mails", metadata, Column("customer_id", Integer), Column("month", String(7)), Column("file", String(40)))
corrections = Table("corrections", metadata, Column("customer_id", Integer), Column("month", String(7)))
summaries = Table("summaries", metadata, Column("month", String(7)), Column("cents", Integer))


class Customer(BaseModel):
    id: int
    country: str
    seats: int


class Invoice(BaseModel):
    month: str
    seats: int
    cents: int


class Document(BaseModel):
    month: str
    file: str


def build_app(folder: Path, start: date, **settings: Any) -> App:
    app = App(**settings)
    add_invoice, add_mail = invoices.insert(), mails.insert()
    retry, keep = Retry(attempts=ATTEMPTS, delay=0.1), timedelta(days=400)

    @app.job(
        BILL,
        schedule="0 0 1 * *",
        covers="previous_month",
        catch_up="all",
        start=start,
        canary=CANARY,
        approve=True,
        result=True,
        retry=retry,
        keep=keep,
    )
    def bill(ctx: Context, customer: Customer) -> Invoice:
        assert ctx.period is not None
        rates = json.loads((folder / TAX_RATES_FILE).read_text())
        if customer.country not in rates:
            raise LookupError(f"no tax rate for {customer.country}")
        month = ctx.period.key
        price = json.loads((folder / PRICES_FILE).read_text())[month]
        cents = round(customer.seats * price * (1 + rates[customer.country]))
        if ctx.generation:  # A redo replaces the invoice.
            ctx.session.execute(invoices.delete().filter_by(customer_id=customer.id, month=month))
        ctx.session.execute(add_invoice, {"customer_id": customer.id, "month": month, "cents": cents})
        # The failure comes after the insert, which is rolled back with it.
        if customer.id % 100 == 7 and ctx.attempt == 1:
            raise TimeoutError(GATEWAY_ERROR)
        return Invoice(month=month, seats=customer.seats, cents=cents)

    @bill.items
    def everyone(scan: Scan) -> Select[Any]:
        return select(customers.c.id, customers.c.country, customers.c.seats)

    @app.job(PDF, each=bill, result=True, retry=retry, keep=keep)
    def pdf(ctx: Context, invoice: Invoice) -> Document:
        return Document(month=invoice.month, file=f"{invoice.month}/{ctx.key}.pdf")

    @app.job(MAIL, each=pdf, retry=retry, keep=keep)
    def mail(ctx: Context, document: Document) -> None:
        to = {"customer_id": int(ctx.key), "month": document.month}
        if ctx.generation:
            ctx.session.execute(corrections.insert(), to)
        else:
            ctx.session.execute(add_mail, to | {"file": document.file})

    @app.job(SUMMARY, after=mail, retry=retry, keep=keep)
    def summary(ctx: Context) -> None:
        assert ctx.period is not None
        cents = sum(invoice.cents for _, invoice in ctx.results(bill))
        ctx.session.execute(summaries.insert(), {"month": ctx.period.key, "cents": cents})

    return app
