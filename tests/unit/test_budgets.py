"""The rules of `stop_at` and `tolerate`, and the checks on the options that hold a run back."""

import random

import pytest

from cronfan import App, ConfigError
from cronfan.model.budgets import to_budget
from cronfan.model.definition import read_definition
from cronfan.model.options import define

DAILY = {"schedule": "@daily", "catch_up": "all"}


def calls_until_stop(stop_at, failing, items, seed):
    """None if the run gets to its end. It goes from failure to failure, since only those can stop it."""
    budget, draw, attempted, failed = to_budget(stop_at, "stop_at", allow_zero=False), random.Random(seed), 0, 0
    while True:
        attempted += 1
        while draw.random() >= failing:
            attempted += 1
        if attempted > items:
            return None
        if budget.stops(failed := failed + 1, attempted):
            return attempted


@pytest.mark.parametrize("items", [5_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_one_percent_failing_in_no_order_stops_under_one_run_in_twenty(items):
    stopped = [seed for seed in range(400) if calls_until_stop("2%", 0.01, items, seed)]
    print(f"{len(stopped)} of 400 runs of {items:,} items stopped")
    assert len(stopped) < 400 / 20


def test_a_fifth_failing_stops_every_run_early():
    assert all(20 <= calls_until_stop("2%", 0.2, 100_000, seed) < 200 for seed in range(400))


@pytest.mark.parametrize(
    ("given", "failed", "attempted", "stops"),
    [(3, 2, 2, False), (3, 3, 10**6, True), ("2%", 19, 19, False), ("2%", 20, 1000, True), ("2%", 20, 1001, False)],
)
def test_where_a_run_stops(given, failed, attempted, stops):
    assert to_budget(given, "stop_at", allow_zero=False).stops(failed, attempted) is stops


@pytest.mark.parametrize(
    ("given", "dead", "tolerates"), [(0, 1, False), (5, 5, True), (5, 6, False), ("0.7%", 7, True), ("0.7%", 8, False)]
)
def test_what_is_tolerated_among_a_thousand(given, dead, tolerates):
    assert to_budget(given, "tolerate", allow_zero=True).tolerates(dead, 1000) is tolerates


def test_budgets_read_back_as_they_were_given():
    definition = define("bill", {"stop_at": "0.25%", "tolerate": 3, "canary": 100, "approve": True})
    assert read_definition(definition.to_json()) == definition and str(definition.stop_at) == "0.25%"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"stop_at": bad}, "like 50, or a percentage") for bad in (0, "0%", 0.02, "2", "101%", True, "-1%")),
        *(({"canary": bad}, "canary must be a number of items") for bad in (0, True, "1%", 10**6)),
        ({"tolerate": -1}, "tolerate must be"),
        ({"approve": "yes"}, "approve must be True or False"),
        ({"each": "bill", "canary": 5}, "canary or each"),
        ({"each": "bill", "approve": True}, "each or approve"),
        ({**DAILY, "canary": 5}, "canary needs a source"),
        *(({option: value}, f"{option} acts on runs") for option, value in [("approve", True), ("stop_at", 5)]),
    ],
)
def test_an_option_that_could_not_work_is_refused(options, message):
    app = App()
    with pytest.raises(ConfigError, match=message):
        app.job("mail", **options)(lambda ctx: None)
        app.definitions()
