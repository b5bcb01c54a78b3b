"""Sleeps and signals: a waiting item holds nothing, and no order of events loses its signal."""

from datetime import timedelta

import pytest
from pydantic import BaseModel

from cronfan import InvalidItem, Item, KeyConflict, Retry
from cronfan.admin import status
from cronfan.engine import signalling, waking
from cronfan_worker.process.checkpoints import writer

DAY = 86400


class Payment(BaseModel):
    cents: int


def waiter(app, calls=None, **options):
    @app.job("renew", result=True, **options)
    def renew(ctx) -> int | str:
        if calls is not None:
            calls.append(ctx.key)
        paid = ctx.wait_for("wait", f"paid:{ctx.key}", Payment, timeout=timedelta(days=3))
        return paid.payload.cents if paid else "late"

    return renew


def problems(app):
    return {problem.kind for job in status.status(app).jobs for problem in job.problems} - {"no_leader", "no_worker"}


def test_a_signal_is_seen_before_and_during_the_wait_and_not_after_it_or_rolled_back(app, stage):
    renew = waiter(app, calls := [])
    cronfan = stage(app)
    assert app.signal("paid:before", Payment(cents=1))
    renew.enqueue_many(map(Item, ["before", "during", "session", "inbox", "rolled back", "never", "after"]))
    cronfan.drain()
    assert (renew.get("never").state, renew.get("never").waiting_for) == ("queued", "paid:never")
    cronfan.advance(days=2)
    assert (len(calls), problems(app)) == (7, set())
    assert [app.signal("paid:during", {"cents": 2}) for _ in range(2)] == [True, False]
    with cronfan.engine.connect() as connection:
        assert app.signal("paid:rolled back", Payment(cents=9), session=connection)
        connection.rollback()
        assert app.signal("paid:session", Payment(cents=3), session=connection)
        with pytest.raises(KeyConflict):
            app.signal("paid:during", Payment(cents=9), session=connection)
        assert not app.signal("paid:during", Payment(cents=9), session=connection, on_conflict="ignore")
        connection.commit()
    cronfan.drain()
    assert [renew.get(key).result for key in ("before", "during", "session")] == [1, 2, 3]

    column = cronfan.engine.dialect.identifier_preparer.quote("signal")
    cronfan.sql(
        f"INSERT INTO cronfan_inbox ({column}, payload, created_at) VALUES ('paid:inbox', :payload, :at)",
        {"payload": '{"cents": 4}', "at": cronfan.database.dialect.time_parameter(cronfan.now)},
    )
    cronfan.advance(days=2, outage=True)
    app.signal("paid:after", Payment(cents=9))
    # The workers are back before the leader is.
    cronfan._run_batch("renew", None)
    cronfan.drain()
    assert [renew.get(key).result for key in ("inbox", "rolled back", "never", "after")] == [4, "late", "late", "late"]
    assert {(item.attempts, item.waiting_for) for item in cronfan.items(renew)} == {(1, None)}


@pytest.mark.parametrize("moment", ["before the checkpoint", "before the outcome"])
def test_a_signal_that_is_delivered_while_the_item_begins_to_wait_is_seen(app, stage, monkeypatch, moment):
    renew = waiter(app)
    cronfan = stage(app)

    def after_a_signal(function):
        def call(*arguments, **options):
            cronfan.database.transact(lambda tx: signalling.send(tx, "paid:a", '{"cents":1}'))
            cronfan.database.transact(waking.deliver_signals)
            return function(*arguments, **options)

        return call

    owner, name = (writer, "commit") if moment == "before the checkpoint" else (cronfan._store, "record")
    monkeypatch.setattr(owner, name, after_a_signal(getattr(owner, name)))
    renew.enqueue(key="a")
    cronfan.drain(wait=False)
    assert renew.get("a").result == 1


def test_one_signal_wakes_every_item_in_batches_and_a_handlers_signal_goes_with_its_step(app, stage, monkeypatch):
    monkeypatch.setattr(waking, "BATCH", 3)
    wait = app.job("wait")(lambda ctx: ctx.wait_for("wait", "go", timeout=DAY))

    def release(ctx):
        app.signal("go", ctx.attempt)
        assert ctx.attempt > 1

    send = app.job("send")(lambda ctx: ctx.step("release", release, ctx))
    cronfan = stage(app)
    wait.enqueue_many([None] * 10)
    send.enqueue()
    cronfan.drain(wait=False)
    assert {item.waiting_for for item in cronfan.items(wait)} == {"go"}
    cronfan.drain()
    assert {item.state for item in cronfan.items(wait)} == {"done"}
    assert not app.signal("go", 2)


def test_a_time_out_is_the_answer_for_good_and_a_deadline_does_not_move(app, stage):
    answers = []

    @app.job("renew")
    def renew(ctx):
        answers.append(ctx.wait_for("first", "paid", timeout=60))
        ctx.sleep("pause", 600 * len(answers))
        answers.append(ctx.wait_for("second", "paid", timeout=0).sent_at)

    cronfan = stage(app)
    began = cronfan.now
    renew.enqueue(key="a")
    cronfan.advance(100)
    app.signal("paid")
    assert renew.get("a").waiting_for == "pause"
    renew.cancel(keys=["a"])
    assert renew.get("a").waiting_for is None
    renew.retry(state="cancelled")
    cronfan.drain()
    assert answers == [None, None, None, began + timedelta(seconds=100)]
    assert cronfan.now == began + timedelta(seconds=660)


def test_a_payload_that_does_not_fit_fails_the_item_and_stays(app, stage):
    renew = waiter(app, retry=Retry(attempts=2))
    cronfan = stage(app)
    for name, payload in [("", None), ("x" * 256, None), ("paid:a", float("nan")), ("paid:a", object())]:
        with pytest.raises(InvalidItem):
            app.signal(name, payload)
    app.signal("paid:a", {"cents": "many"})
    renew.enqueue(key="a")
    cronfan.advance(days=40)
    assert renew.get("a").state == "dead"
    assert "cents" in renew.get("a").last_error
    assert "cronfan signal paid:a PAYLOAD --replace" in renew.get("a").last_error
    cronfan.sql("UPDATE cronfan_signals SET payload = :payload", {"payload": '{"cents": 7}'})
    renew.retry()
    cronfan.drain()
    assert renew.get("a").result == 7


def test_a_waiting_item_gives_up_its_slot_but_keeps_its_place_in_an_ordered_group(app, stage):
    def handler(ctx):
        ctx.wait_for("wait", ctx.key, timeout=DAY)

    limited, grouped = app.job("limited", concurrency=1)(handler), app.job("grouped", per_group=1)(handler)
    ordered = app.job("ordered", ordered=True)(handler)
    cronfan = stage(app)
    for job in limited, grouped, ordered:
        job.enqueue_many(Item(key, group="g") for key in "abc")
    app.signal("b")
    cronfan.drain()
    assert [job.get("b").state for job in (limited, grouped, ordered)] == ["done", "done", "queued"]
    app.signal("a")
    cronfan.drain()
    for job in limited, grouped, ordered:
        assert [job.get(key).waiting_for or job.get(key).state for key in "abc"] == ["done", "done", "c"]
    cronfan.advance(days=1)
    assert [job.get("c").state for job in (limited, grouped, ordered)] == ["done"] * 3


@pytest.mark.parametrize("overlap", ["queue", "skip"])
def test_a_waiting_item_holds_up_its_followers_but_not_the_next_period(app, stage, overlap):
    renew = waiter(app, schedule="0 0 * * *", covers="previous_day", catch_up="all", overlap=overlap)
    mail = app.job("mail", each=renew)(lambda ctx, result: None)
    report = app.job("report", after=renew)(lambda ctx: None)
    cronfan = stage(app)
    cronfan.advance(days=3)
    assert [run.state for run in cronfan.runs(renew)] == ["running"] * 3
    assert (problems(app), cronfan.items(mail), cronfan.runs(report)) == (set(), [], [])
    app.signal("paid:2026-03-11", Payment(cents=5))
    cronfan.drain()
    assert [(item.period, item.payload) for item in cronfan.items(mail)] == [("2026-03-11", 5)]
    assert [(run.period, run.state) for run in cronfan.runs(report)] == [("2026-03-11", "succeeded")]


def test_again_starts_a_waiting_item_afresh(app, stage):
    steps = []

    @app.job("sync")
    def sync(ctx, version):
        ctx.step("fetch", steps.append, version)
        ctx.sleep("settle", 60)

    cronfan = stage(app)
    for version in (1, 2):
        sync.enqueue(version, key="a", again=True)
        cronfan.advance(30)
    cronfan.advance(29)
    assert (steps, sync.get("a").waiting_for) == ([1, 2], "settle")


def test_a_signal_is_kept_for_thirty_days_and_for_older_items_and_checkpoints_go_with_their_item(app, stage):
    @app.job("renew", result=True, keep=DAY)
    def renew(ctx) -> bool:
        ctx.sleep("pause", 40 * DAY)
        return bool(ctx.wait_for("wait", "younger", timeout=0))

    def kept():
        return cronfan.sql("SELECT count(*) FROM cronfan_signals")[0][0]

    cronfan = stage(app)
    app.signal("older")
    cronfan.advance(60)
    renew.enqueue(key="a")
    cronfan.advance(60)
    app.signal("younger")
    cronfan.advance(days=29)
    assert kept() == 2
    cronfan.advance(days=10)
    assert kept() == 1
    cronfan.advance(days=1)
    assert (renew.get("a").result, kept()) == (True, 0)
    cronfan.advance(days=2)
    assert cronfan.sql("SELECT item_id FROM cronfan_checkpoints UNION SELECT item_id FROM cronfan_waits") == []
