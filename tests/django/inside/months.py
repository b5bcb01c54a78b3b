"""Copied into the project: a month on working days that waits for its weeks, and reads them in its transaction."""

from datetime import date

from apscheduler.triggers.cron import CronTrigger
from django.test import TestCase

from cronfan import BusinessDay, Calendar, Item
from cronfan_tools.django import app
from cronfan_tools.testing import Harness

OPTIONS = {"atomic": True, "catch_up": "all", "result": True, "start": "2031-03-01"}
MONDAYS = CronTrigger(day_of_week="mon", hour=1, timezone="Asia/Tokyo")


@app.job("weekly", schedule=MONDAYS, covers="previous_week", **OPTIONS)
def weekly(ctx, units: int) -> int:
    return units


@app.job(
    "monthly",
    schedule=BusinessDay(1),
    calendar=Calendar({date(2031, 4, 1)}),
    timezone="Asia/Tokyo",
    covers="previous_month",
    after=weekly,
    **OPTIONS | {"start": "2031-04-01"},
)
def monthly(ctx) -> list[int]:
    return [ctx.period.scheduled_at.day, sum(units for _, units in ctx.results(weekly, key="b"))]


weekly.items(lambda scan: [Item("a", 1), Item("b", 10)])


class Months(TestCase):
    databases = "__all__"

    def test_a_month_reads_its_weeks(self):
        with Harness(app, now="2031-04-03") as harness:
            harness.drain()
            self.assertEqual(monthly.get("2031-03", "2031-03").result, [2, 50])
