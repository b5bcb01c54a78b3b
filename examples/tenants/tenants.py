"""A service with many tenants: each has a webhook, orders that change, and a weekly report at its own time.

`python tenants.py` signs up two tenants and gives them work. `WEBHOOK_URL` names where their webhooks go.
"""

import os

import httpx
from pydantic import BaseModel

from cronfan import App, Context, Unavailable

app = App()
gateway = app.limit("gateway", rate="20/s", concurrency=8)


class Event(BaseModel):
    name: str
    order: int


def post(ctx: Context, path: str, body: object) -> None:
    url = f"{os.environ['WEBHOOK_URL']}/{ctx.group}/{path}"
    reply = httpx.post(url, json=body, headers={"Idempotency-Key": ctx.idempotency_key})
    if reply.status_code == 429:
        raise Unavailable("the gateway is rate limiting us", retry_after=60)
    reply.raise_for_status()


@app.job("webhook", ordered=True, limit=gateway, priority=10, outage=httpx.TransportError)
def webhook(ctx: Context, event: Event) -> None:
    """A tenant hears of its events in order, and before any export."""
    post(ctx, "events", event.model_dump())


@app.job("export", per_group=2, limit=gateway, outage=httpx.TransportError)
def export(ctx: Context, order: dict[str, int]) -> None:
    post(ctx, "orders", order)


@app.job("report", limit=gateway, outage=httpx.TransportError)
def report(ctx: Context) -> None:
    assert ctx.period is not None
    post(ctx, "reports", {"from": ctx.period.start.isoformat(), "to": ctx.period.end.isoformat()})


def sign_up(tenant: str, timezone: str) -> None:
    report.set_schedule(tenant, "0 8 * * MON", timezone=timezone)


def save_order(tenant: str, order: int, quantity: int) -> None:
    """In a real app, pass `session=` to both calls, so that they commit with the order."""
    webhook.enqueue(Event(name=f"quantity is {quantity}", order=order), group=tenant)
    export.enqueue({"id": order, "quantity": quantity}, key=order, group=tenant, again=True, delay=5)


def main() -> None:
    sign_up("acme", "Asia/Tokyo")
    sign_up("globex", "Europe/Prague")
    for quantity in (1, 2, 3):
        save_order("acme", 7, quantity)
    save_order("globex", 8, 1)


if __name__ == "__main__":
    main()
