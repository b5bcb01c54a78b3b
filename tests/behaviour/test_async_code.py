"""The app's async code: no coroutine is dropped, exception groups count as what they hold, and there is one loop."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from cronfan import ConfigError, Item, Reject, Retry, Snooze, Unavailable
from tests.behaviour.test_items import effects, with_effects, write

USUAL_SETUPS = ["sqlite"]
ONCE = Retry(attempts=1)


async def write_later(session):
    write(session, "later")


async def write_and_yield(session):
    yield write(session, "later")


async def in_task_group(*errors):
    async def fail(error):
        raise error

    async with asyncio.TaskGroup() as group:
        for error in errors:
            group.create_task(fail(error))


@pytest.mark.parametrize(
    "function",
    [write_later, write_and_yield, lambda session: write_later(session), lambda session: [write_later(session)]],
)
def test_with_session_refuses_async_code(app, stage, function):
    @app.job("work", retry=ONCE)
    async def work(ctx):
        await ctx.with_session(function)

    harness = with_effects(stage(app))
    work.enqueue(key="k")
    harness.drain()

    assert work.get("k").state == "dead" and "with_session takes a plain def" in work.get("k").last_error


def test_a_coroutine_that_a_handler_hook_or_source_returns_is_run(app, stage):
    def forgets_await(function):
        async def wrapper(*arguments):
            return function(*arguments)

        return wrapper

    @app.job("work", result=True)
    @forgets_await
    async def work(ctx):
        await ctx.with_session(lambda session: write(session, ctx.key))
        return 7

    @work.items
    @forgets_await
    async def source(scan):
        return [Item("item")]

    @work.on_finish
    @forgets_await
    async def report(ctx, run):
        await ctx.with_session(lambda session: write(session, "hook"))

    harness = with_effects(stage(app))
    harness.run(work, "march")

    assert (effects(harness), work.get("item", "march").result) == (["hook", "item"], 7)


@pytest.mark.parametrize("batch", [{}, {"batch": 5}])
@pytest.mark.parametrize(
    "handler", [lambda ctx: [write_later(None)], lambda ctx: write_and_yield(None), lambda ctx: (n for n in [1])]
)
def test_a_handler_that_returns_work_which_nothing_runs_fails(app, stage, handler, batch):
    work = app.job("work", retry=ONCE, **batch)(handler)
    harness = stage(app)
    work.enqueue(key="k")
    harness.drain()

    assert work.get("k").state == "dead" and "nothing runs" in work.get("k").last_error


@pytest.mark.parametrize("wrapper", [write_later, write_and_yield, asynccontextmanager(write_and_yield)])
def test_an_async_wrapper_is_refused(app, wrapper):
    with pytest.raises(ConfigError, match="around_item takes a plain def"):
        app.around_item(wrapper)


@pytest.mark.parametrize("batch", [{}, {"batch": 5}])
@pytest.mark.parametrize(
    ("errors", "state", "attempts", "text"),
    [
        ([Reject("no card")], "dead", 1, "Reject: no card"),
        ([ValueError("broken")], "queued", 1, "ValueError: broken"),
        ([Snooze(60)], "queued", 0, None),
        ([Unavailable("down")], "queued", 0, None),
        ([ExceptionGroup("inner", [Snooze(60)]), Unavailable("down")], "queued", 0, None),
        ([Snooze(60), Unavailable("down"), ValueError("broken")], "queued", 1, "ValueError: broken"),
        ([Snooze(60), ValueError("broken"), Reject("no card")], "dead", 1, "Reject: no card"),
    ],
)
def test_an_exception_group_counts_as_what_it_holds(app, stage, batch, errors, state, attempts, text):
    work = app.job("work", **batch)(lambda ctx: in_task_group(*errors))
    harness = stage(app)
    work.enqueue(key="k")
    harness.drain(wait=False)

    item = work.get("k")
    assert (item.state, item.attempts, item.last_error) == (state, attempts, text)


def test_a_group_s_longest_snooze_counts_and_keeps_the_enqueues(app, stage):
    calls, charge = [], app.job("charge")(lambda ctx: None)

    @app.job("work")
    async def work(ctx):
        calls.append(harness.now)
        if len(calls) == 1:
            charge.enqueue()
            await in_task_group(Snooze(5), Snooze(90), Snooze(30))

    harness = stage(app)
    work.enqueue()
    harness.drain()

    assert ((calls[1] - calls[0]).total_seconds(), len(harness.items(charge))) == (90, 1)


def test_a_job_s_outage_classes_are_found_in_a_group(app, stage):
    work = app.job("work", outage=ConnectionError, retry=ONCE)(lambda ctx: in_task_group(ConnectionError()))
    harness = stage(app)
    work.enqueue_many([None] * 20)
    harness.advance(seconds=30)

    assert {item.state for item in harness.items(work)} == {"queued"}


def test_a_source_s_task_group_counts_as_what_it_holds(app, stage):
    work, scans = app.job("work")(lambda ctx: None), []

    @work.items
    async def source(scan):
        scans.append(scan.after)
        await in_task_group(Snooze(60) if len(scans) == 1 else Reject("no such account"))
        yield Item(1)

    run = stage(app).run(work, "march")

    assert (len(scans), run.state, run.error) == (2, "failed", "Reject: no such account")


def test_sources_and_handlers_have_one_loop_for_the_process_s_life(new_app, stage):
    loops, tasks = [], set()
    app = new_app()

    async def note(ctx):
        loops.append(asyncio.get_running_loop())

    yielding, returning = app.job("yielding")(note), app.job("returning")(note)

    @yielding.items
    async def yields(scan):
        for key in range(2):
            await note(None)
            tasks.add(asyncio.current_task())
            yield Item(key)

    @returning.items
    async def returns(scan):
        await note(None)
        return [Item(1)]

    for period in ("march", "april"):
        harness = stage(app)
        assert [harness.run(job, period).state for job in (yielding, returning)] == ["succeeded"] * 2

    assert (len(loops), len(set(loops)), len(tasks)) == (12, 1, 2)
    assert not loops[0].is_closed()


def test_an_async_source_that_is_cut_short_is_closed(app, stage):
    work, events = app.job("work")(lambda ctx: None), []

    @work.items
    async def source(scan):
        try:
            yield "not an item"
            events.append("went on")
        finally:
            await asyncio.sleep(0)
            events.append("closed")

    assert stage(app).run(work, "march").state == "failed"
    assert events == ["closed"]
