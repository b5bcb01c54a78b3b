"""Subscription renewals: charge the card, wait for the provider's webhook, remind three times, and then suspend.

`python renewals.py` creates the shop's tables and its subscriptions. `api` takes the webhook.
"""

import hmac
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

import httpx
from fastapi import Depends, FastAPI, Header, HTTPException
from pydantic import BaseModel
from sqlalchemy import Engine, ForeignKey, SelectBase, String, create_engine, select
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from cronfan import App, Context, KeyConflict, Scan

DAY = timedelta(seconds=float(os.environ.get("DAY_SECONDS", "86400")))
# Each reminder's day, and the days that lie before it. A last week follows.
REMINDERS = (3, 3), (7, 4), (14, 7)

jobs = App()
engine = create_engine(jobs.database.url)
provider: httpx.Client


class Base(DeclarativeBase):
    pass


class Subscription(Base):
    __tablename__ = "subscriptions"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    card: Mapped[str] = mapped_column(String(40))
    cents: Mapped[int]
    active: Mapped[bool] = mapped_column(default=True)


class Event(Base):
    """What the customer sees in their account."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    subscription_id: Mapped[int] = mapped_column(ForeignKey("subscriptions.id"))
    text: Mapped[str] = mapped_column(String(200))


class Receipt(Base):
    __tablename__ = "receipts"

    charge: Mapped[str] = mapped_column(String(80), primary_key=True)
    cents: Mapped[int]


class Renewal(BaseModel):
    id: int
    card: str
    cents: int


class Charge(BaseModel):
    id: str


class Payment(BaseModel):
    charge: str
    cents: int


@jobs.lifespan
def connect_to_provider() -> Iterator[None]:
    global provider
    with httpx.Client(base_url=os.environ["PROVIDER_URL"]) as provider:
        yield


@jobs.job("renew", schedule="0 6 1 * *", catch_up="latest", timeout=30)
def renew(ctx: Context, renewal: Renewal) -> None:
    # This starts from its top after every wait. A step that has finished gives its stored result at once.
    charge = ctx.step("charge", start_charge, ctx, renewal)
    paid = f"paid:{charge.id}"
    for day, pause in REMINDERS:
        if payment := ctx.wait_for(f"wait {day}", paid, Payment, timeout=pause * DAY):
            break
        ctx.step(f"remind {day}", tell, ctx, renewal, f"Your payment is {day} days late")
    else:
        payment = ctx.wait_for("last wait", paid, Payment, timeout=7 * DAY)
    # No checkpoint follows, so these writes need no step: they commit with the item.
    if payment:
        tell(ctx, renewal, f"Renewed for {payment.payload.cents} cents")
    else:
        ctx.session.get_one(Subscription, renewal.id).active = False
        tell(ctx, renewal, "Suspended")


@renew.items
def active_subscriptions(scan: Scan) -> SelectBase:
    return select(Subscription.id, Subscription.card, Subscription.cents).where(Subscription.active)


def start_charge(ctx: Context, renewal: Renewal) -> Charge:
    # A crash after this request repeats it. The step's key lets the provider recognise the repeat.
    order = {"card": renewal.card, "cents": renewal.cents}
    response = provider.post("/charges", json=order, headers={"Idempotency-Key": ctx.idempotency_key})
    charge = Charge.model_validate(response.raise_for_status().json())
    tell(ctx, renewal, f"Asked for {renewal.cents} cents, as {charge.id}")
    return charge


def tell(ctx: Context, renewal: Renewal, text: str) -> None:
    ctx.session.add(Event(subscription_id=renewal.id, text=text))


api = FastAPI()


def from_provider(authorization: Annotated[str, Header()] = "") -> None:
    if not hmac.compare_digest(authorization.encode(), f"Bearer {os.environ['WEBHOOK_SECRET']}".encode()):
        raise HTTPException(401, "This is not the provider's secret")


@api.post("/webhook", status_code=204, dependencies=[Depends(from_provider)])
def webhook(payment: Payment) -> None:
    """It may come before the renewal waits for it, or twice. The receipt and the signal commit together."""
    with Session(engine) as session, session.begin():
        try:
            is_new = jobs.signal(f"paid:{payment.charge}", payment, session=session)
        except KeyConflict:
            raise HTTPException(409, "This charge was paid with another amount") from None
        if is_new:
            session.add(Receipt(charge=payment.charge, cents=payment.cents))


def set_up_shop(engine: Engine) -> None:
    Base.metadata.create_all(engine)
    with Session(engine) as session, session.begin():
        for number, card in enumerate(["good", "good", "empty", "empty"], 1):
            if session.get(Subscription, number) is None:
                session.add(Subscription(id=number, card=card, cents=900 * number))


if __name__ == "__main__":
    set_up_shop(engine)
    print("The shop's tables and subscriptions are ready.")
