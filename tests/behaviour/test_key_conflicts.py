"""A known key never swallows another payload."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import BaseModel
from sqlalchemy import event
from sqlalchemy.orm import Session

from cronfan import ConfigError, Item, KeyConflict, Retry, UsageError
from cronfan_scheduler.fan_out import pages

USUAL_SETUPS = ["sqlite", "postgres", "mysql"]


class Refund(BaseModel):
    amount: Decimal
    tags: set[str] = set()
    extra: dict = {}


def refunding(app, **options):
    paid = []

    @app.job("refund", **options)
    def refund(ctx, given: Refund):
        paid.append((ctx.key, given.amount))

    return refund, paid


def test_another_payload_is_refused_and_an_equal_one_is_a_repeat(app, stage):
    refund, paid = refunding(app)
    harness = stage(app)
    first = refund.enqueue({"amount": "1.50", "tags": ["a", "b"], "extra": {"x": 1, "y": 2}}, key="k")

    equal = Refund(amount=Decimal("1.5"), tags={"b", "a"}, extra={"y": 2, "x": 1})
    assert refund.enqueue(equal, key="k") == (first.id, False)
    for changed in ({"amount": 900}, {"tags": {"a"}}, {"extra": {"x": 1}}):
        with pytest.raises(KeyConflict, match="'k' already has another payload"):
            refund.enqueue(dict(equal) | changed, key="k")
    with pytest.raises(KeyConflict):
        asyncio.run(refund.enqueue_async({"amount": 900}, key="k"))
    assert refund.enqueue({"amount": 900}, key="k", on_conflict="ignore") == (first.id, False)
    assert asyncio.run(refund.enqueue_async({"amount": 900}, key="k", on_conflict="ignore")) == (first.id, False)
    for wrong in ({"on_conflict": "replace"}, {"on_conflict": "ignore", "again": True}):
        with pytest.raises(UsageError, match="'ignore'"):
            refund.enqueue(equal, key="k", **wrong)
    harness.drain()
    assert paid == [("k", Decimal("1.50"))]


def test_untyped_payloads_are_compared_as_json(app, stage):
    job = app.job("any")(lambda ctx, value: None)
    stage(app)
    job.enqueue({"a": 1, "b": [2.0]}, key="k")
    assert not job.enqueue({"b": [2], "a": 1}, key="k").created
    for other in ({"a": True, "b": [2]}, {"a": "1", "b": [2]}, None):
        with pytest.raises(KeyConflict):
            job.enqueue(other, key="k")


@pytest.mark.parametrize("per_group", [None, 1])
def test_a_refused_list_stores_nothing_and_leaves_the_transaction_usable(app, stage, per_group):
    refund, paid = refunding(app, per_group=per_group)
    harness = stage(app)

    def listed(**amounts):
        return [Item(key, {"amount": amount}, group="acme") for key, amount in amounts.items()]

    with Session(harness.engine) as session, session.begin():
        refund.enqueue_many(listed(a=1), session=session)
        for refused in (listed(b=2, a=9), listed(c=3) + listed(c=9)):
            with pytest.raises(KeyConflict):
                refund.enqueue_many(refused, session=session)
        refund.enqueue_many(listed(d=4, a=9), session=session, on_conflict="ignore")
    with pytest.raises(KeyConflict):
        refund.enqueue_many([Item(key, {"amount": 9}, group=key) for key in [*range(120), "a"]])

    assert harness.sql(f"SELECT count(*) FROM cronfan_{'group_items' if per_group else 'outbox'}") == [(2,)]
    harness.drain()
    assert sorted(paid) == [("a", 1), ("d", 4)]


def test_a_new_key_costs_no_statement_for_the_check(app, stage):
    refund, _ = refunding(app)
    harness, statements, counts = stage(app), [], []
    refund.enqueue({"amount": 1})
    with harness.engine.begin() as connection:
        event.listen(connection, "before_cursor_execute", lambda *_: statements.append(1))
        for mode in ("error", "ignore"):
            statements.clear()
            new = [Item(f"{mode} {number}", {"amount": 1}) for number in range(3)]
            refund.enqueue_many(new, session=connection, on_conflict=mode)
            counts.append(len(statements))
    assert counts[0] == counts[1] > 0


def test_a_handler_whose_item_conflicts_fails_and_stores_none(app, stage):
    refund, paid = refunding(app)

    @app.job("dispute", retry=Retry(attempts=1))
    def dispute(ctx, mode: str):
        refund.enqueue({"amount": 1}, key=mode)
        refund.enqueue({"amount": 900}, key="k", on_conflict=mode)

    harness = stage(app)
    refund.enqueue({"amount": 100}, key="k")
    dispute.enqueue_many([Item("error", "error"), Item("ignore", "ignore")])
    harness.drain()
    assert "another payload" in dispute.get("error").last_error
    assert sorted(paid) == [("ignore", 1), ("k", 100)]


def test_an_item_of_a_period_conflicts_with_the_sources_but_a_rescan_does_not(app, stage):
    refund, paid = refunding(app, schedule="@yearly", catch_up="none")
    amounts = {"k": 100}
    refund.items(lambda scan: [Item(key, {"amount": amount}) for key, amount in amounts.items()])
    harness = stage(app)
    period = harness.run(refund).period

    with pytest.raises(KeyConflict):
        refund.enqueue({"amount": 900}, key="k", period=period)
    assert not refund.enqueue({"amount": 900}, key="k", period=period, on_conflict="ignore").created
    amounts = {"late": 5, "k": 900}
    refund.rescan(period)
    harness.drain()
    assert (harness.runs(refund)[0].state, paid) == ("succeeded", [("k", 100), ("late", 5)])


@pytest.mark.parametrize("page_items", [1000, 1])
@pytest.mark.parametrize(
    ("second", "mode", "state"),
    [(900, "error", "failed"), ("100.0", "error", "succeeded"), (900, "ignore", "succeeded")],
)
def test_a_source_that_gives_a_key_two_payloads_fails_its_run(app, stage, monkeypatch, page_items, second, mode, state):
    monkeypatch.setattr(pages, "PAGE_ITEMS", page_items)
    refund, paid = refunding(app, schedule="@yearly", catch_up="none")

    @refund.items(on_conflict=mode)
    def source(scan):
        return [Item(key, {"amount": amount}) for key, amount in [("k", 100), ("other", 5), ("k", second)]]

    run = stage(app).run(refund)
    assert (run.state, "gives the key 'k' twice" in (run.error or "")) == (state, state == "failed")
    assert ("k", 900) not in paid


def test_a_source_refuses_an_unknown_choice(app):
    with pytest.raises(ConfigError, match="on_conflict must be"):
        refunding(app)[0].items(on_conflict="first")(lambda scan: [])
