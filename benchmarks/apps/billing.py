"""The headline handler, which every system runs on a session of its own kind: read the customer, add the invoice."""

import os

from sqlalchemy import create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from . import handler

CUSTOMERS = 10_000


class Base(DeclarativeBase):
    pass


class Customer(Base):
    __tablename__ = "bench_customers"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    name: Mapped[str]
    fee: Mapped[int]


class Invoice(Base):
    __tablename__ = "bench_invoices"

    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]
    customer_id: Mapped[int]
    amount: Mapped[int]


def bill(session, number):
    customer = session.get(Customer, number % CUSTOMERS)
    session.add(Invoice(number=number, customer_id=customer.id, amount=customer.fee))
    handler.append("invoice", number)


def bill_all(session, numbers):
    query = select(Customer).where(Customer.id.in_([number % CUSTOMERS for number in numbers]))
    fees = {customer.id: customer.fee for customer in session.scalars(query)}
    session.add_all(
        Invoice(number=number, customer_id=number % CUSTOMERS, amount=fees[number % CUSTOMERS]) for number in numbers
    )
    handler.append_all("invoice-batch", numbers)


def engine_for(url=None):
    """With SQLAlchemy's and psycopg's defaults."""
    return create_engine(sqlalchemy_url(url))


def sqlalchemy_url(url=None):
    return (url or os.environ["BENCH_DATABASE_URL"]).replace("postgresql:", "postgresql+psycopg:", 1)
