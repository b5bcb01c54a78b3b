"""Schedules against an oracle that knows no cron library: it watches a zone's clock, step by step."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import groupby, pairwise, takewhile
from zoneinfo import ZoneInfo

from hypothesis import given
from hypothesis import strategies as st

from cronfan.model.schedules import Timetable
from tests.properties.seeded import seeded

# Days on which clocks change: by an hour, half an hour, two hours or a whole day, at night and at midnight.
PLACES = st.sampled_from(
    [
        ("Europe/Prague", "2026-03-29"),
        ("Europe/Prague", "2026-10-25"),
        ("America/New_York", "2026-03-08"),
        ("America/New_York", "2026-11-01"),
        ("Australia/Lord_Howe", "2026-04-05"),
        ("Australia/Lord_Howe", "2026-10-04"),
        ("Pacific/Chatham", "2026-04-05"),
        ("Pacific/Chatham", "2026-09-27"),
        ("America/Havana", "2024-03-10"),
        ("America/Havana", "2024-11-03"),
        ("America/Santiago", "2024-04-07"),
        ("America/Santiago", "2024-09-08"),
        ("Antarctica/Troll", "2026-03-29"),
        ("Antarctica/Troll", "2026-10-25"),
        ("Pacific/Apia", "2011-12-30"),
        ("Asia/Kathmandu", "2027-01-01"),
        ("UTC", "2028-02-29"),
    ]
)
MINUTE, QUARTER = timedelta(minutes=1), timedelta(minutes=15)


@dataclass(frozen=True)
class Field:
    text: str
    values: frozenset

    @property
    def starred(self):
        return self.text.startswith("*")


def every(lowest, highest, steps):
    return st.sampled_from(
        [Field("*" if step == 1 else f"*/{step}", frozenset(range(lowest, highest + 1, step))) for step in steps]
    )


def listed(choices):
    chosen = st.frozensets(st.sampled_from(choices), min_size=1, max_size=3)
    return chosen.map(lambda values: Field(",".join(map(str, sorted(values))), values))


def span(lowest, highest):
    ends = st.lists(st.integers(lowest, highest), min_size=2, max_size=2, unique=True).map(sorted)
    return ends.map(lambda pair: Field(f"{pair[0]}-{pair[1]}", frozenset(range(pair[0], pair[1] + 1))))


@dataclass(frozen=True)
class Cron:
    minute: Field
    hour: Field
    day: Field
    weekday: Field

    def __str__(self):
        return f"{self.minute.text} {self.hour.text} {self.day.text} * {self.weekday.text}"

    def matches(self, wall):
        if wall.minute not in self.minute.values or wall.hour not in self.hour.values:
            return False
        day = wall.day in self.day.values
        weekday = bool({wall.isoweekday(), wall.isoweekday() % 7} & self.weekday.values)
        return day and weekday if self.day.starred or self.weekday.starred else day or weekday

    def times(self, readings, step):
        if self.minute.starred or self.hour.starred:
            return [moment for moment, wall in readings if self.matches(wall)]
        # A fixed time comes when the clock first reaches or passes it.
        times, reached = [], readings[0][1]
        for moment, wall in readings:
            due = False
            while reached < wall:
                reached += step
                due |= self.matches(reached)
            if due:
                times.append(moment)
        return times


def crons(minutes):
    hours = listed([0, 1, 2, 3, 23]) | span(0, 23) | every(0, 23, [1, 2, 5])
    days = every(1, 31, [1, 1, 1, 2]) | every(1, 31, [1]) | listed([1, 4, 5, 8, 25, 29, 30, 31]) | span(1, 31)
    weekdays = every(0, 7, [1, 1, 1, 2]) | every(0, 7, [1]) | listed(range(8)) | span(1, 7)
    return st.builds(Cron, minutes, hours, days, weekdays)


@cache
def watch(place, days, step):
    """What the zone's clocks show around a day, as (moment, wall time)."""
    zone, first = ZoneInfo(place[0]), datetime.fromisoformat(place[1]).replace(tzinfo=UTC) - timedelta(days=days)
    moments = (first + step * number for number in range(2 * timedelta(days=days) // step))
    return [(moment, moment.astimezone(zone).replace(tzinfo=None, fold=0)) for moment in moments]


def in_utc(period):
    return (period.key, *(moment.astimezone(UTC) for moment in (period.start, period.end, period.scheduled_at)))


def periods_between(timetable, after, until):
    return list(takewhile(lambda period: period[3] <= until, map(in_utc, timetable.periods(after))))


def check(timetable, expected, after, until, *, rest=()):
    """`expected` holds the periods from well before `after` to well beyond `until`. `rest` comes before those."""
    inside = [period for period in expected if after < period[3] <= until]
    assert periods_between(timetable, after, until) == [*rest, *inside]
    assert timetable.count(after, until) == len(rest) + len(inside)
    for moment in (after, until, *(period[3] for period in inside[:2])):
        if passed := [period for period in expected if period[3] <= moment]:
            assert in_utc(timetable.latest(moment)) == passed[-1]
    for period in inside[:: len(inside) // 6 + 1]:
        assert in_utc(timetable.find(period[0])) == period


def bounds(place, before, beyond):
    midnight = datetime.fromisoformat(place[1]).replace(tzinfo=UTC)
    return midnight - timedelta(seconds=before), midnight + timedelta(seconds=beyond)


@seeded(120)
@given(
    PLACES,
    crons(listed([0, 1, 15, 30, 45, 59]) | span(25, 35) | every(0, 59, [30, 20, 7])),
    st.integers(-86_400, 86_400),
    st.integers(86_400, 2 * 86_400),
)
def test_cron_times_are_those_of_the_clock(place, cron, before, beyond):
    times = cron.times(watch(place, 3, MINUTE), MINUTE)
    timetable, (after, until) = Timetable(str(cron), place[0]), bounds(place, before, beyond)

    assert [period[3] for period in periods_between(timetable, after, until)] == [
        moment for moment in times if after < moment <= until
    ]
    if times:
        # A period begins at the time before it, which the oracle has not seen for the first.
        expected = [(f"{moment:%FT%TZ}", previous, moment, moment) for previous, moment in pairwise(times)]
        check(timetable, expected, max(after, times[0]), until)


@cache
def units(place, unit):
    """The local calendar units around a day, as (key, start, end), edge to edge."""

    def key(reading):
        moment, wall = reading
        if unit == "hour":
            offset = f"{moment.astimezone(ZoneInfo(place[0])):%z}"
            return f"{wall:%Y-%m-%dT%H}{offset[:3]}:{offset[3:]}"
        return wall.strftime({"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}[unit])

    starts = [(name, next(readings)[0]) for name, readings in groupby(watch(place, REACH[unit], QUARTER), key)]
    return [(name, start, end) for (name, start), (_, end) in pairwise(starts[1:])]


REACH = {"hour": 3, "day": 8, "week": 32, "month": 125}


@seeded(120)
@given(
    PLACES,
    crons(listed([0, 15, 30, 45]) | every(0, 59, [15, 30])),
    st.sampled_from(["previous", "current"]),
    st.sampled_from(list(REACH)),
    st.integers(-100, 100),
)
def test_a_covered_unit_comes_once_at_its_first_time(place, cron, which, unit, shift):
    reach = REACH[unit] * 86_400 // 4
    after, until = bounds(place, reach * (100 + shift) // 200, reach)
    times, expected, rest = cron.times(watch(place, REACH[unit], QUARTER), QUARTER), [], []
    for previous, current in pairwise(units(place, unit)):
        covered = previous if which == "previous" else current
        own_times = times[bisect_left(times, current[1]) : bisect_left(times, current[2])]
        expected += [(*covered, moment) for moment in own_times[:1]]
        # A job that is first seen in the middle of a unit covers it at the next of its times.
        if own_times and own_times[0] <= after:
            rest += [(*covered, moment) for moment in own_times if after < moment <= until][:1]

    check(Timetable(str(cron), place[0], f"{which}_{unit}"), expected, after, until, rest=rest)


@seeded(50)
@given(PLACES, st.integers(600, 100_000), st.integers(0, 86_400), st.integers(0, 86_400))
def test_an_interval_counts_from_the_epoch_in_every_zone(place, seconds, before, beyond):
    after, until = bounds(place, before, beyond)
    nearby = range(int(after.timestamp()) // seconds - 2, int(until.timestamp()) // seconds + 2)
    times = [datetime.fromtimestamp(number * seconds, UTC) for number in nearby]
    expected = [(f"{moment:%FT%TZ}", previous, moment, moment) for previous, moment in pairwise(times)]

    check(Timetable(seconds, place[0]), expected, after, until)
