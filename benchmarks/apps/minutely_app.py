"""cronfan, with many jobs that are due every minute."""

import os

from cronfan import App, Context

from . import handler

app = App()


def tick(ctx: Context) -> None:
    """Its line holds the minute and the job's number."""
    minute = int(ctx.period.scheduled_at.timestamp()) // 60
    handler.append("tick", handler.tick_number(minute, int(ctx.job.removeprefix("tick-"))))


for index in range(int(os.environ["BENCH_JOBS"])):
    app.job(f"tick-{index}", schedule="* * * * *", catch_up="latest")(tick)


def connect():
    pass
