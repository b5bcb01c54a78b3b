"""A month end: bill each customer, charge the card, render the invoice and mail it; then send one summary.

Ten customers go first, and the rest waits until finance has seen their total beside last month's.

`python billing.py` creates the shop's tables and its customers, and gives last month a tariff with a zero too many.
`python billing.py MONTH PERCENT` sets a tariff.
"""

import sys
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from providers import CardDeclined, charge_card, refund, render_pdf, send_email
from pydantic import BaseModel
from sqlalchemy import Engine, ForeignKey, SelectBase, String, create_engine, inspect, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from cronfan import App, Context, Reject, Retry, Scan

app = App()


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "customers"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    email: Mapped[str] = mapped_column(String(200))
    monthly_cents: Mapped[int]
    active: Mapped[bool] = mapped_column(default=True)


class Tariff(Base):
    """What a month costs, in percent of the customers' list prices. Without a row, 100."""

    __tablename__ = "tariffs"

    month: Mapped[str] = mapped_column(String(7), primary_key=True)
    percent: Mapped[int]


class Invoice(Base):
    __tablename__ = "invoices"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
    month: Mapped[str] = mapped_column(String(7))
    cents: Mapped[int]
    payment_id: Mapped[str | None] = mapped_column(String(64))


class Subscriber(BaseModel):
    id: int


class Bill(BaseModel):
    invoice_id: int
    email: str
    month: str
    cents: int


class Document(BaseModel):
    email: str
    month: str
    url: str


@app.job(
    "bill",
    schedule="0 2 1 * *",
    timezone="Europe/Prague",
    covers="previous_month",
    catch_up="all",
    # Together, these two give a new installation its last three or four months to bill.
    start="2025-01-01",
    catch_up_window=timedelta(days=100),
    result=True,
    # Ten customers pass every stage with `each`. `cronfan approve bill --dry-run` then shows their total.
    canary=10,
    approve=True,
    stop_at="2%",
)
def bill(ctx: Context, subscriber: Subscriber) -> Bill | None:
    assert ctx.period is not None
    # Read here and not in the source, so that a retry or a redo sees what was corrected since.
    customer = ctx.session.get_one(Customer, subscriber.id)
    if customer.monthly_cents == 0:
        return None  # Nothing to charge, render or mail.
    # The month is the run's, not the clock's, so a late run still bills the right one.
    month = ctx.period.key
    # Only `cronfan redo` raises the generation, and only then is there an invoice to correct.
    earlier = select(Invoice).filter_by(customer_id=customer.id, month=month)
    invoice = (ctx.session.scalar(earlier) if ctx.generation else None) or Invoice(customer_id=customer.id, month=month)
    tariff = ctx.session.get(Tariff, month)
    invoice.cents = customer.monthly_cents * (tariff.percent if tariff else 100) // 100
    ctx.session.add(invoice)
    ctx.session.flush()
    # The invoice, this item's completion and the next stage's item commit together or not at all.
    return Bill(invoice_id=invoice.id, email=customer.email, month=month, cents=invoice.cents)


@bill.items
def subscribers(scan: Scan) -> SelectBase:
    return select(Customer.id).where(Customer.active)


@app.job("charge", each=bill, retry=Retry(attempts=12), rate="50/s", concurrency=8, timeout=30)
def charge(ctx: Context, billed: Bill) -> None:
    invoice = ctx.session.get_one(Invoice, billed.invoice_id)
    if invoice.payment_id:  # A redo has named this job, so the first charge was wrong.
        refund(invoice.payment_id)
    try:
        # A crash after this call repeats it. The key lets the provider recognise the repeat.
        payment_id = charge_card(billed.email, billed.cents, idempotency_key=ctx.idempotency_key)
    except CardDeclined as declined:
        raise Reject(f"card declined: {declined}") from declined
    invoice.payment_id = payment_id


# Beside `charge` and not behind it, so that an invoice can be rendered again without charging again.
@app.job("pdf", each=bill, result=True, timeout=30)
def pdf(ctx: Context, billed: Bill) -> Document:
    return Document(email=billed.email, month=billed.month, url=render_pdf(billed.invoice_id, billed.cents))


@app.job("mail", each=pdf, timeout=30)
def mail(ctx: Context, document: Document) -> None:
    send_email(document.email, f"Your invoice for {document.month}: {document.url}", message_id=ctx.idempotency_key)


@app.job("summary", after=[charge, mail])
def summary(ctx: Context) -> None:
    assert ctx.period is not None
    cents = sum(billed.cents for _, billed in ctx.results(bill))
    subject = f"Billed for {ctx.period.key}: {cents / 100:.2f} EUR"
    send_email("accounts@example.com", subject, message_id=ctx.idempotency_key)


def set_up_shop(engine: Engine, customers: int = 200) -> None:
    """Create whichever tables and customers are missing."""
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        known = set(session.scalars(select(Customer.id)))
        session.add_all(
            Customer(id=number, email=f"customer{number}@example.com", monthly_cents=900 + 1000 * (number % 3))
            for number in range(1, customers + 1)
            if number not in known
        )


def set_tariff(engine: Engine, month: str, percent: int) -> None:
    with Session(engine) as session, session.begin():
        session.merge(Tariff(month=month, percent=percent))


if __name__ == "__main__":
    engine = create_engine(app.database.url)
    if len(sys.argv) == 3:
        set_tariff(engine, sys.argv[1], int(sys.argv[2]))
    else:
        is_new = not inspect(engine).has_table("customers")
        set_up_shop(engine)
        if is_new:
            last_month = datetime.now(ZoneInfo("Europe/Prague")).replace(day=1) - timedelta(days=1)
            set_tariff(engine, f"{last_month:%Y-%m}", 1000)
        print("The shop's tables and customers are ready.")
