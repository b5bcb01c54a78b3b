"""Signals from the inbox and from operators, and what the views say of an item's steps."""

import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

from cronfan import Item, KeyConflict, Private, Reject, Retry
from cronfan.admin import intake, signals, steps
from cronfan.admin.actors import actor

HOUR = 3600


def insert(cronfan, **columns):
    quote = cronfan.engine.dialect.identifier_preparer.quote
    names, values = ", ".join(map(quote, columns)), ", ".join(f":{name}" for name in columns)
    cronfan.sql(f"INSERT INTO cronfan_inbox ({names}) VALUES ({values})", columns)


def waiter(app):
    @app.job("wait", result=True, retry=Retry(attempts=1))
    def wait(ctx) -> int | None:
        sent = ctx.wait_for("paid", f"paid:{ctx.key}", int, timeout=HOUR)
        return sent and sent.payload

    return wait


def test_a_row_of_the_inbox_is_a_signal_or_is_rejected_alone(app, stage):
    wait, cronfan = waiter(app), stage(app)
    wait.enqueue_many([Item("josé"), Item("JOSÉ")])
    cronfan.advance(minutes=1)
    bad = {
        "not JSON": {"signal": "paid:JOSÉ", "payload": "{"},
        "takes no job": {"signal": "paid:JOSÉ", "job": "wait"},
        "takes no run_at": {"signal": "paid:JOSÉ", "run_at": "2026-03-10 13:00:00"},
        "takes no again": {"signal": "paid:JOSÉ", "again": True},
        "signal's name": {"signal": ""},
        "needs a job, or a signal": {"payload": "1"},
        "another payload": {"signal": "paid:josé", "payload": "8"},
    }
    for row in {"payload": "7"}, {"payload": " 7"}, {"payload": "9", "on_conflict": "ignore"}:
        insert(cronfan, signal="paid:josé", **row)
    for row in bad.values():
        insert(cronfan, **row)
    cronfan.advance(minutes=1)

    assert (wait.get("josé").result, wait.get("JOSÉ").waiting_for) == (7, "paid:JOSÉ")
    rejected = intake.rejected(app)[::-1]
    assert [words for words, row in zip(bad, rejected, strict=True) if words not in row.reason] == []
    assert (rejected[-1].signal, rejected[-1].payload) == ("paid:josé", "***")


def test_a_row_that_came_in_time_counts_though_no_leader_has_read_it(app, stage):
    wait, cronfan = waiter(app), stage(app)
    wait.enqueue_many([Item("early"), Item("late")])
    cronfan.advance(minutes=1)
    insert(cronfan, signal="paid:early", payload="7", created_at="2026-03-10 12:30:00")
    insert(cronfan, signal="paid:late", payload="7", created_at="2026-03-11 12:30:00")
    cronfan.advance(days=2, outage=True)
    cronfan._run_items()
    assert wait.get("early").state == "queued"
    cronfan.advance()

    assert [(wait.get(key).state, wait.get(key).result) for key in ("early", "late")] == [("done", 7), ("done", None)]


def test_a_payload_that_does_not_fit_is_replaced_and_keeps_its_time(app, stage):
    wait, cronfan = waiter(app), stage(app)
    wait.enqueue(key="k")
    cronfan.advance(minutes=1)
    assert signals.send(app, "paid:k", "seven", by=actor("ann")) == signals.SentSignal("paid:k", True, False, 1)
    cronfan.advance(days=1)
    assert "--replace" in wait.get("k").last_error
    with pytest.raises(KeyConflict):
        signals.send(app, "paid:k", 7, by=actor("ann"))

    assert [app.replace_signal("paid:k", 7, by="bob") for _ in range(2)] == [True, False]
    wait.retry()
    cronfan.drain()

    assert wait.get("k").result == 7
    assert [(each.actor, each.filters, each.items) for each in cronfan.audit() if each.action == "signal"] == [
        ("bob", {"name": "paid:k", "replace": True}, 0),
        ("ann", {"name": "paid:k"}, 1),
    ]


class Tenant(BaseModel):
    iban: Private[str]


class Mandate(TypedDict):
    account: str


def test_an_item_shows_its_steps_and_children_with_private_values_masked(app, stage):
    @app.job("user")
    def user(ctx):
        if ctx.key == "bad":
            raise Reject("no address")

    def sign(iban: str) -> Mandate:
        return {"account": iban}

    @app.job("tenant")
    def tenant(ctx, given: Tenant):
        ctx.step("sign", sign, given.iban)
        ctx.wait_for("consent", "never", timeout=1)
        ctx.gather("users", user, [Item("good"), Item("bad")])

    cronfan = stage(app)
    tenant.enqueue(Tenant(iban="DE89370400440532013000"), key="acme")
    cronfan.advance(minutes=1)

    (parent,), (child,) = cronfan.items(tenant), cronfan.items(user, state="dead")
    signed, consent, users = steps.of_item(app, parent).steps
    assert [signed.state, consent.state, users.state] == ["done", "timed_out", "waiting"]
    assert signed.value == {"account": "***"}
    assert steps.of_item(app, parent, reveal=True).steps[0].value == {"account": "DE89370400440532013000"}
    assert {state: count for state, count in users.children.counts.items() if count} == {"done": 1, "dead": 1}
    assert [each.id for each in users.children.unfinished] == [child.id]
    assert steps.of_item(app, child).parent.key == "acme"
