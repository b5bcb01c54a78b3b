"""A schedule is described as it fires."""

import pytest

from cronfan.model.schedules.timetable import Timetable


@pytest.mark.parametrize(
    ("schedule", "same_as"),
    [
        ("*/90 * * * *", "@hourly"),
        ("*/45 * * * *", "0,45 * * * *"),
        ("5-20/30 * * * *", "5 * * * *"),
        ("0 */36 * * *", "@daily"),
        ("0 0-23/10 * * *", "0 0,10,20 * * *"),
        ("0 0 */45 * *", "@monthly"),
        ("0 0 1 */5 *", "0 0 1 1,6,11 *"),
        ("0 0 * * */7", "@weekly"),
    ],
)
def test_a_step_that_does_not_repeat_evenly_is_described_by_its_values(schedule, same_as):
    assert Timetable(schedule).describe() == Timetable(same_as).describe()


@pytest.mark.parametrize(
    ("schedule", "words"),
    [
        ("*/15 * * * *", "Every 15th minute"),
        ("10-50/7 * * * *", "seventh minute from 10 through 50"),
        ("0 0 1 * */2", "if it's on"),
    ],
)
def test_other_steps_keep_their_words(schedule, words):
    assert words in Timetable(schedule).describe()
