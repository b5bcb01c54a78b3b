"""The tables of the schedules page say what happens."""

import re
from typing import get_args

import pytest

from cronfan import App
from cronfan.model.schedules.periods import Covers
from cronfan_tools.testing import Harness
from tests.docs.pages import ROOT, prose

TEXT = prose(ROOT / "docs/schedules.md")


def app_with(**options):
    app = App()
    app.job("job", catch_up="all", **options)(lambda ctx: None)
    return app


def test_the_keys_of_covered_periods(cronfan_harness):
    written = dict(re.findall(r'`"((?:previous|current)_\w+)"` \| `(.+?)`', TEXT))
    app = App()
    for covers in get_args(Covers):
        app.job(covers, schedule="0 2 * * *", timezone="Europe/Prague", covers=covers, catch_up="all")(lambda ctx: None)
    cronfan_harness(app, now="2026-08-12T02:00+02:00")
    assert {name: job.run().period for name, job in app.jobs.items()} == written


@pytest.mark.parametrize(
    ("old", "new", "covers", "states"),
    [
        (2, 4, None, ["pending", "succeeded"]),
        (4, 2, None, ["succeeded"]),
        (2, 4, "previous_day", ["succeeded"]),
        (4, 2, "previous_day", ["succeeded"]),
    ],
)
def test_moving_the_time_of_day_at_three(old, new, covers, states, tmp_path):
    url = f"sqlite:///{tmp_path}/cronfan.db"
    with Harness(app_with(schedule=f"0 {old} * * *", covers=covers), url, now="2026-08-12T00:00") as before:
        before.advance(hours=3)
    with Harness(app_with(schedule=f"0 {new} * * *", covers=covers), url, now=before.now) as after:
        after.advance(hours=20)
        assert [run.state for run in after.runs("job")] == states
