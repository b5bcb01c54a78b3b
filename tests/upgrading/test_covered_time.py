"""Format 2 stored keys and scheduled times, and not the time that skips and cursors cover."""

from itertools import pairwise

import pytest

from cronfan import App
from cronfan.admin import reports
from cronfan_tools.testing import Harness
from tests.support.setups import setups

OLD = """
import os
from cronfan_tools.testing import Harness

bill = app.job("bill", schedule="0 2 * * *", covers="previous_day", catch_up="latest")(lambda ctx: None)
app.job("summary", after=bill)(lambda ctx: None)
report = app.job("report")(lambda ctx: None)

def live():
    with Harness(app, os.environ["CRONFAN_DATABASE_URL"], "2026-03-10") as harness:
        report.set_schedule("acme", "0 8 * * *", catch_up="all")
        harness.advance(hours=12)
        report.pause()
        harness.advance(days=3, outage=True)
        harness.drain()
        bill.run("2026-03-13")
        bill.cancel("2026-03-13")
        harness.drain()
        report.set_schedule("acme", "0 8 20 * *", catch_up="all")
"""


@pytest.mark.ci
@setups("sqlite", also=["postgres", "mysql", "mariadb"])
def test_skips_and_schedules_of_format_2_are_tiled_through_an_edit(releases, setup):
    system, old, _ = releases(setup, OLD)
    old.run_python("live()")
    app, periods = App(), []
    bill = app.job("bill", schedule="0 2 * * *", covers="current_day", catch_up="all")(lambda ctx: None)
    app.job("summary", after=bill)(lambda ctx: None)
    report = app.job("report")(lambda ctx: periods.append(ctx.period))

    with Harness(app, system.settings["database_url"], "2026-03-15T12:00") as harness:
        report.resume()
        harness.advance(days=6)

        assert [(skip.first, skip.last) for skip in reports.skipped(app, "summary")] == [
            ("2026-03-13", "2026-03-13"),
            ("2026-03-10", "2026-03-11"),
        ]
        for job in ("bill", "summary"):
            tiles = [*harness.runs(job), *reports.skipped(app, job)]
            spans = sorted((tile.period_start.day, tile.period_end.day) for tile in tiles)
            assert (spans[0][0], spans[-1][1]) == (9, 22) and all(a[1] == b[0] for a, b in pairwise(spans))
    assert [(period.start.day, period.end.day) for period in periods] == [(10, 11), (11, 12), (12, 13), (13, 20)]
