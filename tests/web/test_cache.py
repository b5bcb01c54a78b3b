import threading

import pytest

from cronfan import App, Item, Reject
from cronfan.admin import controls
from cronfan_tools.testing import Harness
from cronfan_tools.web import cache
from cronfan_tools.web.cache import Answer
from tests.support.waiting import wait_for
from tests.web.conftest import text_of, visitor_of


class Source:
    """An answer whose exact form waits until the test lets it go."""

    def __init__(self):
        self.now, self.value, self.large, self.exact_calls = 0, "a", True, 0
        self.go, self.served = threading.Event(), threading.Event()
        self.served.set()
        self.answers = cache.LargeAnswers(lambda: self.now)

    def get(self):
        return self.answers.get("key", self._compute, self.served)

    def wait_for_exact(self):
        self.go.set()
        wait_for(lambda: self.get()[::2] == (self.value, True))
        self.go.clear()

    def _compute(self, cap):
        value = self.value
        if cap:
            cap.reached = self.large
            return f"{value}+" if self.large else value
        self.exact_calls += 1
        self.go.wait(60)
        return value


@pytest.fixture
def source():
    source = Source()
    yield source
    source.go.set()


def test_a_small_answer_is_never_kept(source):
    source.large = False
    assert source.get() == Answer("a")
    source.value = "b"
    assert source.get() == Answer("b")


def test_a_capped_answer_stands_in_while_one_exact_count_runs(source):
    assert [source.get() for _ in range(3)] == [Answer("a+", exact=False)] * 3
    source.now = 100
    assert source.get() == Answer("a+", exact=False)
    source.wait_for_exact()
    assert source.exact_calls <= 2  # the second renews the first, which is 100 s old


def test_the_exact_count_begins_once_the_page_is_served(source):
    source.served.clear()
    source.get()
    source.now, source.value = 1, "b"
    source.served.set()
    source.wait_for_exact()
    assert source.get() == Answer("b", age=0)


def test_a_large_answer_is_served_with_its_age_while_one_renewal_runs(source):
    source.wait_for_exact()
    source.now, source.value = 10, "b"
    assert [source.get() for _ in range(3)] == [Answer("a", 10)] * 3
    source.wait_for_exact()
    assert source.exact_calls == 2


def test_a_very_old_answer_is_not_served(source):
    source.wait_for_exact()
    source.now, source.value = 61, "b"
    assert source.get() == Answer("b+", exact=False)


def test_an_answer_that_has_become_small_is_kept_no_longer(source):
    source.wait_for_exact()
    source.now, source.value, source.large = 10, "b", False
    wait_for(lambda: source.get() == Answer("b"))
    source.value = "c"
    assert source.get() == Answer("c")


def test_an_answer_begun_before_an_action_is_not_kept(source):
    before = set(threading.enumerate())
    source.get()
    wait_for(lambda: source.exact_calls)
    source.answers.drop()
    source.go.set()
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
    source.value, source.large = "b", False
    assert source.get() == Answer("b")


@pytest.mark.parametrize(
    ("path", "capped", "exact"),
    [
        ("/", "Queued 4+ Running 0 Dead 4+", "Queued 7 Running 0 Dead 6"),
        ("/jobs/mail", "0 of 8+", "0 of 13"),
        ("/jobs/mail/run?period=big", "Queued 4+ Running 0 Done 0 Dead 4+", "Queued 7 Running 0 Done 0 Dead 6"),
        ("/dead", "Retry 2+ items", "Retry 6 items"),
    ],
)
def test_a_page_shows_capped_counts_first_and_again_after_an_action(monkeypatch, database_url, path, capped, exact):
    monkeypatch.setattr(cache, "CAP", 4)
    app = App()

    @app.job("mail", rate="1/h")
    def mail(ctx):
        raise Reject("bounced")

    mail.items(lambda scan: map(Item, range(13)))
    with Harness(app, database_url) as harness:
        controls.run(app, "mail", "big")
        harness.advance(hours=5, minutes=30)
        visitor = visitor_of(app)
        for _ in range(2):
            first = text_of(visitor.get(path))
            assert capped in first and "still being counted" in first
            counted = wait_for(lambda: "still being" not in (text := text_of(visitor.get(path))) and text)
            assert exact in counted and "slow to count" in counted
            visitor.post("/jobs/mail/pause", data={"csrf": visitor.cookies["cronfan_csrf"]}, follow_redirects=False)
