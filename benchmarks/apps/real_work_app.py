"""cronfan's app with the jobs that the previous release cannot run: a batch, a waiting handler and an urgent job."""

import asyncio

from cronfan import Context

from . import handler
from .cronfan_app import app, connect, count_to_label, enqueue_one, enqueue_page, jobs, start_run
from .rows import Row

__all__ = ["app", "connect", "enqueue_one", "enqueue_page", "start_run"]


@app.job("insert-batch", batch=handler.BATCH)
def insert_batch(ctx: Context, numbers: list[int]) -> None:
    ctx.session.add_all(Row(number=number) for number in numbers)
    handler.append_all("insert-batch", numbers)


@app.job("wait")
async def wait(ctx: Context, number: int) -> None:
    await asyncio.sleep(handler.WAIT_SECONDS)
    handler.append("wait", number)


@app.job("urgent", priority=1)
def urgent(ctx: Context, number: int) -> None:
    handler.append("urgent", number)


insert_batch.items(count_to_label)
jobs.update({job.name: job for job in (insert_batch, wait, urgent)})
