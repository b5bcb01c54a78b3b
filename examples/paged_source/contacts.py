"""Every night, refresh each contact that a CRM lists through its paged HTTP API."""

import os
from collections.abc import Iterator

import httpx
from pydantic import BaseModel

from cronfan import App, Context, Item, Scan, Snooze

app = App()


class Contact(BaseModel):
    id: int
    email: str


def crm() -> httpx.Client:
    return httpx.Client(base_url=os.environ["CRM_URL"])


@app.job("refresh-contacts", schedule="0 3 * * *", catch_up="latest", rate="20/s", timeout=30)
def refresh(ctx: Context, contact: Contact) -> None:
    with crm() as client:
        response = client.post(f"/contacts/{contact.id}/refresh", headers={"Idempotency-Key": ctx.idempotency_key})
    if response.status_code == httpx.codes.TOO_MANY_REQUESTS:
        raise Snooze(60)
    response.raise_for_status()


@refresh.items
def contacts(scan: Scan) -> Iterator[Item]:
    token = scan.after or "first"
    with crm() as client:
        while token:
            page = client.get("/contacts", params={"page": token}).raise_for_status().json()
            for contact in page["contacts"]:
                # The token of this page, not of the next: a scan can stop in the middle of one.
                # It then reads the page again, and a key that is already stored stays one item.
                yield Item(contact["id"], contact, cursor=token)
            token = page["next"]
