"""Monthly billing: invoice every customer, charge each invoice, then e-mail the receipt.

`python billing.py` creates the shop's tables and its customers.
"""

from datetime import timedelta

from providers import CardDeclined, charge_card, send_email
from pydantic import BaseModel
from sqlalchemy import Engine, ForeignKey, SelectBase, String, create_engine, select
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


class Invoice(Base):
    __tablename__ = "invoices"

    id: Mapped[int] = mapped_column(primary_key=True)
    customer_id: Mapped[int] = mapped_column(ForeignKey("customers.id"))
    month: Mapped[str] = mapped_column(String(7))
    cents: Mapped[int]
    payment_id: Mapped[str | None] = mapped_column(String(64))


class Subscriber(BaseModel):
    id: int
    email: str
    monthly_cents: int


class Bill(BaseModel):
    invoice_id: int
    email: str
    month: str
    cents: int


@app.job(
    "invoices",
    schedule="0 2 1 * *",
    timezone="Europe/Prague",
    covers="previous_month",
    catch_up="all",
    # Together, these two give a new installation its last three or four months to bill.
    start="2025-01-01",
    catch_up_window=timedelta(days=100),
)
def invoice(ctx: Context, customer: Subscriber) -> None:
    assert ctx.period is not None
    # The month is the run's, not the clock's, so a late run still bills the right one.
    row = Invoice(customer_id=customer.id, month=ctx.period.key, cents=customer.monthly_cents)
    ctx.session.add(row)
    ctx.session.flush()
    # The invoice, its charge and this item's completion commit together or not at all.
    bill = Bill(invoice_id=row.id, email=customer.email, month=row.month, cents=row.cents)
    charge.enqueue(bill, key=f"{row.month}:{customer.id}", session=ctx.session)


@invoice.items
def subscribers(scan: Scan) -> SelectBase:
    return select(Customer.id, Customer.email, Customer.monthly_cents).where(Customer.active)


@app.job("charge", retry=Retry(attempts=12), rate="50/s", concurrency=8, timeout=30)
def charge(ctx: Context, bill: Bill) -> None:
    try:
        # A crash after this call repeats it. The key lets the provider recognise the repeat.
        payment_id = charge_card(bill.email, bill.cents, idempotency_key=ctx.idempotency_key)
    except CardDeclined as declined:
        raise Reject(f"card declined: {declined}") from declined
    ctx.session.get_one(Invoice, bill.invoice_id).payment_id = payment_id
    receipt.enqueue(bill, key=ctx.key, session=ctx.session)


# A job of its own, so that a mail server that is down never repeats a charge.
@app.job("receipt", timeout=30)
def receipt(ctx: Context, bill: Bill) -> None:
    subject = f"Receipt for {bill.month}: {bill.cents / 100:.2f} EUR"
    send_email(bill.email, subject, message_id=ctx.idempotency_key)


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


if __name__ == "__main__":
    set_up_shop(create_engine(app.database.url))
    print("The shop's tables and customers are ready.")
