"""Under any outages, policies, backfills and edits of the timetable, runs and skips cover each moment exactly once."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise, takewhile

from hypothesis import given
from hypothesis import strategies as st

from cronfan.model import gaps, planning, tiling
from cronfan.model.definition import Definition
from cronfan.model.gaps import UNSCHEDULED, Gap
from cronfan.model.planning import Cursor
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.spans import span_of
from cronfan.model.schedules.timetable import due_at
from cronfan.model.tiling import Covered
from tests.properties.seeded import seeded

# Three days before clocks go forward in Prague.
BEGINNING = datetime(2026, 3, 26, tzinfo=UTC)
# Each schedule with the seconds between its times, which is all that the oracle needs.
SPACING = {60: 60, 90: 90, 420: 420, "* * * * *": 60, "*/5 * * * *": 300, "0 * * * *": 3600}

POLICIES = st.fixed_dictionaries(
    {
        "catch_up": st.sampled_from(["all", "latest", "none"]),
        "catch_up_window": st.sampled_from([None, None, 30, 600, 200_000]),
        "grace": st.sampled_from([60, 1, 400]),
        "overlap": st.sampled_from(["queue", "skip", "allow"]),
    }
)
PASSES = st.tuples(st.just("plan"), POLICIES, st.sampled_from([0, 0, 1, 98, 100]))


def histories(timetables, waits, *more):
    events = st.one_of(PASSES, st.tuples(st.just("edit"), timetables), *more)
    return st.lists(st.tuples(waits.map(lambda seconds: timedelta(seconds=seconds)), events), max_size=12)


def hours(*numbers):
    return st.sampled_from([3600 * number for number in numbers])


class Planner:
    """What became of the periods, in order, as gaps with their reasons. That of a run is None."""

    def __init__(self, timetable, **cursor):
        self.now, self.timetable, self.entries = BEGINNING, timetable, []
        self.cursor = Cursor(self.now, **cursor)

    def live_through(self, history):
        for wait, (event, *arguments) in history:
            self.now += wait
            getattr(self, event)(*arguments)

    def edit(self, timetable):
        self.cursor, self.timetable = planning.edited(self.cursor, self.timetable, timetable, self.now), timetable

    def plan(self, policy, open_runs):
        definition = Definition(self.timetable, **policy)
        plan = planning.plan(definition, self.cursor, self.now, open_runs=open_runs, busy=open_runs > 0)
        entries = [(Gap(each.period, each.period, 1), None) for each in plan.runs] + plan.skips
        assert len(plan.runs) <= planning.BATCH
        assert all(due_at(gap.last) <= self.now for gap, _ in entries)
        for gap, reason in plan.skips:
            self._check_reason(definition, gap, reason, open_runs)
        late = [each for each in plan.runs if (self.now - due_at(each.period)).total_seconds() > definition.grace]
        assert definition.catch_up != "latest" or not late or late[0] is not plan.runs[0] or len(plan.runs) == 1
        self.cursor = plan.cursor
        self.entries += sorted(entries, key=lambda entry: entry[0].span)
        return plan

    def _check_reason(self, definition, gap, reason, open_runs):
        age = (self.now - due_at(gap.last)).total_seconds()
        if reason == "overlap":
            assert definition.overlap == "skip" and open_runs and age <= definition.grace
        elif reason == "catch_up_window":
            assert age >= definition.catch_up_window and age > definition.grace
        elif reason != UNSCHEDULED:
            assert reason == "catch_up"
            assert definition.catch_up == "latest" or (definition.catch_up == "none" and age > definition.grace)

    def check(self, keys):
        """The entries, and then what is owed, must be these keys from first to last, and leave no time out."""
        periods = (each.period for each in planning.owed(self.cursor, self.timetable))
        owed = [period.key for period in takewhile(lambda period: due_at(period) <= self.now, periods)]
        position = 0
        for gap, _ in self.entries:
            covered = keys[position : position + gap.count]
            assert (covered[:1], covered[-1:], len(covered)) == ([gap.first.key], [gap.last.key], gap.count)
            position += gap.count
        assert owed == keys[position:]
        rest, _ = planning.pass_over(self.cursor, self.timetable, self.now, "paused")
        assert [period.key for gap, _ in rest for period in gap.periods()] == owed
        assert_tiled([gap.span for gap, _ in self.entries + rest])


def assert_tiled(spans):
    assert all(span.start < span.end for span in spans)
    assert [(first, second) for first, second in pairwise(sorted(spans)) if first.end != second.start] == []


TIMETABLES = st.sampled_from([Timetable(schedule) for schedule in SPACING])


@seeded(80)
@given(TIMETABLES, histories(TIMETABLES, st.sampled_from([0, 1, 59, 60, 61, 300, 3600, 9000])))
def test_a_run_time_schedule_owes_each_time_of_the_timetable_in_force_once(timetable, history):
    planner, keys = Planner(timetable, looks_back=False), []
    for wait, event in history:
        spacing, since = SPACING[planner.timetable.schedule], int(planner.now.timestamp())
        seconds = range(since - since % spacing + spacing, since + int(wait.total_seconds()) + 1, spacing)
        keys += [f"{datetime.fromtimestamp(second, UTC):%FT%TZ}" for second in seconds]
        planner.live_through([(wait, event)])

    planner.check(keys)


DAILY = st.sampled_from(
    [Timetable(f"0 {hours} * * *", "Europe/Prague", "previous_day") for hours in ("2", "4", "12", "23", "4,20")]
)


@seeded(60)
@given(DAILY, histories(DAILY | st.none(), hours(0, 1, 2, 3, 9, 22, 24, 70)), DAILY)
def test_moving_the_time_or_dropping_the_schedule_neither_repeats_nor_loses_a_day(timetable, history, last):
    planner = Planner(timetable)
    planner.live_through(history)
    planner.edit(last)
    # At half past eleven at night, every one of the schedules has had its time for the day.
    today = (planner.now + timedelta(days=2)).date()
    planner.now = datetime(today.year, today.month, today.day, 23, 30, tzinfo=timetable.zone).astimezone(UTC)

    first = date(2026, 3, 25)
    planner.check([str(first + timedelta(days=number)) for number in range((today - first).days)])


class Books(Planner):
    """Also keeps runs and skips as the store does, and lets an operator backfill and run early."""

    def __init__(self, timetable):
        super().__init__(timetable)
        self.runs, self.skips, self.began = [], [], None

    def plan(self, policy, open_runs):
        plan = super().plan(policy, open_runs)
        for gap, reason in plan.skips:
            self._skip(gap, reason)
        for each in plan.runs:
            self._run(each.period, each.usual)
            self._skip(Gap(each.period, each.period, 1, each.timetable), "remainder")

    def by_hand(self, hours_ago, count):
        after = self.now - timedelta(hours=hours_ago)
        for period in islice(self.timetable.periods(after), count) if self.timetable else ():
            self._run(period, span_of(period), by_hand=True)

    def _skip(self, gap, reason):
        self.skips += gaps.without(gap, reason, self.spans())

    def _run(self, period, usual, by_hand=False):
        fitted = tiling.fit(period, usual, self.runs, [gap for gap, _ in self.skips])
        if fitted is None or any(run.first == period.key for run in self.runs) or (by_hand and fitted.is_remainder):
            return
        span = span_of(fitted.period)
        repeats = any(usual.start <= run.span.start and run.span.end <= usual.end for run in self.runs)
        assert bool(fitted.doubt) == (repeats or span.length < usual.length / 2)
        self.runs = sorted([*self.runs, Covered(period.key, period.key, span, 1)], key=lambda run: run.span)
        self.skips = [part for gap, reason in self.skips for part in gaps.without(gap, reason, [span])]

    def spans(self):
        return [run.span for run in self.runs] + [gap.span for gap, _ in self.skips]


ANY_TIMETABLE = st.builds(
    lambda times, zone: Timetable(times[0], zone, times[1]),
    st.sampled_from(
        [
            *[("0 2 1 * *", covers) for covers in (None, "previous_month", "current_month")],
            *[("0 2 5 * *", covers) for covers in (None, "previous_month")],
            *[("30 2 * * *", covers) for covers in (None, "previous_day", "current_day", "previous_week")],
            *[("0 9 * * mon-fri", covers) for covers in (None, "previous_day")],
            ("20 9-11 * * *", "previous_hour"),
            (30 * 3600, None),
        ]
    ),
    st.sampled_from(["UTC", "Europe/Prague", "Asia/Kathmandu", "Pacific/Kiritimati", "Pacific/Pago_Pago"]),
)
BY_HAND = st.tuples(st.just("by_hand"), st.sampled_from([0, 30, 100, 900]), st.sampled_from([1, 4]))


@seeded(150)
@given(ANY_TIMETABLE, histories(ANY_TIMETABLE | st.none(), hours(0, 1, 7, 26, 100, 340), BY_HAND, PASSES))
def test_runs_and_skips_tile_the_time_through_any_edits(timetable, history):
    books = Books(timetable)
    books.live_through(history)
    books.plan({"catch_up": "none"}, 0)

    assert_tiled(planned := [gap.span for gap, _ in books.entries])
    spans = sorted(books.spans())
    assert all(first.end <= second.start for first, second in pairwise(spans))
    assert [hole for span in planned for hole in span.without(spans)] == []
    assert all(gap.count == len({period.key for period in gap.periods()}) > 0 for gap, _ in books.skips)
    assert all([*gap.periods()][-1].key == gap.last.key for gap, _ in books.skips)
    assert (planning.next_due(books.cursor, books.timetable) or datetime.max.replace(tzinfo=UTC)) > books.now
