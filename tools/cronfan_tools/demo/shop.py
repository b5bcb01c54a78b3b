"""The demo's application: a shop's tables, and the job that bills its customers. This is all that a user writes."""

import json
from datetime import date
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from sqlalchemy import Column, Integer, MetaData, Select, String, Table, select

from cronfan import App, Context, Retry, Scan

JOB = "invoices"
ATTEMPTS = 3
TAX_RATES_FILE = "tax_rates.json"
GATEWAY_ERROR = "the payment gateway timed out"

metadata = MetaData()
customers = Table(
    "customers",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("country", String(2)),
    Column("cents", Integer),
)
# With no unique constraint, a customer who was billed twice would show.
invoices = Table(
    "invoices", metadata, Column("customer_id", Integer), Column("month", String(7)), Column("cents", Integer)
)


class Customer(BaseModel):
    id: int
    country: str
    cents: int


def build_app(folder: Path, start: date, **settings: Any) -> App:
    app = App(**settings)
    add_invoice = invoices.insert()

    @app.job(
        JOB,
        schedule="0 0 1 * *",
        covers="previous_month",
        catch_up="all",
        start=start,
        retry=Retry(attempts=ATTEMPTS, delay=0.2),
    )
    def bill(ctx: Context, customer: Customer) -> None:
        assert ctx.period is not None
        rates = json.loads((folder / TAX_RATES_FILE).read_text())
        if customer.country not in rates:
            raise LookupError(f"no tax rate for {customer.country}")
        cents = round(customer.cents * (1 + rates[customer.country]))
        ctx.session.execute(add_invoice, {"customer_id": customer.id, "month": ctx.period.key, "cents": cents})
        # The failure comes after the insert, which is rolled back with it.
        if customer.id % 100 == 7 and ctx.attempt == 1:
            raise TimeoutError(GATEWAY_ERROR)

    @bill.items
    def everyone(scan: Scan) -> Select[Any]:
        return select(customers.c.id, customers.c.country, customers.c.cents)

    return app
