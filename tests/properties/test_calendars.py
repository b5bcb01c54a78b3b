"""Working days against NumPy, triggers against APScheduler, and shifted periods through outages and edits."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise, takewhile

import holidays
import numpy
import pytest
from apscheduler.triggers.calendarinterval import CalendarIntervalTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.interval import IntervalTrigger
from hypothesis import given
from hypothesis import strategies as st

from cronfan import BusinessDay, Calendar
from cronfan.model.definition import read_definition
from cronfan.model.options import define
from cronfan.model.schedules.spans import span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.model.schedules.trigger import INSTANT
from tests.properties.seeded import seeded
from tests.properties.test_planning import BEGINNING, BY_HAND, PASSES, Books, Planner, assert_tiled, histories, hours

YEARS = range(2021, 2031)
MONTHS = [date(year, month, 1) for year in YEARS for month in range(1, 13)]
NEW_YEAR = datetime(2021, 1, 1, tzinfo=UTC)


def stored(schedule, **options):
    """The timetable as the leader reads it."""
    return read_definition(define("job", {"schedule": schedule, "catch_up": "all", **options}).to_json()).timetable


def due_times(timetable, after, count):
    return [due_at(period) for period in islice(timetable.periods(after), count)]


@pytest.mark.parametrize(
    ("country", "zone", "weekend", "mask"),
    [
        ("US", "America/New_York", ("sat", "sun"), "1111100"),
        ("JP", "Asia/Tokyo", ("sat", "sun"), "1111100"),
        ("IL", "Asia/Jerusalem", ("fri", "sat"), "1111001"),
    ],
)
def test_working_days_agree_with_numpy_for_ten_years(country, zone, weekend, mask):
    days_off = list(holidays.country_holidays(country, years=range(2020, 2032)))
    calendar = Calendar(holidays.country_holidays(country), weekend)

    def by_numpy(days, offset, roll):
        return numpy.busday_offset(days, offset, roll, weekmask=mask, holidays=days_off).tolist()

    def by_cronfan(schedule, **options):
        timetable = stored(schedule, calendar=calendar, timezone=zone, covers="current_month", **options)
        periods = [timetable.find(f"{month:%Y-%m}") for month in MONTHS]
        assert list(islice(timetable.periods(due_at(periods[0]) - INSTANT), len(MONTHS))) == periods
        assert {period.scheduled_at.hour for period in periods} == {9}
        return [period.scheduled_at.date() for period in periods]

    for n in (1, 3, 10):
        assert by_cronfan(BusinessDay(n, at="09:00")) == by_numpy(MONTHS, n - 1, "forward")
        assert by_cronfan(BusinessDay(-n, at="09:00")) == by_numpy([*MONTHS[1:], date(2031, 1, 1)], -n, "forward")
    for day in (1, 28):
        days = [month.replace(day=day) for month in MONTHS]
        assert by_cronfan(f"0 9 {day} * *", off_day="next") == by_numpy(days, 0, "forward")
        assert by_cronfan(f"0 9 {day} * *", off_day="previous") == by_numpy(days, 0, "backward")
    daily = stored("0 9 * * *", calendar=calendar, timezone=zone, off_day="skip")
    bounds = (datetime(year, 1, 1, tzinfo=daily.zone) for year in (2021, 2031))
    assert daily.count(*bounds) == numpy.busday_count("2021-01-01", "2031-01-01", mask, days_off)


TRIGGERS = [
    CronTrigger(day="last", timezone="UTC"),
    CronTrigger(day="last fri,2nd mon", hour="9-17/4", minute=30, timezone="UTC"),
    CronTrigger(week="*/2", day_of_week="fri", hour=6, timezone="UTC"),
    CronTrigger(year="*/2", month="feb-apr", day="29-31", timezone="UTC"),
    CronTrigger(day=13, day_of_week=4, timezone="UTC"),
    CronTrigger(minute="5/20", second="*/25", timezone="UTC"),
    CronTrigger(hour=2, start_date="2022-05-05 02:00:01", timezone="UTC"),
    CronTrigger.from_crontab("15 3 * * 0", timezone="UTC"),
    IntervalTrigger(hours=31, seconds=7, start_date="2021-03-04 05:06:07", timezone="UTC"),
    CalendarIntervalTrigger(weeks=2, hour=9, start_date="2021-01-08", timezone="UTC"),
    CalendarIntervalTrigger(months=1, minute=5, start_date="2021-01-31", timezone="UTC"),
    CalendarIntervalTrigger(years=1, months=6, start_date="2024-02-29", timezone="UTC"),
    OrTrigger(
        [
            CronTrigger(day="1,15", timezone="UTC"),
            CronTrigger(day_of_week="mon", start_date="2021-04-01", timezone="UTC"),
        ]
    ),
]


@pytest.mark.parametrize("trigger", TRIGGERS, ids=str)
def test_a_trigger_agrees_with_apscheduler_in_utc(trigger):
    expected = [trigger.get_next_fire_time(None, NEW_YEAR)]
    while len(expected) < 40:
        # An OrTrigger forgets a part's start_date if it is given the previous time.
        previous = None if isinstance(trigger, OrTrigger) else expected[-1]
        expected.append(trigger.get_next_fire_time(previous, expected[-1] + timedelta(seconds=1)))
    timetable = stored(trigger)

    assert due_times(timetable, NEW_YEAR - INSTANT, 40) == expected
    assert timetable.count(NEW_YEAR - INSTANT, expected[-1]) == 40
    assert [due_at(timetable.latest(each - INSTANT)) for each in expected[1:]] == expected[:-1]


@pytest.mark.parametrize("zone", ["Europe/Prague", "America/New_York", "Australia/Lord_Howe", "America/Havana"])
def test_around_clock_changes_a_trigger_fires_like_a_cron_string(zone):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    for trigger, cron, count in [
        (CronTrigger(day=1, timezone=zone), "0 0 1 * *", 12),
        (CronTrigger(hour=0, timezone=zone), "0 0 * * *", 365),
        (CronTrigger(hour=2, minute=30, timezone=zone), "30 2 * * *", 365),
        (CronTrigger(day_of_week="sun", minute=30, timezone=zone), "30 * * * sun", 52 * 24),
        (CalendarIntervalTrigger(weeks=1, hour=2, minute=15, start_date="2025-01-05", timezone=zone), "15 2 * * 0", 52),
    ]:
        assert due_times(stored(trigger), start, count) == due_times(stored(cron, timezone=zone), start, count)


# Both run from before the end of March into April.
EASTER = Calendar({date(2026, 3, 31), date(2026, 4, 1), date(2026, 4, 3), date(2026, 4, 6), date(2026, 5, 1)})
CALENDARS = st.sampled_from([Calendar(), EASTER, Calendar({date(2026, 3, 30), date(2026, 4, 2)}, ["sun"])])
TIMES = st.sampled_from(
    [
        *[("0 9 1 * *", covers) for covers in (None, "previous_month", "current_month")],
        ("0 9 L * *", "current_month"),
        *[("30 2 * * *", covers) for covers in (None, "previous_day", "previous_week", "current_month")],
        *[("0 9,17 * * *", covers) for covers in (None, "current_day")],
    ]
)
WAITS = hours(0, 1, 7, 26, 50, 100, 340)


def in_prague(times, calendar, off_day):
    return stored(times[0], covers=times[1], timezone="Europe/Prague", calendar=calendar, off_day=off_day)


@seeded(80)
@given(TIMES, st.sampled_from(["next", "previous"]), CALENDARS, histories(CALENDARS, WAITS, PASSES))
def test_a_shift_never_changes_loses_or_repeats_a_period(times, off_day, calendar, history):
    planner = Planner(in_prague(times, calendar, off_day))
    for wait, (event, *arguments) in [(timedelta(days=40), ("plan", {"catch_up": "all"}, 0)), *history]:
        arguments = [in_prague(times, arguments[0], off_day)] if event == "edit" else arguments
        planner.live_through([(wait, (event, *arguments))])
    planner.now += timedelta(days=40)
    planner.plan({"catch_up": "none"}, 0)

    plain, first = in_prague(times, None, None), planner.entries[0][0].first
    periods = plain.periods(due_at(plain.find(first.key)) - INSTANT)
    expected = list(takewhile(lambda period: due_at(planner.timetable.find(period.key)) <= planner.now, periods))
    planner.check([period.key for period in expected])
    spans = {period.key: span_of(period) for period in expected}
    assert all(gap.span == spans[gap.first.key] for gap, reason in planner.entries if reason is None)


@seeded(40)
@given(TIMES, st.sampled_from(["next", "previous"]), CALENDARS)
def test_shifted_times_keep_their_order_and_fall_on_working_days(times, off_day, calendar):
    timetable = in_prague(times, calendar, off_day)
    periods = list(islice(timetable.periods(BEGINNING), 30))

    assert all(period.scheduled_at.date() in timetable.calendar for period in periods)
    assert all(due_at(first) <= due_at(second) for first, second in pairwise(periods))
    assert all(timetable.preceding(second).key == first.key for first, second in pairwise(periods))


ANY_TIMETABLE = st.builds(in_prague, TIMES, CALENDARS, st.sampled_from(["skip", "next", "previous"])) | st.builds(
    lambda n, calendar, covers: stored(BusinessDay(n), calendar=calendar, covers=covers),
    st.sampled_from([1, 3, -1]),
    CALENDARS,
    st.sampled_from([None, "previous_month"]),
)


@seeded(80)
@given(ANY_TIMETABLE, histories(ANY_TIMETABLE, WAITS, BY_HAND, PASSES))
def test_runs_and_skips_tile_the_time_through_edits_of_calendars(timetable, history):
    books = Books(timetable)
    books.live_through(history)
    books.plan({"catch_up": "none"}, 0)

    assert_tiled(planned := [gap.span for gap, _ in books.entries])
    spans = sorted(books.spans())
    assert all(first.end <= second.start for first, second in pairwise(spans))
    assert [hole for span in planned for hole in span.without(spans)] == []
    assert all(gap.count == len({period.key for period in gap.periods()}) > 0 for gap, _ in books.skips)
    assert all([*gap.periods()][-1].key == gap.last.key for gap, _ in books.skips)
