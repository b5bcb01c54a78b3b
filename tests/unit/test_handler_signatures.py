"""Any ordinary callable is a handler. Every annotation in this module is a string."""

from __future__ import annotations

import threading
from collections.abc import Awaitable
from functools import partial, partialmethod, wraps

import pytest
from pydantic import BaseModel

from cronfan import App, ConfigError, InvalidItem
from cronfan.model.handler import Handler
from cronfan_tools.testing import Harness

calls = []


class Order(BaseModel):
    id: int


def bare_decorator(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def ship(ctx, order: Order, carrier="post") -> Order:
    calls.append(order)


async def ship_async(carrier, ctx, order: Order) -> Order:
    calls.append(order)


def ship_later(ctx, order: Order) -> Awaitable[Order]:
    return ship_async("post", ctx, order)


class Shipper:
    def __call__(self, ctx, order: Order, carrier="post") -> Order:
        calls.append(order)

    by_air = partialmethod(__call__, carrier="air")


class Shipment:
    def __init__(self, ctx, order: Order):
        calls.append(order)


TYPED = {
    "partial": partial(ship, carrier="air"),
    "async partial": partial(ship_async, "air"),
    "partial of a decorated function": partial(wraps(ship)(bare_decorator(ship)), carrier="air"),
    "decorated without wraps": bare_decorator(bare_decorator(ship)),
    "returns an awaitable": ship_later,
    "object": Shipper(),
    "method": Shipper().__call__,
    "partial method": Shipper().by_air,
}


def run(handler, *payloads):
    calls.clear()
    app = App()
    job = app.job("ship")(handler)
    with Harness(app) as harness:
        for payload in payloads:
            job.enqueue(payload)
            harness.drain()
        assert [item.last_error for item in harness.items("ship")] == [None] * len(payloads)
    return calls


@pytest.mark.parametrize("handler", [*TYPED.values(), Shipment], ids=[*TYPED, "class"])
def test_a_callable_gets_the_payload_that_its_annotation_names(handler):
    assert run(handler, {"id": 7}) == [Order(id=7)]


@pytest.mark.parametrize("decorate", [bare_decorator, lambda function: bare_decorator(bare_decorator(function))])
def test_a_decorator_without_wraps_passes_the_payload_to_a_handler_that_takes_one(decorate):
    assert run(decorate(lambda ctx, order: calls.append(order)), {"id": 7}, 0) == [{"id": 7}, 0]
    assert run(decorate(lambda ctx: calls.append(ctx.job)), None, {"id": 7}) == ["ship", "ship"]


def test_what_a_decorator_without_wraps_hands_in_is_not_taken_for_the_payload():
    def with_thread(function):
        return lambda *args, **kwargs: function(*args, threading.current_thread(), **kwargs)

    @with_thread
    def handler(ctx, thread: threading.Thread):
        calls.append(thread)

    assert run(handler, None) == [threading.current_thread()]


def test_a_decorator_without_wraps_passes_on_a_null_payload():
    @bare_decorator
    def handler(ctx, order: Order | None):
        calls.append(order)

    assert run(handler, None) == [None]


def test_a_handler_of_any_arguments_gets_the_payload_unless_it_is_null():
    assert run(lambda ctx, *rest: calls.append(rest), None, "null") == [(), ("null",)]


def test_an_object_that_yields_is_no_handler():
    class Source:
        def __call__(self, ctx):
            yield

    with pytest.raises(ConfigError, match="does not yield"):
        Handler("ship", Source())


@pytest.mark.parametrize("handler", TYPED.values(), ids=TYPED)
def test_a_result_is_checked_against_the_return_annotation(handler):
    codec = Handler("ship", handler).result_codec

    assert codec.decode(codec.encode({"id": "7"})) == Order(id=7)
    with pytest.raises(InvalidItem, match="the result does not fit the handler's Order: id: Field required"):
        codec.encode({})


def test_a_result_without_an_annotation_is_any_json_within_the_limits():
    codec = Handler("ship", lambda ctx: None).result_codec

    assert codec.decode(codec.encode({"a": [1, None]})) == {"a": [1, None]}
    with pytest.raises(InvalidItem, match="a result can have at most 1 MiB"):
        codec.encode("x" * 2**20)
    with pytest.raises(InvalidItem, match="the result holds nan"):
        codec.encode(float("nan"))


@pytest.mark.parametrize("annotation", [threading.Thread, "threading.Missing", "not a type"])
def test_a_bad_return_annotation_matters_only_once_results_are_asked_for(annotation):
    def function(ctx): ...

    function.__annotations__["return"] = annotation
    handler = Handler("ship", function)

    with pytest.raises(ConfigError, match=r"job 'ship': .*result"):
        handler.check_result_type()


def test_a_result_type_may_be_defined_after_the_handler(monkeypatch):
    def function(ctx) -> Later: ...  # noqa: F821

    handler = Handler("ship", function)
    handler.check_result_type()
    with pytest.raises(ConfigError, match="the result's annotation cannot be resolved: name 'Later'"):
        handler.result_codec.encode({"id": 7})

    monkeypatch.setitem(globals(), "Later", Order)
    assert handler.result_codec.decode('{"id":7}') == Order(id=7)
