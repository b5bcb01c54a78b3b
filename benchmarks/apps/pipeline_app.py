"""cronfan's app with a pipeline of three stages, and a job that reads another's results."""

import time

import psutil

from cronfan import Context

from . import handler
from .cronfan_app import app, connect, count_to_label, enqueue_one, enqueue_page

__all__ = ["app", "connect", "enqueue_one", "enqueue_page", "start_run"]


@app.job("first", result=True)
def first(ctx: Context, number: int) -> int:
    handler.append("first", number)
    return number


@app.job("second", each=first, result=True)
def second(ctx: Context, number: int) -> int:
    handler.append("second", number)
    return number


@app.job("third", each=second)
def third(ctx: Context, number: int) -> None:
    handler.append("third", number)


@app.job("kept", result=True)
def kept(ctx: Context, number: int) -> dict[str, int]:
    handler.append("kept", number)
    return {"customer": number, "cents": 1}


@app.job("total", after=kept, result=True)
def total(ctx: Context) -> dict[str, float]:
    process, began = psutil.Process(), time.monotonic()
    cents = peak = 0
    for _, result in ctx.results(kept):
        cents += result["cents"]
        if cents % 1000 == 1:
            peak = max(peak, process.memory_info().rss)
    return {"results": cents, "MiB": peak / 2**20, "seconds": time.monotonic() - began}


first.items(count_to_label)
kept.items(count_to_label)


def start_run(label, job):
    app.jobs[job].run(period=label)
