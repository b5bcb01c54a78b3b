"""Options of pipelines that contradict each other are refused, by name, before anything runs."""

import asyncio
import socket

import pytest

from cronfan import App, ConfigError, Retry, UsageError
from cronfan_tools.testing import Harness

MONTHLY = {"schedule": "0 2 1 * *", "covers": "previous_month", "catch_up": "all"}


def nothing(ctx):
    pass


@pytest.mark.parametrize(
    "options, message",
    [
        ({"each": "a", **MONTHLY}, "a schedule or each"),
        ({"each": "a", "after": "b"}, "after or each"),
        ({"each": "a", "overlap": "queue"}, "overlap or each"),
        ({"each": "a", "source_timeout": 5}, "source_timeout or each"),
        ({"each": ["a", "b"]}, "each must be another job"),
        ({"each": "job"}, "each must be another job"),
        ({"after": []}, "at least one job"),
        ({"after": ["a", 7]}, "after must be another job"),
        ({"result": int}, "its type is the return annotation"),
        ({"results": True}, "did you mean 'result'"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ConfigError, match=message):
        App().job("job", **options)


def test_a_source_a_command_or_a_result_type_that_cannot_work():
    def connect(ctx) -> socket.socket:
        pass

    app = App()
    with pytest.raises(ConfigError, match="each or a source"):
        app.job("mail", each="bill")(nothing).items(lambda scan: [])
    with pytest.raises(ConfigError, match="a command has no result"):
        app.command("backup", "true", result=True)
    with pytest.raises(ConfigError, match="cannot read a result"):
        app.job("connect", result=True)(connect)
    app.job("connect")(connect)


def test_a_circle_through_each_and_a_list():
    app = App()
    app.job("root")(nothing)
    app.job("a", after=["root", "c"])(nothing)
    app.job("b", each="a")(nothing)
    app.job("c", each="b")(nothing)
    with pytest.raises(ConfigError, match="a → c → b → a"):
        app.definitions()


@pytest.mark.parametrize(
    "other, fits",
    [
        (MONTHLY | {"schedule": "0 9 3 * *"}, True),
        (MONTHLY | {"timezone": "Asia/Tokyo"}, False),
        (MONTHLY | {"schedule": "@daily", "covers": "previous_day"}, False),
        ({"schedule": "0 2 1 * *", "catch_up": "all"}, False),
        ({}, False),
    ],
)
def test_after_needs_the_same_periods(other, fits):
    app = App()
    mail = app.job("mail", each=app.job("bill", **MONTHLY)(nothing))(nothing)
    summary = app.job("summary", after=[mail, app.job("export", **other)(nothing)])
    if fits:
        assert summary(nothing).definition.after == ("mail", "export")
    else:
        with pytest.raises(ConfigError, match=r"same periods.*bill: .*export: "):
            summary(nothing)


def test_hooks_take_timeout_and_retry_and_nothing_else():
    app = App()
    job = app.job("bill")(nothing)
    job.on_finish(timeout=5)(lambda ctx, run: None)
    app.on_dead(retry=Retry(attempts=2))(lambda ctx, item: None)

    definitions = app.definitions()
    assert (definitions["bill:on_finish"].timeout, definitions["app:on_dead"].retry.attempts) == (5, 2)
    with pytest.raises(ConfigError, match="no option 'rate'"):
        app.on_dead(rate="1/s")


def test_get_and_wait():
    app = App()

    @app.job("square", result=True)
    def square(ctx, number: int) -> int:
        return number**2

    other = app.job("other")(nothing)
    with Harness(app):
        item_id = square.enqueue(7, key="seven").id
        assert (square.get("seven").state, square.get("six"), other.get(id=item_id)) == ("queued", None, None)
        assert asyncio.run(square.wait_async("seven")) == asyncio.run(square.get_async(id=item_id))
        assert (square.wait("seven").result, square.get("seven", "2026-01")) == (49, None)
        square.pause()
        square.enqueue(8, key="eight")
        with pytest.raises(TimeoutError, match="'eight' of square is still queued"):
            square.wait("eight")
        with pytest.raises(TimeoutError, match="does not exist"):
            square.wait("nine", timeout=0)
        with pytest.raises(UsageError, match="by its key"):
            square.get()
