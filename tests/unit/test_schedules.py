import json
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

import pytest
from apscheduler.triggers.base import BaseTrigger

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


def test_a_schedule_is_an_apscheduler_trigger_that_keeps_the_first_of_april():
    trigger = Timetable("0 0 1 * *", "Europe/Prague").trigger
    march = at("2026-02-28T23:00:00Z")

    assert isinstance(trigger, BaseTrigger)
    assert trigger.get_next_fire_time(None, march) == march
    assert trigger.get_next_fire_time(march, march) == at("2026-03-31T22:00:00Z")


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
