import json
import re
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest

from cronfan import ConfigError
from cronfan.errors import UsageError
from cronfan.model.schedules import Timetable
from cronfan.model.text import utc_text

CASES = json.loads((Path(__file__).parents[1] / "cases" / "schedules.json").read_text())
at = datetime.fromisoformat


@pytest.mark.parametrize("case", CASES["fires"], ids=lambda case: case["why"])
def test_fires(case):
    timetable, after, expected = Timetable(case["schedule"], case["timezone"]), at(case["after"]), case["next"]

    assert [period.key for period in islice(timetable.periods(after), len(expected))] == expected
    assert timetable.count(after, at(expected[-1])) == len(expected)
    assert [timetable.latest(at(time)).key for time in expected] == expected
    assert timetable.describe()


@pytest.mark.parametrize("case", CASES["refused"], ids=lambda case: case["schedule"])
def test_refused(case):
    with pytest.raises(ConfigError, match=case["cause"]):
        Timetable(case["schedule"]).describe()


def test_a_monthly_schedule_keeps_the_first_of_april():
    trigger = Timetable("0 0 1 * *", "Europe/Prague").trigger
    march = at("2026-02-28T23:00:00Z")

    assert trigger.latest(march) == march
    assert next(trigger.times(march)) == at("2026-03-31T22:00:00Z")


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("0 0 L * *", "2026-01-31T00:00:00Z"),
        ("0 0 * * mon#2", "2026-01-12T00:00:00Z"),
        ("@MONTHLY", "2026-02-01T00:00:00Z"),
    ],
)
def test_extensions(schedule, expected):
    assert next(Timetable(schedule).periods(at("2026-01-01T00:00:00Z"))).key == expected


@pytest.mark.parametrize(
    ("covers", "key", "start", "end"),
    [
        ("previous_month", "2026-09", "2026-08-31T22:00:00Z", "2026-09-30T22:00:00Z"),
        ("previous_week", "2026-W42", "2026-10-11T22:00:00Z", "2026-10-18T22:00:00Z"),
        ("current_day", "2026-10-25", "2026-10-24T22:00:00Z", "2026-10-25T23:00:00Z"),
        ("previous_hour", "2026-10-25T02+02:00", "2026-10-25T00:00:00Z", "2026-10-25T01:00:00Z"),
        ("current_hour", "2026-10-25T02+01:00", "2026-10-25T01:00:00Z", "2026-10-25T02:00:00Z"),
    ],
)
def test_a_covered_period_is_the_local_unit(covers, key, start, end):
    timetable = Timetable("5 * * * *", "Europe/Prague", covers)

    period = timetable.latest(at("2026-10-25T01:30:00Z"))

    assert (period.key, utc_text(period.start), utc_text(period.end)) == (key, start, end)
    assert utc_text(timetable.find(key).scheduled_at) == utc_text(period.scheduled_at)


def test_without_covers_a_period_runs_from_the_time_before():
    period = Timetable("0 9 * * 1-5", "Europe/Prague").find("2026-01-05T09:00")

    assert (period.key, period.start.isoformat()) == ("2026-01-05T08:00:00Z", "2026-01-02T09:00:00+01:00")


def test_a_time_that_is_not_scheduled_names_the_next():
    with pytest.raises(UsageError, match="next one is 2026-01-02T00:00:00Z"):
        Timetable("@daily").find("2026-01-01T05:00:00Z")


def test_a_year_of_minutes_is_counted():
    year = datetime(2026, 1, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC)

    assert Timetable("* * * * *", "Europe/Prague").count(*year) == Timetable(60).count(*year) == 525_600


@pytest.mark.parametrize(
    ("schedule", "dialect", "advice"),
    [
        ("0 15 10 ? * 2-6", "Quartz", "write '15 10 * * 1-5'"),
        ("0 0/5 14 L * ? *", "Quartz", "write '0/5 14 L * *'"),
        ("0 15 10 ? * 6#3", "Quartz", "write '15 10 * * 5#3'"),
        ("0 15 10 ? * 6L", "Quartz", "write '15 10 * * 5L'"),
        ("0 0 9 ? * mon-fri", "Quartz", "write '0 9 * * MON-FRI'"),
        ("0 0 9 ? * 2/2", "Quartz", "five fields"),
        ("0/30 * * * * ?", "Quartz", "no seconds"),
        ("0 0 9 15W * ?", "Quartz", "years or W"),
        ("cron(0 12 * * ? *)", "EventBridge", "write '0 12 * * *'"),
        ("0 18 ? * 1,7 *", "EventBridge", "write '0 18 * * 0,6'"),
        ("cron(0 12 1 1 ? 2027)", "EventBridge", "no seconds, years"),
        ("rate(1 hour)", "EventBridge", "write timedelta(hours=1)"),
        ("0 12 ? * MON", "Quartz", "write '*'"),
        ("0 0 12 * * 1", "Spring", "leave it out"),
    ],
)
def test_another_scheduler_s_expression_is_named_and_put_into_cron_if_it_can_be(schedule, dialect, advice):
    with pytest.raises(ConfigError, match=f"{dialect}.*{re.escape(advice)}"):
        Timetable(schedule).describe()
