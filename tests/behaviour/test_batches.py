"""Handlers that get many items in one call."""

from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy import text

from cronfan import App, ConfigError, Item, Reject, Retry, Snooze, Unavailable, UsageError
from cronfan.store.items import batches
from tests.behaviour.test_claims import new_worker

USUAL_SETUPS = ["sqlite", "postgres+rabbitmq"]

ONCE = Retry(attempts=1)


def write(ctx, numbers):
    ctx.session.execute(text("INSERT INTO written VALUES (:number)"), [{"number": number} for number in numbers])


def start(stage, app, job, count, **options):
    harness = stage(app, **options)
    harness.sql("CREATE TABLE written (number integer)")
    job.enqueue_many([Item(number, number) for number in range(count)])
    return harness


def written(harness):
    return sorted(number for (number,) in harness.sql("SELECT number FROM written"))


def ledger(harness, job):
    return Counter((item.state, item.attempts) for item in harness.items(job))


@pytest.mark.parametrize("how", ["raises", "fails before writing", "fails after writing"])
def test_bad_items_die_alone_and_the_others_are_written_once(app, stage, how):
    bad, calls = {3, 30}, []

    @app.job("bill", batch=16, retry=ONCE)
    def bill(ctx, numbers: list[int]):
        calls.append(len(numbers))
        write(ctx, numbers) if how != "fails before writing" else None
        for item, number in zip(ctx.items, numbers, strict=True):
            if number in bad and how == "raises":
                raise ValueError(f"no {number}")
            if number in bad:
                item.fail(ValueError(f"no {number}"))
        write(ctx, set(numbers) - bad) if how == "fails before writing" else None

    (harness := start(stage, app, bill, 40)).drain()

    assert written(harness) == sorted(set(range(40)) - bad)
    assert ledger(harness, bill) == {("done", 1): 38, ("dead", 1): 2}
    assert bill.get(30).last_error == "ValueError: no 30"
    expected = {"raises": 19, "fails before writing": 3, "fails after writing": 5}
    assert (len(calls), max(calls)) == (expected[how], 16)


def test_results_feed_followers_and_a_call_keeps_to_one_period(app, stage):
    calls, keys = [], set()

    @app.job("bill", schedule="@daily", catch_up="all", overlap="allow", batch=10, result=True, retry=ONCE)
    def bill(ctx, numbers: list[int]) -> list[int | None]:
        calls.append((ctx.period.key, len(numbers)))
        keys.update(item.idempotency_key for item in ctx.items)
        for name in ("key", "idempotency_key"):
            with pytest.raises(UsageError, match=r"ctx\.items"):
                getattr(ctx, name)
        return [{0: None, 1: "no number"}.get(number, 2 * number) for number in numbers]

    bill.items(lambda scan: [Item(number, number) for number in range(4)])
    app.job("mail", each=bill, batch=10)(lambda ctx, doubled: write(ctx, doubled))
    harness = start(stage, app, bill, 0)
    harness.advance(timedelta(days=2), outage=True)
    harness.drain()

    assert (len(set(calls)), {size for _, size in calls}, len(keys)) == (2, {4}, 8)
    assert written(harness) == [4, 4, 6, 6]
    assert [item.key for item in harness.items(bill, state="dead")] == ["1", "1"]


def test_snooze_and_unavailable_apply_to_the_whole_and_one_item_probes(app, stage):
    errors, calls = [Snooze(5), Unavailable("down"), Unavailable("down")], []

    @app.job("bill", batch=10, retry=ONCE)
    def bill(ctx, numbers):
        calls.append(len(numbers))
        if errors:
            raise errors.pop(0)

    (harness := start(stage, app, bill, 10)).advance(60)
    assert (calls, ledger(harness, bill)) == ([10, 10, 1, 1, 9], {("done", 1): 10})


def test_halving_stops_once_it_has_found_an_outage(app, stage):
    calls, provider = [], {"up": False}

    @app.job("bill", batch=64, outage=ConnectionError, retry=ONCE)
    def bill(ctx, numbers):
        calls.append(len(numbers))
        if not provider["up"]:
            raise ConnectionError

    (harness := start(stage, app, bill, 64)).drain(wait=False)
    assert calls == [64, 32, 16, 8, 4, 2, 1, 1, 2, 1]
    provider["up"] = True
    harness.advance(60)
    assert ledger(harness, bill) == {("done", 1): 64}


def test_nothing_is_written_if_one_claim_was_lost(app, stage):
    bill = app.job("bill", batch=10)(write)
    harness = start(stage, app, bill, 3)
    worker = new_worker(harness)
    _, tasks = worker.claim(bill, 1, None)
    bill.cancel(keys=[1], running=True)
    harness._execute(tasks[0])
    worker.record("bill", tasks)
    assert written(harness) == []

    harness.drain()
    assert (written(harness), ledger(harness, bill)) == ([0, 2], {("done", 1): 2, ("cancelled", 0): 1})


def test_limits_count_calls(app, stage):
    moments = []
    paced = app.job("paced", batch=5, rate="1/m")(lambda ctx, numbers: moments.append((harness.now, len(numbers))))
    few = app.job("few", batch=5, limit=app.limit("psp", concurrency=2))(lambda ctx, numbers: None)
    (harness := start(stage, app, paced, 15)).drain()
    assert [size for _, size in moments] == [5, 5, 5]
    assert 119 < (moments[-1][0] - moments[0][0]).total_seconds() < 121

    few.enqueue_many(range(20))
    worker = new_worker(harness)
    assert [len(worker.claim(few, 8, None)[1]) for _ in range(3)] == [5, 5, 0]


def test_a_trickle_gathers_until_the_batch_is_full_or_its_wait_is_over(app, stage):
    calls = []
    bill = app.job("bill", batch=3, batch_wait=10)(lambda ctx, numbers: calls.append(numbers))
    harness = stage(app)
    for number in range(4):
        bill.enqueue(number)
        harness.advance(2)
    assert calls == [[0, 1, 2]]
    harness.advance(9)
    assert calls == [[0, 1, 2], [3]]


def test_a_batch_is_bounded_in_bytes(app, stage, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BYTES", 1000)
    calls = []
    bill = app.job("bill", batch=100)(lambda ctx, texts: calls.append(len(texts)))
    harness = stage(app)
    bill.enqueue_many([*["é" * 200] * 5, "x" * 2000])
    harness.drain()
    assert calls == [2, 2, 1, 1]


def test_an_unreadable_payload_and_a_rehearsal_cost_the_others_nothing(app, stage):
    @app.job("bill", batch=10, retry=ONCE)
    def bill(ctx, numbers: list[int]):
        write(ctx, numbers)
        if 2 in numbers:
            raise Reject("no")

    harness = start(stage, app, bill, 4, twice=True)
    harness.sql("UPDATE cronfan_items SET payload = '[]' WHERE payload = '0'")
    harness.drain()
    assert (written(harness), ledger(harness, bill)) == ([1, 3], {("done", 1): 2, ("dead", 1): 2})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch": 0}, "from 1 to 5,000"),
        ({"batch": True}, "from 1 to 5,000"),
        ({"batch_wait": 1}, "batch_wait needs batch"),
        ({"batch": 5, "per_group": 1}, "batch or per_group"),
        ({"batch": 5, "ordered": True}, "batch or ordered"),
        ({"batch": 5}, "payloads come as a list"),
    ],
)
def test_wrong_options_are_refused(options, words):
    def handler(ctx, number: int): ...

    with pytest.raises(ConfigError, match=words):
        App().job("bill", **options)(handler)
