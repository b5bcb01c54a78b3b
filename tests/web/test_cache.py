import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from cronfan import App
from cronfan.reports import RunReport
from cronfan.states import Counts, RunState
from cronfan_tools.testing import Harness
from cronfan_tools.web import cache
from cronfan_tools.web.pace import Pace, Speedometer
from tests.support.waiting import wait_for
from tests.web.conftest import text_of, visitor_of


class Clock:
    now = 0

    def taking(self, seconds, value):
        def compute():
            self.now += seconds
            return value

        return compute


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def answers(clock, monkeypatch):
    monkeypatch.setattr(cache, "SLOW_SECONDS", 0.5)
    return cache.SlowAnswers(lambda: clock.now)


def test_a_quick_answer_is_never_kept(answers, clock):
    assert [answers.get("key", clock.taking(0.1, value)) for value in "ab"] == [("a", 0), ("b", 0)]


def test_a_slow_answer_is_served_with_its_age_while_one_renewal_runs(answers, clock):
    answers.get("key", clock.taking(1, "old"))
    clock.now, release, calls = 10, threading.Event(), []

    def renew():
        calls.append(1)
        release.wait(60)
        return clock.taking(1, "new")()

    assert [answers.get("key", renew) for _ in range(3)] == [("old", 10)] * 3
    release.set()
    wait_for(lambda: answers.get("key", renew)[0] == "new")
    assert len(calls) == 1


def test_a_very_old_answer_is_not_served(answers, clock):
    answers.get("key", clock.taking(1, "old"))
    clock.now = 61
    assert answers.get("key", clock.taking(1, "new")) == ("new", 0)


def test_an_answer_begun_before_an_action_is_not_kept(answers, clock):
    def overtaken():
        answers.drop()
        return clock.taking(1, "old")()

    answers.get("key", overtaken)
    assert answers.get("key", lambda: "new") == ("new", 0)


def test_a_page_says_that_it_is_stale_and_is_fresh_after_an_action(monkeypatch):
    monkeypatch.setattr(cache, "SLOW_SECONDS", 0)
    app = App()
    job = app.job("mail")(lambda ctx: None)
    with Harness(app):
        visitor = visitor_of(app)
        assert "slow to count" not in visitor.get("/jobs/mail").text
        job.enqueue()
        stale = text_of(visitor.get("/jobs/mail"))
        assert "Queued 0" in stale and "slow to count" in stale
        assert "Queued 1" in text_of(visitor.submit("/jobs/mail/pause"))


def test_the_rate_is_the_average_at_first_and_then_the_recent_one():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    run = RunReport("j", "p", RunState.RUNNING, None, start, None, None, Counts(900, 0, 100), *[start] * 3, False)
    meter = Speedometer()
    assert meter.read(run, start + timedelta(seconds=100)) == Pace(1, 900)
    run = replace(run, counts=Counts(800, 0, 200))
    assert meter.read(run, start + timedelta(seconds=110)) == Pace(10, 80)
    assert meter.read(replace(run, state=RunState.FANNING_OUT), start + timedelta(seconds=120)) == Pace(5, None)
