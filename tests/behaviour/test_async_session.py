"""`ctx.async_session`, `enqueue_many_async` and `@app.lifespan`."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import ForeignKey, event, func, insert, select
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import AsyncAttrs, AsyncSession, async_object_session
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship, selectinload

from cronfan import App, ConfigError, InvalidItem, Item, Retry
from cronfan_tools.testing import Harness

ONCE = Retry(attempts=1)


class Base(AsyncAttrs, DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "async_orders"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    lines: Mapped[list["Line"]] = relationship()


class Line(Base):
    __tablename__ = "async_lines"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id))


def with_orders(harness):
    Base.metadata.create_all(harness.engine)
    return harness


def orders(harness):
    return [number for (number,) in harness.sql("SELECT id FROM async_orders ORDER BY id")]


def test_writes_commit_once_with_the_item_and_a_failure_drops_them(app, stage):
    @app.job("mail")
    def mail(ctx, number: int): ...

    @app.job("work", retry=ONCE)
    async def work(ctx, number: int):
        async with ctx.async_session as session:
            await session.execute(insert(Order).values(id=number))
            await mail.enqueue_many_async([number], session=session)
        await ctx.with_session(lambda session: session.add(Order(id=number + 10)))
        ctx.async_session.add(Order(id=number + 20))
        if number == 2:
            raise ValueError("no")
        if number == 3:
            await session.commit()

    @app.job("only_adds")
    async def only_adds(ctx):
        ctx.async_session.add(Order(id=99))

    harness = with_orders(stage(app, twice=True))
    work.enqueue_many([Item(number, number) for number in (1, 2, 3)])
    only_adds.enqueue()
    harness.drain()

    assert orders(harness) == [1, 11, 21, 99]
    assert len(harness.items(mail)) == 1
    assert "commits when the handler returns" in work.get(3).last_error


def test_the_orm_works_and_no_statement_runs_on_the_loop(app, stage):
    threads = set()

    @app.job("work", retry=ONCE)
    async def work(ctx):
        session = ctx.async_session
        assert isinstance(session, AsyncSession)
        session.add_all([Order(id=1, lines=[Line(), Line()]), Order(id=2)])
        await session.flush()
        session.expunge_all()
        with pytest.raises(IntegrityError):
            async with session.begin_nested():
                await session.execute(insert(Order).values(id=3))
                session.add(Order(id=1))
        first = await session.get_one(Order, 1)
        assert async_object_session(first) is session
        with pytest.raises(Exception, match="would block the event loop"):
            len(first.lines)
        assert len(await first.awaitable_attrs.lines) == 2
        session.expunge_all()
        loaded = await session.scalars(select(Order).options(selectinload(Order.lines)).order_by(Order.id))
        assert [len(order.lines) for order in loaded] == [2, 0]
        await session.delete(await session.get(Order, 2))
        await session.execute(insert(Order), [{"id": number} for number in range(100, 1300)])
        streamed = await session.stream_scalars(select(Order).order_by(Order.id))
        assert [order.id async for order in streamed] == [1, *range(100, 1300)]
        assert (await (await session.stream(select(Order.id).order_by(Order.id))).first()).id == 1
        assert await session.scalar(select(func.count(Order.id))) == 1201

    harness = with_orders(stage(app))
    event.listen(harness.engine, "before_cursor_execute", lambda *_: threads.add(threading.current_thread().name))
    work.enqueue(key="k")
    harness.drain()

    assert (work.get("k").state, work.get("k").last_error) == ("done", None)
    assert threads and "cronfan-loop" not in threads and len(orders(harness)) == 1201


def test_objects_stay_readable_after_a_step_has_committed(app, stage):
    @app.job("work", retry=ONCE, result=True)
    async def work(ctx) -> int:
        order = Order(id=7)
        await ctx.step_async("add", lambda: ctx.async_session.add(order))
        return order.id

    harness = with_orders(stage(app))
    work.enqueue(key="k")
    harness.drain()

    assert (work.get("k").result, orders(harness)) == (7, [7])


def test_a_plain_handler_and_a_late_task_are_refused(app, stage):
    kept = []

    @app.job("plain", retry=ONCE)
    def plain(ctx):
        ctx.async_session.add(Order(id=1))

    @app.job("work")
    async def work(ctx):
        kept.append(ctx.async_session)

    harness = stage(app)
    plain.enqueue(key="k")
    work.enqueue()
    harness.drain()

    assert "this one can use ctx.session" in plain.get("k").last_error
    with pytest.raises(Exception, match="after its handler has returned"):
        kept[0].add(Order(id=2))


def test_enqueue_many_async_stores_all_or_none(app, stage):
    @app.job("work")
    def work(ctx, number: int): ...

    harness = stage(app)
    with pytest.raises(InvalidItem):
        asyncio.run(work.enqueue_many_async([1, "two"]))
    first = asyncio.run(work.enqueue_many_async([Item("a", 1), Item("a", 1), 2]))

    assert [each.created for each in first] == [True, False, True] and len(harness.items(work)) == 2


def test_lifespans_surround_the_harness_and_an_async_one_shares_the_handlers_loop():
    app, seen = App(), []

    @app.lifespan
    def plain():
        seen.append("plain starts")
        yield
        seen.append("plain ends")

    @app.lifespan
    @asynccontextmanager
    async def client():
        task = asyncio.current_task()
        seen.append(asyncio.get_running_loop())
        yield
        seen.append(("client ends", asyncio.current_task() is task))

    @app.job("work")
    async def work(ctx):
        seen.append(asyncio.get_running_loop())

    with Harness(app) as harness:
        work.enqueue()
        harness.drain()

    assert seen == ["plain starts", seen[1], seen[1], ("client ends", True), "plain ends"]


def test_a_lifespan_that_cannot_start_ends_the_earlier_ones():
    app, seen = App(), []

    @app.lifespan
    async def first():
        yield
        seen.append("ended")

    @app.lifespan
    async def second():
        raise ConnectionError("no cache")
        yield

    with pytest.raises(ConnectionError):
        Harness(app)
    assert seen == ["ended"]


def test_a_lifespan_needs_a_yield_and_takes_no_arguments():
    async def never_yields(): ...

    def wants_the_app(app):
        yield

    for function in never_yields, wants_the_app, None:
        with pytest.raises(ConfigError, match="yields once"):
            App().lifespan(function)
