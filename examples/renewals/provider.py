"""A stand-in for a payment provider, which keeps its charges in memory and reports payments by webhook.

The card "good" pays at once. Any other charge stays open until `POST /charges/{id}/pay`.
"""

import os
import time
from contextlib import suppress
from typing import Annotated

import httpx
from fastapi import BackgroundTasks, FastAPI, Header, HTTPException
from pydantic import BaseModel

api = FastAPI()


class Order(BaseModel):
    card: str
    cents: int


charges: dict[str, Order] = {}


@api.post("/charges")
def charge(order: Order, idempotency_key: Annotated[str, Header()], later: BackgroundTasks) -> dict[str, str]:
    charge_id = f"ch_{idempotency_key[:12]}"
    charges.setdefault(charge_id, order)
    if order.card == "good":
        later.add_task(report_payment, charge_id)
    return {"id": charge_id}


@api.get("/charges")
def list_charges() -> dict[str, Order]:
    return charges


@api.post("/charges/{charge_id}/pay", status_code=202)
def pay(charge_id: str, later: BackgroundTasks) -> None:
    if charge_id not in charges:
        raise HTTPException(404, "There is no such charge")
    later.add_task(report_payment, charge_id)


def report_payment(charge_id: str) -> None:
    payment = {"charge": charge_id, "cents": charges[charge_id].cents}
    headers = {"Authorization": f"Bearer {os.environ['WEBHOOK_SECRET']}"}
    for pause in 0, 1, 2, 4, 8, 16:
        time.sleep(pause)
        with suppress(httpx.TransportError):
            if not httpx.post(os.environ["WEBHOOK_URL"], json=payment, headers=headers).is_server_error:
                return
