from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from cronfan.errors import UsageError
from cronfan.model.text import utc_text
from cronfan_tools.dates import parse_moment

PRAGUE = ZoneInfo("Europe/Prague")
NOW = datetime(2026, 3, 1, 23, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "typed", ["2026-03-01", "2026-03", "2026/3/1", "1 March 2026", "Mar 1, 2026", "1.3.2026", "20260301", "yesterday"]
)
def test_a_date_is_its_first_moment_in_the_zone(typed):
    assert utc_text(parse_moment(typed, PRAGUE, NOW)) == "2026-02-28T23:00:00Z"


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("now", "2026-03-01T23:30:00Z"),
        ("Wed 2026-04-01 02:00:00 CEST  covers 2026-03", "2026-04-01T00:00:00Z"),
        ("Wednesday, 1 April 2026", "2026-03-31T22:00:00Z"),
        ("25/12/2026 2pm", "2026-12-25T13:00:00Z"),
        ("12/25/2026 12:05 am", "2026-12-24T23:05:00Z"),
        ("2026-10-25T02:30+01:00", "2026-10-25T01:30:00Z"),
        ("2026-08-11T14-03:30", "2026-08-11T17:30:00Z"),
        ("2026-04-01T00:00:00Z", "2026-04-01T00:00:00Z"),
    ],
)
def test_times_and_offsets(typed, expected):
    assert utc_text(parse_moment(typed, PRAGUE, NOW)) == expected


@pytest.mark.parametrize(
    ("typed", "reason"),
    [
        ("01/02/2026", "ambiguous: write 2026-01-02 for 2 January, or 2026-02-01"),
        ("1.3.26", "four digits"),
        ("2026-10-25 02:30", "ambiguous in Europe/Prague"),
        ("2026-03-29 02:30", "does not exist in Europe/Prague"),
        ("2026-02-30", "not a real date"),
        ("0001-01-01", "the year must be"),
        ("Tue 2026-04-01 02:00:00 CEST", "2026-04-01 is a Wednesday"),
        ("soon", "Cannot read"),
    ],
)
def test_what_is_unclear_is_refused_by_name(typed, reason):
    with pytest.raises(UsageError, match=reason) as refused:
        parse_moment(typed, PRAGUE, NOW)
    assert typed in str(refused.value)


@pytest.mark.parametrize("zone", ["UTC", "Europe/Prague", "Asia/Kathmandu", "America/Sao_Paulo", "Pacific/Guam"])
def test_each_line_that_next_prints_can_be_given_back_to_it(cronfan, zone):
    def lines(start):
        return cronfan("next", "30 * * * *", "--timezone", zone, "--from", start).out.splitlines()[1:]

    # In Prague, these times span the hour that comes twice.
    printed = lines("2026-10-25 00:00")
    assert [lines(line)[0] for line in printed[:-1]] == printed[1:] and len(printed) == 5
