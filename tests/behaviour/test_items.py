import asyncio
import hashlib
import sys
from datetime import timedelta
from uuid import UUID

import pytest
from pydantic import BaseModel
from sqlalchemy import text
from sqlalchemy.orm import Session

from cronfan import InvalidItem, Item, Reject, Retry, Snooze
from cronfan.admin import reports


class Order(BaseModel):
    id: int
    note: str = ""


def write(session, value):
    session.execute(text("INSERT INTO effects VALUES (:value)"), {"value": value})


def with_effects(harness):
    harness.sql("CREATE TABLE effects (value varchar(20))")
    return harness


def effects(harness):
    return sorted(value for (value,) in harness.sql("SELECT value FROM effects"))


def test_a_key_is_one_item_and_is_compared_exactly(app, stage):
    seen = []

    @app.job("export")
    def export(ctx, order: Order):
        seen.append((ctx.key, order, ctx.attempt, ctx.period))
        assert ctx.idempotency_key == hashlib.sha256(f'["cronfan","export",null,"{ctx.key}"]'.encode()).hexdigest()

    harness = stage(app)
    keys = ["jose", "JOSE", "josé", "jose ", "🙂", "🙃", "é" * 127, "a:b %s '", 7, UUID(int=1)]
    order = Order(id=1, note="NUL \0, a\nline, \\ and 🙂")
    first = export.enqueue_many([Item(key, order) for key in [*keys, "jose"]])
    again = export.enqueue({"id": 2}, key="7", on_conflict="ignore")
    harness.drain()

    assert [each.created for each in first] == [True] * len(keys) + [False]
    assert again == (first[8].id, False) and first[-1].id == first[0].id
    assert sorted(seen, key=lambda call: call[0]) == [(key, order, 1, None) for key in sorted(map(str, keys))]
    assert [item.key for item in harness.items(export, key="jose")] == ["jose"]


def test_the_largest_payload_is_stored_and_bad_items_store_nothing(app, stage):
    sizes = []
    job = app.job("big")(lambda ctx, payload: sizes.append(len(payload)))
    harness = stage(app)

    with pytest.raises(InvalidItem, match="1 MiB"):
        job.enqueue_many([Item("small", "x"), Item("large", "x" * 2**20)])
    job.enqueue_many(["'" * (2**20 - 2)] * 3)
    harness.drain()

    assert sizes == [2**20 - 2] * 3


def test_enqueue_commits_and_rolls_back_with_its_caller(app, stage):
    seen = []
    job = app.job("export")(lambda ctx: seen.append(ctx.key))
    harness = with_effects(stage(app))

    with Session(harness.engine) as session:
        job.enqueue(key="rolled back", session=session)
        session.rollback()
        assert job.enqueue(key="kept", session=session).created
        assert not job.enqueue(key="kept", session=session.connection()).created
        write(session, "still usable")
        session.commit()
    harness.drain()

    assert seen == ["kept"]
    assert effects(harness) == ["still usable"]


def test_a_row_that_commits_after_a_later_one_still_runs(app, stage):
    seen = []
    job = app.job("export")(lambda ctx: seen.append(ctx.key))
    harness = stage(app)

    with Session(harness.engine) as slow:
        job.enqueue(key="early id", session=slow)
        # SQLite has one writer, so there ids cannot commit out of order.
        if harness.database.dialect.name != "sqlite":
            job.enqueue(key="late id")
            harness.drain()
            assert seen == ["late id"]
        slow.commit()
    harness.drain()

    assert seen[-1] == "early id"


def test_retries_back_off_and_end_dead(app, stage):
    calls = []

    @app.job("charge", retry=Retry(attempts=4, delay=10, max_delay=30, jitter=0))
    def charge(ctx):
        calls.append((ctx.attempt, (harness.now - ctx.first_attempt_at).total_seconds()))
        raise ConnectionError("gateway down")

    harness = stage(app)
    queued = charge.enqueue(delay=timedelta(hours=1))
    harness.advance(minutes=59)
    assert calls == []
    harness.advance(hours=1)

    assert calls == [(1, 0), (2, 10), (3, 30), (4, 60)]
    item, attempts = reports.item(app, queued.id)
    assert (item.state, item.attempts, item.last_error) == ("dead", 4, "ConnectionError: gateway down")
    assert [attempt.number for attempt in attempts] == [1, 2, 3, 4]
    assert all("in charge" in attempt.traceback and attempt.worker for attempt in attempts)


def test_reject_ends_at_once_and_snooze_uses_no_attempt(app, stage):
    calls = []

    @app.job("mixed", retry=Retry(attempts=2))
    def mixed(ctx):
        calls.append((ctx.key, ctx.attempt))
        if ctx.key == "rejected":
            raise Reject("no such card")
        if len(calls) < 6:
            raise Snooze(60)

    harness = stage(app)
    mixed.enqueue_many([Item("rejected"), Item("snoozed")])
    harness.drain()

    assert calls == [("rejected", 1)] + [("snoozed", 1)] * 5
    assert [(item.state, item.attempts, item.last_error) for item in harness.items(mixed)] == [
        ("done", 1, None),
        ("dead", 1, "Reject: no such card"),
    ]


class Speechless(Exception):
    def __str__(self):
        raise RuntimeError


def test_any_error_is_recorded_cleaned_and_cut(app, stage):
    errors = {
        "nul": ValueError("a\0b"),
        "surrogate": ValueError("a\ud800b 🙂"),
        "huge": ValueError("x" * 1_000_000),
        "speechless": Speechless(),
        "password": ValueError("cannot reach postgresql://shop:s3cret@db/shop"),
    }

    @app.job("fail", retry=Retry(attempts=1))
    def fail(ctx):
        raise errors.get(ctx.key) or sys.exit(3)

    @app.job("async-exit", retry=Retry(attempts=1))
    async def leave(ctx):
        sys.exit(4)

    harness = stage(app)
    fail.enqueue_many([Item(key) for key in [*errors, "exit"]])
    leave.enqueue_many([None, None])
    harness.drain()

    recorded = {item.key: item.last_error for item in harness.items(fail, state="dead")}
    assert recorded == {
        "nul": "ValueError: a\\x00b",
        "surrogate": "ValueError: a\\ud800b 🙂",
        "huge": "ValueError: " + "x" * 1987 + "…",
        "speechless": "Speechless: <its __str__ failed>",
        "password": "ValueError: cannot reach postgresql://shop:***@db/shop",
        "exit": "SystemExit: 3",
    }
    assert [item.last_error for item in harness.items(leave)] == ["SystemExit: 4"] * 2
    _, (attempt,) = reports.item(app, harness.items(fail, key="huge")[0].id)
    assert "in fail" in attempt.traceback and len(attempt.traceback) <= 16_000


def test_session_writes_and_chained_items_commit_with_the_item_only(app, stage):
    @app.job("bill", retry=Retry(attempts=3, delay=0))
    def bill(ctx):
        write(ctx.session, f"before {ctx.attempt}")
        ctx.session.rollback()
        with ctx.session.begin_nested():
            write(ctx.session, f"bill {ctx.attempt}")
        charge.enqueue(ctx.attempt, session=ctx.session)
        if ctx.attempt == 1:
            raise RuntimeError

    @app.job("charge")
    async def charge(ctx, attempt: int):
        await ctx.with_session(lambda session: write(session, f"charge {attempt}"))
        await asyncio.sleep(0)

    harness = with_effects(stage(app, twice=True))
    bill.enqueue()
    harness.drain()

    assert effects(harness) == ["bill 2", "charge 2"]


def test_a_handler_cannot_commit_its_session_early(app, stage):
    @app.job("eager", retry=Retry(attempts=1))
    def eager(ctx):
        write(ctx.session, ctx.key)
        (ctx.session if ctx.key == "session" else ctx.session.connection()).commit()

    @app.job("blocking", retry=Retry(attempts=1))
    async def blocking(ctx):
        write(ctx.session, "on the loop")

    harness = with_effects(stage(app))
    eager.enqueue_many([Item("session"), Item("connection")])
    blocking.enqueue()
    harness.drain()

    assert effects(harness) == []
    assert ["chain another job" in item.last_error for item in harness.items(eager)] == [True, True]
    assert "with_session" in harness.items(blocking)[0].last_error


def test_a_handler_that_closes_its_session_keeps_its_writes(app, stage):
    @app.job("tidy", retry=Retry(attempts=1))
    def tidy(ctx):
        with ctx.session as session:
            write(session, f"{ctx.key} 1")
        write(ctx.session, f"{ctx.key} 2")
        ctx.session.close()
        if ctx.key == "fails":
            raise RuntimeError

    harness = with_effects(stage(app))
    tidy.enqueue_many([Item("fails"), Item("works")])
    harness.drain()

    assert effects(harness) == ["works 1", "works 2"]
    assert harness.engine.pool.checkedout() == 0


def test_enqueue_beside_an_open_session_never_deadlocks(app, stage):
    @app.job("outer", retry=Retry(attempts=1))
    def outer(ctx):
        write(ctx.session, "outer")
        inner.enqueue(detached=True)

    inner = app.job("inner")(lambda ctx: None)
    harness = with_effects(stage(app))
    outer.enqueue()
    harness.drain()

    (item,) = harness.items(outer)
    if harness.database.dialect.name == "sqlite":
        assert "session=ctx.session" in item.last_error
    else:
        assert item.state == harness.items(inner)[0].state == "done"


def test_a_rate_spreads_starts_after_a_backlog(app, stage):
    starts = []
    job = app.job("call", rate="2/m")(lambda ctx: starts.append(harness.now))
    harness = stage(app)
    job.enqueue_many([None] * 4)

    harness.drain()

    assert [round((start - starts[0]).total_seconds()) for start in starts] == [0, 30, 60, 90]


def test_a_done_item_keeps_its_last_progress(app, stage):
    @app.job("work")
    def work(ctx):
        if ctx.key == "writes":
            ctx.session.connection()
        for done in range(4):
            ctx.progress(done, total=3)

    harness = stage(app)
    for key in ("plain", "writes"):
        work.enqueue(key=key)
    harness.drain()

    assert work.get("plain").progress == work.get("writes").progress == {"done": 3, "total": 3}
