"""cronfan, with its default settings."""

import os
import time

from cronfan import App, Context, Item, Scan

from . import billing, handler

app = App()


def append(ctx: Context, number: int) -> None:
    handler.append("append", number)


def invoice(ctx: Context, number: int) -> None:
    billing.bill(ctx.session, number)


def sleep(ctx: Context, number: int) -> None:
    time.sleep(handler.SLEEP_SECONDS)
    handler.append("sleep", number)


def mixed(ctx: Context, number: int) -> None:
    """Fast, but for negative numbers."""
    handler.append("mixed", number)
    if number < 0:
        time.sleep(handler.SLOW_SECONDS)


def big(ctx: Context, number: int) -> None:
    handler.append("big", number)


def count_to_label(scan: Scan):
    """A run's label begins with its number of items."""
    first = 0 if scan.after is None else scan.after + 1
    for number in range(first, int(scan.period.key.partition("-")[0])):
        yield Item(number, number)


def idle(ctx: Context) -> None:
    pass


jobs = {function.__name__: app.job(function.__name__)(function) for function in (append, invoice, sleep, mixed, big)}
jobs["big"].items(count_to_label)
for index in range(len(jobs), int(os.environ.get("BENCH_JOBS", 0))):
    app.job(f"idle-{index}", schedule=f"{index % 60} 3 29 2 *", catch_up="latest")(idle)


def connect():
    pass


def enqueue_page(job, numbers):
    jobs[job].enqueue_many([Item(number, number) for number in numbers])


def enqueue_one(job, number):
    jobs[job].enqueue(number, key=number)


def start_run(count, job="big"):
    jobs[job].run(period=str(count))
