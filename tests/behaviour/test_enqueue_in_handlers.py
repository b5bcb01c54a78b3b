"""What a handler enqueues without a session is stored with its outcome, and dropped by a failure."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from cronfan import App, Item, Reject, Retry, Snooze, Unavailable, UsageError
from tests.behaviour.test_items import effects, with_effects, write

USUAL_SETUPS = ["sqlite"]


@pytest.fixture
def charge(app):
    return app.job("charge")(lambda ctx, amount: None)


def payloads(harness, job):
    return sorted(item.payload for item in harness.items(job))


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.copy_context().run, function).result()


@pytest.mark.parametrize("with_session", [False, True])
def test_only_the_attempt_that_succeeds_enqueues_in_whichever_form(app, stage, charge, with_session):
    answers = []

    @app.job("bill")
    def bill(ctx):
        if with_session:
            write(ctx.session, "invoice")
        answers.append(charge.enqueue(f"plain {ctx.attempt}"))
        answers.extend(charge.enqueue_many([f"many {ctx.attempt}", Item("k", "keyed", group="north")]))
        answers.append(charge.enqueue("keyed", key="k", group="north"))
        charge.enqueue(f"again {ctx.attempt}", key=f"a{ctx.attempt}", again=True)
        charge.enqueue(f"again too {ctx.attempt}", key=f"b{ctx.attempt}", again=True)
        charge.enqueue(f"later {ctx.attempt}", delay=timedelta(days=1))
        in_thread(lambda: charge.enqueue(f"thread {ctx.attempt}"))
        if ctx.attempt < 3:
            raise ValueError

    harness = with_effects(stage(app))
    bill.enqueue()
    harness.drain()

    assert answers == [(0, True), (0, True), (0, True), (0, False)] * 3
    states = {item.payload: (item.state, item.group) for item in harness.items(charge)}
    assert len(harness.items(charge)) == len(states)
    assert states == dict.fromkeys(["plain 3", "many 3", "again 3", "again too 3", "thread 3"], ("done", None)) | {
        "keyed": ("done", "north"),
        "later 3": ("queued", None),
    }
    assert effects(harness) == ["invoice"] * with_session


def test_async_handlers_hooks_and_items_of_a_period_are_no_different(app, stage, charge):
    @app.job("bill", retry=Retry(attempts=2))
    async def bill(ctx):
        await asyncio.gather(charge.enqueue_async("async"), asyncio.to_thread(charge.enqueue, "thread"))
        charge.enqueue("on the loop")
        charge.enqueue("of a period", key=ctx.attempt, period="march")
        raise ValueError if ctx.attempt == 1 else Reject("no card")

    @bill.on_finish
    @app.on_dead
    def hook(ctx, subject):
        charge.enqueue(type(subject).__name__)
        if ctx.attempt == 1:
            raise ValueError

    charge.items(lambda scan: [])
    harness = stage(app)
    harness.run(charge, "march")
    harness.run(bill, "march")

    assert payloads(harness, charge) == ["DeadItem", "FinishedRun", "async", "of a period", "on the loop", "thread"]
    assert charge.get(2, "march").state == "done"


@pytest.mark.parametrize("twice", [False, True])
def test_reject_and_snooze_keep_the_enqueues_but_not_the_session_s_writes(app, stage, charge, twice, caplog):
    errors = {"rejects": Reject("no card"), "snoozes": Snooze(60), "fails": ValueError(), "returns": None}

    @app.job("bill", retry=Retry(attempts=1))
    def bill(ctx):
        charge.enqueue(ctx.key)
        if error := errors[ctx.key]:
            write(ctx.session, ctx.key)
            raise error

    harness = with_effects(stage(app, twice=twice))
    bill.enqueue_many(Item(key) for key in errors)
    harness.drain(wait=False)

    assert [bill.get(key).state for key in errors] == ["dead", "queued", "dead", "done"]
    assert payloads(harness, charge) == ["rejects", "returns", "snoozes"]
    assert effects(harness) == []
    assert "Item is dead: Reject: no card" in caplog.text


def test_a_call_that_cronfan_repeats_for_free_enqueues_once(app, stage, charge):
    usage = app.job("usage", result=True)(lambda ctx: 1)
    down = [Unavailable("down")]

    @app.job("bill")
    def bill(ctx):
        charge.enqueue("once")
        if down:
            raise down.pop()
        list(ctx.results(usage))

    harness = stage(app)
    usage.pause()
    usage.run("march")
    bill.run("march")
    harness.advance(minutes=1)
    assert not down and payloads(harness, charge) == []
    usage.resume()
    harness.advance(minutes=5)

    assert payloads(harness, charge) == ["once"]


@pytest.mark.parametrize("error", [None, Reject("no card"), Snooze(1)])
def test_an_item_that_was_stopped_enqueues_nothing(app, stage, charge, error):
    @app.job("bill")
    def bill(ctx):
        charge.enqueue("never")
        bill.cancel(keys=[ctx.key], running=True)
        if error:
            raise error

    harness = stage(app)
    bill.enqueue(key="k")
    harness.drain()

    assert (bill.get("k").state, payloads(harness, charge)) == ("cancelled", [])


def test_a_wrapper_that_swallows_a_failure_drops_the_handler_s_enqueues(app, stage, charge):
    @app.around_item
    def forgive(ctx):
        try:
            yield
        except ValueError:
            charge.enqueue("the wrapper's")

    @app.job("bill")
    def bill(ctx):
        charge.enqueue("half of the work")
        raise ValueError

    harness = stage(app)
    bill.enqueue()
    harness.drain()

    assert payloads(harness, charge) == ["the wrapper's"]


def test_detached_commits_at_once(app, stage, charge):
    @app.job("bill", retry=Retry(attempts=1))
    async def bill(ctx):
        stored = [charge.enqueue(1, detached=True), await charge.enqueue_async(2, detached=True)]
        stored += charge.enqueue_many([3], detached=True)
        charge.enqueue(4, key="k", again=True, detached=True)
        raise ValueError([charge.get(id=each.id).payload for each in stored])

    harness = stage(app)
    bill.enqueue(key="k")
    harness.drain()

    assert (bill.get("k").last_error, payloads(harness, charge)) == ("ValueError: [1, 2, 3]", [1, 2, 3, 4])
    with harness.session() as session, pytest.raises(UsageError, match="session or detached"):
        charge.enqueue(5, session=session, detached=True)


def test_waiting_for_a_kept_item_raises(app, stage, charge):
    receipt = app.job("receipt", each=charge)(lambda ctx: None)

    @app.job("bill", retry=Retry(attempts=1))
    async def bill(ctx):
        kept = charge.enqueue(1, key=7)
        for wait in (lambda: charge.wait(7), lambda: charge.wait(id=kept.id), lambda: receipt.wait("7")):
            with pytest.raises(UsageError, match="detached=True"):
                wait()
        with pytest.raises(UsageError, match="detached=True"):
            await charge.wait_async(7)
        with pytest.raises(TimeoutError):
            charge.wait("another", timeout=0)

    harness = stage(app)
    bill.enqueue(key="k")
    harness.drain()

    assert bill.get("k").last_error is None
    assert receipt.get(7).state == "done"


def test_code_that_outlives_its_handler_enqueues_at_once_unless_that_failed(app, stage, charge):
    contexts = {}

    @app.job("bill", retry=Retry(attempts=1))
    def bill(ctx):
        contexts[ctx.key] = contextvars.copy_context()
        assert ctx.key == "done"

    harness = stage(app)
    bill.enqueue_many([Item("done"), Item("failed")])
    harness.drain()

    assert contexts["done"].run(charge.enqueue, 1).id == harness.items(charge)[0].id
    with pytest.raises(UsageError, match="has failed"):
        contexts["failed"].run(charge.enqueue, 2)


def test_a_job_in_another_database_needs_detached(app, stage, tmp_path):
    elsewhere = App(database_url=f"sqlite:///{tmp_path}/other.db").job("mail")(lambda ctx: None)
    bill = app.job("bill", retry=Retry(attempts=1))(lambda ctx: elsewhere.enqueue())
    harness = stage(app)
    bill.enqueue(key="k")
    harness.drain()

    assert "in another database" in bill.get("k").last_error


@pytest.mark.parametrize("ending", ["returns", "writes", "snoozes", "rejects"])
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"key": "k", "period": "no-such-run"}, "no-such-run"),
        ({"key": "stored"}, "KeyConflict"),
        ({"key": "kept"}, "KeyConflict"),
    ],
)
def test_an_enqueue_that_is_refused_when_stored_fails_its_item(app, stage, charge, ending, options, error):
    @app.job("bill", retry=Retry(attempts=2))
    def bill(ctx):
        charge.enqueue("before it", key="kept")
        charge.enqueue("refused", **options)
        if ending == "writes":
            write(ctx.session, "invoice")
        if ending == "snoozes":
            raise Snooze(1)
        if ending == "rejects":
            raise Reject("no card")

    harness = with_effects(stage(app))
    charge.enqueue("first", key="stored")
    bill.enqueue(key="k")
    harness.drain()

    item = bill.get("k")
    assert (item.state, item.attempts) == ("dead", 1 if ending == "rejects" else 2)
    assert error in item.last_error and ("no card" in item.last_error) == (ending == "rejects")
    assert (payloads(harness, charge), effects(harness)) == (["first"], [])


@pytest.mark.parametrize("session", ["unused", "first", "last"])
@pytest.mark.parametrize("bad", ["fails", "raises", "is refused", "none"])
def test_each_item_of_a_batch_enqueues_as_if_it_had_been_called_alone(app, stage, charge, session, bad):
    @app.job("bill", batch=10, retry=Retry(attempts=2))
    def bill(ctx, numbers: list[int]):
        if session == "first":
            ctx.session.connection()
        for item, number in zip(ctx.items, numbers, strict=True):
            charge.enqueue(number)
            if number == 1:
                item.fail(Reject("no card"))
            elif number == 2:
                item.fail(Snooze(timedelta(days=1)))
            elif number == 4 and bad == "fails":
                item.fail("broken")
            elif number == 4 and bad == "raises":
                raise ValueError
            elif number == 4 and bad == "is refused":
                charge.enqueue_many([Item("k", "one"), Item("k", "another")])
        if session == "last":
            ctx.session.connection()

    harness = stage(app)
    bill.enqueue_many(Item(number, number) for number in range(6))
    harness.advance(hours=1)

    fourth = "done" if bad == "none" else "dead"
    assert [bill.get(number).state for number in range(6)] == ["done", "dead", "queued", "done", fourth, "done"]
    assert payloads(harness, charge) == [number for number in range(6) if number != 4 or bad == "none"]


def test_a_batch_that_enqueues_and_rejects_is_called_once(app, stage, charge):
    calls = []

    @app.job("bill", batch=10)
    def bill(ctx, numbers: list[int]):
        calls.append(numbers)
        charge.enqueue_many(numbers)
        ctx.items[0].fail(Reject("no card"))

    harness = stage(app)
    bill.enqueue_many([1, 2, 3])
    harness.drain()

    assert calls == [[1, 2, 3]] == [payloads(harness, charge)]


def test_a_handler_that_has_enqueued_holds_no_lock_and_no_connection(app, stage, charge):
    seen = {}

    def meanwhile():
        seen["connections"] = harness.engine.pool.checkedout() + harness.database.engine().pool.checkedout()
        with suppress(Exception), harness.database.timeout(3):
            seen["stored"] = charge.enqueue("same", key="k").created

    @app.job("bill")
    def bill(ctx):
        charge.enqueue("same", key="k")
        # In place of a slow call: someone else writes the very same key.
        (other := threading.Thread(target=contextvars.Context().run, args=[meanwhile])).start()
        other.join()

    harness = stage(app)
    bill.enqueue(key="b")
    harness.drain()

    assert seen == {"connections": 0, "stored": True}
    assert (bill.get("b").state, payloads(harness, charge)) == ("done", ["same"])
