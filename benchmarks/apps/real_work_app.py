"""cronfan's app with a batch, an async handler, an urgent job, steps and signals."""

import asyncio
from datetime import timedelta

from cronfan import Context

from . import billing, handler
from .cronfan_app import app, connect, count_to_label, enqueue_one, enqueue_page, jobs, start_run

__all__ = ["app", "connect", "enqueue_one", "enqueue_page", "signal", "start_run"]


@app.job("invoice-batch", batch=handler.BATCH)
def invoice_batch(ctx: Context, numbers: list[int]) -> None:
    billing.bill_all(ctx.session, numbers)


@app.job("wait")
async def wait(ctx: Context, number: int) -> None:
    await asyncio.sleep(handler.WAIT_SECONDS)
    handler.append("wait", number)


@app.job("urgent", priority=1)
def urgent(ctx: Context, number: int) -> None:
    handler.append("urgent", number)


@app.job("steps")
def steps(ctx: Context, number: int) -> None:
    for step in range(handler.STEPS):
        ctx.step(f"step {step}", _step, number)
    handler.append("steps", number)


def _step(number: int) -> int:
    return number


@app.job("paid")
def paid(ctx: Context, number: int) -> None:
    ctx.wait_for("payment", f"paid:{number}", int, timeout=timedelta(days=1))
    handler.append("paid", number)


def signal(job, number):
    app.signal(f"{job}:{number}", number)


invoice_batch.items(count_to_label)
jobs.update({job.name: job for job in (invoice_batch, wait, urgent, steps, paid)})
