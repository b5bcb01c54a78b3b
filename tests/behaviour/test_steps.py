"""Steps: each is stored once, with its writes and enqueues, and a mistake makes the item dead with nothing lost."""

import asyncio
from contextlib import suppress
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel
from sqlalchemy import select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from cronfan import Item, Reject, Retry, Snooze


class Base(DeclarativeBase):
    pass


class Row(Base):
    __tablename__ = "written"
    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]


class Charge(BaseModel):
    cents: Decimal
    on: date


@pytest.fixture
def start(stage):
    def start(app, **options):
        cronfan = stage(app, **options)
        Base.metadata.create_all(cronfan.engine)
        return cronfan

    return start


def write(ctx, number):
    ctx.session.add(Row(number=number))


def written(cronfan):
    return [number for (number,) in cronfan.sql("SELECT number FROM written ORDER BY id")]


def test_a_failing_step_repeats_no_earlier_one_and_each_gets_fresh_attempts(app, start):
    calls, results, failures = [], [], {2: 2, 3: 3}
    mail = app.job("mail")(lambda ctx, number: None)

    def effect(ctx, number) -> Charge:
        calls.append((number, ctx.attempt, ctx.idempotency_key))
        write(ctx, number)
        mail.enqueue(number)
        if failures.get(number):
            failures[number] -= 1
            raise TimeoutError("no answer")
        return {"cents": "1.10", "on": "2026-03-01"}

    @app.job("renew", retry=Retry(attempts=3))
    def renew(ctx):
        results.extend(ctx.step(f"effect {number}", effect, ctx, number) for number in (1, 2, 3))
        calls.append((0, ctx.attempt, ctx.idempotency_key))
        write(ctx, 4)

    cronfan = start(app)
    renew.enqueue(key="a")
    cronfan.drain()
    assert renew.get("a").state == "dead"
    assert [call[:2] for call in calls] == [(1, 1), (2, 1), (2, 2), (2, 3), (3, 1), (3, 2), (3, 3)]
    renew.retry()
    cronfan.drain()
    assert [call[0] for call in calls[7:]] == [3, 0]
    assert len({key for _, _, key in calls}) == len({(number, key) for number, _, key in calls}) == 4
    assert written(cronfan) == [1, 2, 3, 4]
    assert sorted(item.payload for item in cronfan.items(mail)) == [1, 2, 3]
    assert all(each == Charge(cents=Decimal("1.10"), on=date(2026, 3, 1)) for each in results)

    renew.redo(keys=["a"])
    cronfan.drain()
    assert written(cronfan) == [1, 2, 3, 4] * 2
    assert len({key for _, _, key in calls}) == 8


def test_an_object_that_was_loaded_before_a_step_can_be_changed_in_a_later_one(app, start):
    @app.job("renew")
    def renew(ctx):
        row = ctx.session.scalars(select(Row)).one()
        ctx.step("first", lambda: None)
        ctx.step("second", setattr, row, "number", 2)
        ctx.sleep("pause", 60)

    cronfan = start(app)
    cronfan.sql("INSERT INTO written (number) VALUES (1)")
    renew.enqueue(key="a")
    cronfan.drain()
    assert (renew.get("a").state, written(cronfan)) == ("done", [2])


def test_an_enqueue_outside_a_step_is_stored_once_with_the_next_checkpoint(app, start):
    mail = app.job("mail")(lambda ctx, name: None)

    @app.job("renew")
    def renew(ctx):
        for name in "abc":
            mail.enqueue(name)
            ctx.sleep(name, 60)
        mail.enqueue("d")

    cronfan = start(app)
    renew.enqueue()
    cronfan.drain(wait=False)
    assert [item.payload for item in cronfan.items(mail)] == ["a"]
    cronfan.drain()
    assert [item.payload for item in cronfan.items(mail)] == list("dcba")


@pytest.mark.parametrize("error", [ValueError("declined"), Reject("declined"), Snooze(3600)])
def test_a_step_that_raised_leaves_nothing_and_bars_later_checkpoints(app, start, error):
    mail, seen = app.job("mail")(lambda ctx: None), []

    def charge(ctx):
        ctx.session.execute(text("INSERT INTO written (number) VALUES (1)"))
        mail.enqueue()
        raise error

    @app.job("renew")
    def renew(ctx):
        for name, function in ("charge", charge), ("other way", seen.append):
            try:
                ctx.step(name, function, ctx)
            except Exception as raised:
                seen.append(raised)
        write(ctx, 2)

    cronfan = start(app)
    renew.enqueue(key="a")
    cronfan.drain()
    assert (seen, written(cronfan), cronfan.items(mail), renew.get("a").state) == ([error, error], [2], [], "done")


def test_code_may_add_remove_and_reorder_steps_while_items_wait(new_app, start):
    def deploy(*numbers, **options):
        app = new_app()

        @app.job("renew")
        def renew(ctx):
            for number in numbers:
                ctx.step(str(number), write, ctx, number) if number else ctx.sleep("pause", 60)

        return renew, start(app, **options)

    renew, cronfan = deploy(1, 2, 3, 0, 4)
    renew.enqueue()
    cronfan.drain(wait=False)
    renew, cronfan = deploy(3, 5, 1, 0, 2, 4)
    cronfan.advance(60)
    assert written(cronfan) == [1, 2, 3, 5, 4]


def swallow(ctx):
    with suppress(BaseException):
        ctx.sleep("pause", 60)
    write(ctx, 1)


def write_outside(ctx, flush):
    write(ctx, 1)
    if flush:
        ctx.session.flush()
    with suppress(Exception):
        ctx.step("next", write, ctx, 2)


def in_savepoint(ctx):
    with ctx.session.begin_nested():
        ctx.step("a", write, ctx, 1)


def wrong_result(ctx) -> int:
    write(ctx, 1)
    return "many"


async def blocking(ctx):
    ctx.sleep("a", 1)


async def unawaited(ctx):
    task = asyncio.create_task(ctx.step_async("a", asyncio.sleep, 0.3))
    await asyncio.wait([task], timeout=0.1)
    task.add_done_callback(lambda task: task.exception())


MISTAKES = {
    "repeats a name": lambda ctx: [ctx.step("a", int) for _ in range(2)],
    "no result that can be stored: the result does not fit": lambda ctx: ctx.step("a", wrong_result, ctx),
    "no result that can be stored: the result is not JSON": lambda ctx: ctx.step("a", lambda: object()),
    "went on after ctx.sleep": swallow,
    "outside a step, and then came to ctx.step('next')": lambda ctx: write_outside(ctx, False),
    "wrote to the database outside a step": lambda ctx: write_outside(ctx, True),
    "was called during the step 'a'": lambda ctx: ctx.step("a", ctx.sleep, "b", 1),
    "inside a savepoint": in_savepoint,
    "needs a function": lambda ctx: ctx.step("a", 5),
    "use `await ctx.step_async": lambda ctx: ctx.step("a", asyncio.sleep, 0),
    "would block the event loop": blocking,
    "returned while its step 'a' was running": unawaited,
    "checkpoint's name has 1 to 255 bytes": lambda ctx: ctx.sleep("", 1),
    "its timeout must be": lambda ctx: ctx.wait_for("a", "b", timeout=None),
    "takes a job": lambda ctx: ctx.gather("a", "bill", [Item(1)]),
}


def test_a_mistake_makes_the_item_dead_at_once_and_writes_nothing(app, start):
    job = app.job("renew")(lambda ctx: MISTAKES[ctx.key](ctx))
    batch = app.job("fees", batch=5)(lambda ctx: ctx.sleep("a", 1))
    cronfan = start(app)
    job.enqueue_many(map(Item, MISTAKES))
    batch.enqueue(key="a job with batch cannot use it")
    cronfan.drain()
    items = [*cronfan.items(job), *cronfan.items(batch)]
    assert len(items) == len(MISTAKES) + 1
    for item in items:
        assert (item.state, item.attempts) == ("dead", 1), item.key
        assert item.key in item.last_error
    assert written(cronfan) == []


def test_an_item_has_at_most_so_many_checkpoints(app, start, monkeypatch):
    monkeypatch.setattr("cronfan_worker.process.checkpoints.journal.MOST_CHECKPOINTS", 3)
    job = app.job("renew")(lambda ctx: [ctx.step(f"n{number}", write, ctx, number) for number in range(9)])
    cronfan = start(app)
    job.enqueue(key="a")
    cronfan.drain()
    assert "'n3' would be more than the 3 checkpoints" in job.get("a").last_error
    assert written(cronfan) == [0, 1, 2]


def test_a_step_is_not_stored_once_its_item_was_stopped(app, start):
    def charge(ctx):
        if not reached:
            reached.append(job.cancel(keys=["a"], running=True))
        write(ctx, 1)

    reached = []
    job = app.job("renew")(lambda ctx: [ctx.step("charge", charge, ctx), reached.append("behind")])
    cronfan = start(app)
    job.enqueue(key="a")
    cronfan.drain()
    assert (job.get("a").state, written(cronfan), len(reached)) == ("cancelled", [], 1)


def test_twice_calls_each_step_twice_and_replays_the_handler_from_its_top(app, start):
    calls = []

    def effect(ctx, number):
        calls.append(number)
        write(ctx, number)

    @app.job("renew")
    def renew(ctx):
        calls.append("top")
        ctx.step("one", effect, ctx, 1)
        ctx.step("two", effect, ctx, 2)

    cronfan = start(app, twice=True)
    renew.enqueue()
    cronfan.drain()
    assert calls == ["top", 1, "top", 1, "top", 2, "top", 2, "top", "top"]
    assert written(cronfan) == [1, 2]


def test_the_async_twins_share_one_session_and_may_be_started_together(app, start):
    @app.job("double", result=True)
    def double(ctx, number: int) -> int:
        return 2 * number

    async def effect(ctx, number) -> int:
        ctx.async_session.add(Row(number=number))
        await ctx.async_session.flush()
        return number

    async def listed(numbers):
        for number in numbers:
            yield Item(number, number)

    @app.job("renew", result=True)
    async def renew(ctx) -> int:
        numbers = await asyncio.gather(*(ctx.step_async(f"n{number}", effect, ctx, number) for number in (1, 2)))
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.sleep_async("pause", 60))
            paid = group.create_task(ctx.wait_for_async("wait", "paid", int, timeout=600))
        total = sum([value async for _, value in await ctx.gather_async("all", double, listed(numbers))])
        return total + paid.result().payload + sum(n for _, n in await ctx.gather_async("one", double, [5]))

    cronfan = start(app)
    renew.enqueue(key="a")
    cronfan.drain()
    assert asyncio.run(app.signal_async("paid", 100))
    cronfan.drain()
    assert (renew.get("a").result, written(cronfan)) == (116, [1, 2])
