"""cronfan's app with a job whose items have groups, and one with run-time schedules."""

from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

from cronfan import Context, Item

from . import handler
from .cronfan_app import app, connect, enqueue_one, jobs

__all__ = ["app", "connect", "enqueue_one", "enqueue_page", "enqueue_small", "set_schedules"]

ZONES = sorted(zone for zone in available_timezones() if zone.startswith(("Asia/", "Europe/")))[::3][:50]


@app.job("grouped", per_group=4)
def grouped(ctx: Context, number: int) -> None:
    handler.append("grouped", number)


@app.job("report")
def report(ctx: Context, number: int) -> None:
    handler.append("report", number)


def enqueue_page(name, numbers):
    """The name is a job's, or says into which groups the items of `grouped` go."""
    groups = {"one large": lambda _: "large", "ten": lambda number: number % 10, "singles": lambda number: number}
    job, group_of = (grouped, groups[name]) if name in groups else (jobs[name], lambda _: None)
    job.enqueue_many([Item(number, number, group=group_of(number)) for number in numbers])


def enqueue_small(number):
    grouped.enqueue(number, key=number, group=number)


def set_schedules(count, due_at):
    """Each is due once a year, at the Unix time `due_at`, which is a different local time in each zone."""
    for number, zone in enumerate(ZONES[:count]):
        local = datetime.fromtimestamp(due_at, ZoneInfo(zone))
        report.set_schedule(
            number, f"{local.minute} {local.hour} {local.day} {local.month} *", timezone=zone, payload=number
        )
