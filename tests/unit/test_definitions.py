from datetime import datetime, timedelta

import pytest
from pydantic import BaseModel, Field

from cronfan import App, ConfigError, InvalidItem, Retry, Snooze
from cronfan.model.definition import read_definition
from cronfan.model.item_states import FREE_INTERRUPTIONS, Ending, ItemState, ItemStatus, after_claim

DAILY = {"schedule": "@daily", "catch_up": "all"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shedule": "@daily"}, "did you mean 'schedule'"),
        ({"schedule": "@daily"}, "needs catch_up"),
        ({"schedule": 60, "catch_up": "all"}, "cron string or a timedelta"),
        ({"schedule": timedelta(0), "catch_up": "all"}, "above zero"),
        ({"schedule": timedelta(seconds=1.5), "catch_up": "all"}, "whole seconds"),
        ({"catch_up": "all"}, "needs a schedule"),
        (DAILY | {"catch_up": True}, "'all', 'latest', 'none'"),
        (DAILY | {"timezone": "Europe/Prag"}, "did you mean 'Europe/Prague'"),
        (DAILY | {"timezone": "../etc"}, "IANA"),
        (DAILY | {"covers": "last_month"}, "previous_month"),
        (DAILY | {"start": "soon"}, "start must be"),
        (DAILY | {"each": "other"}, "not both"),
        ({"after": "bill"}, "another job"),
        ({"retry": 3}, r"Retry\(attempts"),
        ({"timeout": "5s"}, "timeout must be"),
        ({"timeout": float("nan")}, "timeout must be"),
        ({"concurrency": 0}, "at least 1"),
        ({"rate": "0/s"}, "50/s"),
        ({"rate": 50}, "50/s"),
    ],
)
def test_a_wrong_option_fails_at_once_and_names_the_job(options, message):
    with pytest.raises(ConfigError, match=f"job 'bill'.*{message}"):
        App().job("bill", **options)


@pytest.mark.parametrize("name", ["", "a b", "a:b", "-a", "é", "a" * 101, "a\n", None])
def test_a_wrong_name_is_refused(name):
    with pytest.raises(ConfigError, match="1 to 100 ASCII"):
        App().job(name)


def test_the_decorator_without_a_name_says_how_to_give_one():
    def bill(ctx): ...

    with pytest.raises(ConfigError, match=r'@app\.job\("bill"\)'):
        App().job(bill)


def test_a_repeated_name_a_wrong_handler_and_a_circle_are_refused():
    app = App()
    app.job("a", after="b")(lambda ctx: None)
    with pytest.raises(ConfigError, match="'a' is defined twice"):
        app.job("a")(lambda ctx: None)
    for handler in (lambda: None, lambda ctx, one, two: None, lambda ctx: (yield)):
        with pytest.raises(ConfigError, match="job 'b': a handler"):
            app.job("b")(handler)
    with pytest.raises(ConfigError, match="after names no job"):
        app.definitions()
    app.job("b", after="a")(lambda ctx: None)
    with pytest.raises(ConfigError, match="a → b → a"):
        app.definitions()


def test_a_definition_survives_storage_and_unknown_keys():
    options = {"timezone": "Asia/Tokyo", "start": datetime(2026, 1, 1), "retry": Retry(3, timedelta(minutes=1))}
    definition = App().job("a", rate="600/m", **DAILY, **options)(lambda ctx: None).definition

    assert read_definition(definition.to_json().replace("{", '{"from_a_later_release":1,', 1)) == definition
    assert (definition.rate, definition.timetable.start.isoformat()) == (10, "2025-12-31T15:00:00+00:00")


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("key", "payload", "message"),
    [
        ("", None, "1 to 255 bytes"),
        ("é" * 128, None, "has 256"),
        (10**5000, None, "at most 255"),
        ("a\0", None, "NUL"),
        ("\ud800", None, "surrogate"),
        (True, None, "not bool"),
        (1.5, None, "not float"),
        ("k", "x" * 2**20, "at most 1 MiB"),
        ("k", nested(101), "deeper than 100"),
        ("k", nested(900), "deeper than 100"),
        ("k", {"total": [float("nan")]}, "holds nan"),
        ("k", object(), "not JSON"),
        ("k", "\ud800", "not JSON"),
    ],
    ids=lambda value: (
        value if isinstance(value, str) and value.isascii() and value.isprintable() and len(value) < 20 else ""
    ),
)
def test_an_item_beyond_a_limit_is_refused_before_the_database_is_touched(key, payload, message):
    with pytest.raises(InvalidItem, match=f"job 'a'.*{message}"):
        App().job("a")(lambda ctx, payload: None).enqueue(payload, key=key)


class Customer(BaseModel):
    customer_id: int = Field(alias="customerId")


def test_a_payload_is_checked_against_the_annotation_both_ways():
    def handler(ctx: "NotImported", customer: "Customer"):  # noqa: F821
        pass

    job = App().job("a")(handler)
    codec = job._handler.codec

    assert codec.decode(codec.encode({"customerId": "7"})) == Customer(customerId=7)
    with pytest.raises(InvalidItem, match="customerId: Field required"):
        job.enqueue({})
    with pytest.raises(InvalidItem, match="customerId: Field required"):
        codec.decode("{}")
    with pytest.raises(InvalidItem, match="time zone"):
        job.enqueue({"customerId": 1}, run_at=datetime(2026, 1, 1))


def test_waits_double_up_to_the_cap():
    assert [Retry().wait(failures, 0) for failures in (1, 2, 3, 12, 1100, 2**31)] == [2, 4, 8, 3600, 3600, 3600]
    assert Retry().wait(1100, 1) == 4320
    assert Retry(delay=0).wait(1100, 1) == 0
    with pytest.raises(ConfigError, match="attempts"):
        Retry(attempts=0)
    with pytest.raises(ValueError, match="Snooze"):
        Snooze(-1)


@pytest.mark.parametrize(
    ("ending", "claims"),
    [(Ending.FAILED, 3), (Ending.TIMED_OUT, 3), (Ending.LOST, 4), (Ending.INTERRUPTED, FREE_INTERRUPTIONS + 3)],
)
def test_every_kind_of_failure_comes_to_an_end(ending, claims):
    item, states = ItemStatus(ItemState.RUNNING), []
    for _ in range(claims):
        item = after_claim(item, ending, Retry(attempts=3), cancelling=False, snooze=0, jitter=0)
        states.append(item.state)

    assert states == ["queued"] * (claims - 1) + ["dead"]


@pytest.mark.parametrize("zone", ["localtime", "posixrules", "Factory"])
def test_a_zone_that_depends_on_the_machine_is_refused(zone):
    with pytest.raises(ConfigError, match="IANA name"):
        App().job("bill", schedule="@daily", catch_up="all", timezone=zone)(lambda ctx: None)
    with pytest.raises(ValueError, match="IANA name"):
        App().job("report")(lambda ctx: None).set_schedule("acme", "@daily", timezone=zone)
