"""A FastAPI shop that exports each order to its ERP: every order that commits, and no other."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from cronfan import App, Context

MOST_PER_ORDER = 10

jobs = App()
# The orders and cronfan's tables share a database, which is what lets them share a transaction.
engine = create_async_engine(jobs.database.url)
new_session = async_sessionmaker(engine)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    product: Mapped[str]
    quantity: Mapped[int]


class NewOrder(BaseModel):
    product: str
    quantity: int


class PlacedOrder(NewOrder):
    id: int


@jobs.job("export-order", timeout=30)
async def export_order(ctx: Context, order: PlacedOrder) -> None:
    async with httpx.AsyncClient(base_url=os.environ["ERP_URL"]) as erp:
        response = await erp.post("/orders", json=order.model_dump(), headers={"Idempotency-Key": ctx.idempotency_key})
    response.raise_for_status()


@asynccontextmanager
async def lifespan(api: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=201)
async def place_order(new: NewOrder) -> PlacedOrder:
    async with new_session.begin() as session:
        row = Order(product=new.product, quantity=new.quantity)
        session.add(row)
        await session.flush()
        order = PlacedOrder(id=row.id, product=row.product, quantity=row.quantity)
        await export_order.enqueue_async(order, key=order.id, session=session)
        # A failure this late takes the export back along with the order.
        if order.quantity > MOST_PER_ORDER:
            raise HTTPException(409, "Not enough in stock")
    return order
