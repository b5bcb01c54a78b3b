"""Under any outages, policies and edits of the schedule, every period is run, skipped or owed, exactly once."""

from datetime import UTC, date, datetime, timedelta
from itertools import takewhile

from hypothesis import given
from hypothesis import strategies as st

from cronfan.model import planning
from cronfan.model.definition import Definition
from cronfan.model.gaps import Gap
from cronfan.model.schedules import Timetable
from cronfan.model.schedules.timetable import due_at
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


def histories(timetables, waits):
    edits = st.tuples(st.just("edit"), timetables)
    return st.lists(st.tuples(waits.map(lambda seconds: timedelta(seconds=seconds)), PASSES | edits), max_size=12)


class Books:
    """What became of the periods, in order, as (first key, last key, count)."""

    def __init__(self, timetable):
        self.now, self.timetable, self.entries = BEGINNING, timetable, []
        self.cursor = planning.edited(None, None, timetable, self.now)

    def edit(self, timetable):
        self.cursor, self.timetable = planning.edited(self.cursor, self.timetable, timetable, self.now), timetable

    def plan(self, policy, open_runs):
        definition = Definition(self.timetable, **policy)
        plan = planning.plan(definition, self.cursor, self.now, open_runs=open_runs, busy=open_runs > 0)
        gaps = [Gap(period, period, 1) for _, period in plan.runs] + [gap for gap, _ in plan.skips]
        assert len(plan.runs) <= planning.BATCH
        assert all(due_at(gap.last) <= self.now for gap in gaps)
        for gap, reason in plan.skips:
            self._check_reason(definition, gap, reason, open_runs)
        self.cursor = plan.cursor
        self.entries += [
            (gap.first.key, gap.last.key, gap.count) for gap in sorted(gaps, key=lambda gap: due_at(gap.first))
        ]

    def _check_reason(self, definition, gap, reason, open_runs):
        age = (self.now - due_at(gap.last)).total_seconds()
        if reason == "overlap":
            assert definition.overlap == "skip" and open_runs and age <= definition.grace
        elif reason == "catch_up_window":
            assert age >= definition.catch_up_window and age > definition.grace
        else:
            assert reason == "catch_up"
            assert definition.catch_up == "latest" or (definition.catch_up == "none" and age > definition.grace)

    def check(self, keys):
        """The entries, and then what is owed, must be these keys from first to last."""
        periods = (period for _, period in planning.owed(self.cursor, self.timetable))
        owed = [period.key for period in takewhile(lambda period: due_at(period) <= self.now, periods)]
        position = 0
        for first, last, count in self.entries:
            covered = keys[position : position + count]
            assert (covered[:1], covered[-1:], len(covered)) == ([first], [last], count)
            position += count
        assert owed == keys[position:]
        gap = planning.owed_until(self.cursor, self.timetable, self.now)
        assert ([gap.first.key, gap.last.key, gap.count] if gap else [0]) == [*owed[:1], *owed[-1:], len(owed)]


TIMETABLES = st.sampled_from([Timetable(schedule) for schedule in SPACING])


@seeded(150)
@given(TIMETABLES, histories(TIMETABLES | st.none(), st.sampled_from([0, 1, 59, 60, 61, 300, 3600, 9000])))
def test_each_time_of_the_schedule_in_force_is_accounted_for_once(timetable, history):
    books, keys = Books(timetable), []
    for wait, (event, *arguments) in history:
        if books.timetable:
            spacing, since = SPACING[books.timetable.schedule], int(books.now.timestamp())
            seconds = range(since - since % spacing + spacing, since + int(wait.total_seconds()) + 1, spacing)
            keys += [f"{datetime.fromtimestamp(second, UTC):%FT%TZ}" for second in seconds]
        books.now += wait
        getattr(books, event)(*arguments)

    books.check(keys)


DAILY = st.sampled_from(
    [Timetable(f"0 {hours} * * *", "Europe/Prague", "previous_day") for hours in ("2", "4", "12", "23", "4,20")]
)


@seeded(150)
@given(DAILY, histories(DAILY, st.sampled_from([0, 1, 2, 3, 9, 22, 24, 70]).map(lambda hours: hours * 3600)))
def test_moving_the_time_neither_repeats_nor_loses_a_covered_day(timetable, history):
    books = Books(timetable)
    for wait, (event, *arguments) in history:
        books.now += wait
        getattr(books, event)(*arguments)
    # At half past eleven at night, every one of the schedules has had its time for the day.
    today = (books.now + timedelta(days=2)).date()
    books.now = datetime(today.year, today.month, today.day, 23, 30, tzinfo=timetable.zone).astimezone(UTC)

    first = date(2026, 3, 25)
    books.check([str(first + timedelta(days=number)) for number in range((today - first).days)])
