"""An outbox row that stands for many items, and all that can happen to some of them."""

import threading

import pytest

from cronfan import App, Item, KeyConflict
from cronfan.admin import repairs
from cronfan.admin.reports import Selection
from cronfan.broker.publisher import Publisher
from cronfan.model.item_states import Lane
from cronfan.store.items import outbox
from cronfan_scheduler.delivery.relay import Relay
from tests.behaviour.conftest import START, Stage
from tests.behaviour.test_claims import new_worker

USUAL_SETUPS, LONG_SETUPS = ["postgres+rabbitmq"], []


def numbered(numbers):
    return [Item(number, number) for number in numbers]


def sizes(harness):
    return [size for (size,) in harness.sql("SELECT 1 + more FROM cronfan_outbox ORDER BY id")]


def keys_in_outbox(harness, job):
    with harness.database.read() as tx:
        ids = outbox.item_ids(outbox.due(tx, job.name, Lane.WORK, 1000))
        waiting = outbox.addresses(tx, ids)
        assert outbox.without_rows(tx, job.name, 1000) == set()
    return [int(waiting[item_id][1]) for item_id in ids if item_id in waiting]


def define(app, seen, batch=None, **options):
    def work(ctx, numbers: list[int] if batch else int):
        seen.extend(numbers if batch else [numbers])

    return app.job("work", batch=batch, **options)(work)


@pytest.mark.parametrize("options", [{}, {"batch": 30}, {"concurrency": 500}])
def test_pages_part_at_known_keys_and_each_item_runs_once(app, stage, options):
    job = define(app, seen := [], **options)
    harness = stage(app)
    job.enqueue(150, key=150)
    job.enqueue_many(numbered(range(251)))

    assert sizes(harness) == [1, 100, 50, 50, 50]
    assert keys_in_outbox(harness, job) == [150, *range(150), *range(151, 251)]
    harness.advance()
    assert (sorted(seen), sizes(harness)) == (list(range(251)), [])


def test_a_refused_call_leaves_no_item_and_takes_no_other_with_it(app, stage):
    job = define(app, [])
    harness = stage(app)
    job.enqueue_many(numbered(range(100)))

    with harness.database.engine().begin() as connection, pytest.raises(KeyConflict):
        job.enqueue_many([*numbered(range(100, 200)), Item(5, 6)], session=connection)

    assert keys_in_outbox(harness, job) == list(range(100))


def test_a_cancel_deletes_only_the_pages_of_which_no_item_is_left(app, stage):
    job = define(app, seen := [])
    harness = stage(app)
    job.enqueue_many(numbered(range(300)))

    repairs.cancel(app, Selection(job.name, key=tuple(map(str, range(150)))))

    assert sizes(harness) == [100, 100]
    harness.advance()
    assert sorted(seen) == list(range(150, 300))


def test_a_page_stays_until_all_of_its_messages_are_confirmed(app, stage, monkeypatch):
    job = define(app, [])
    harness = stage(app)
    job.enqueue_many(numbered(range(300)))
    publish = Publisher.publish
    monkeypatch.setattr(Publisher, "publish", lambda *call: [index for index in publish(*call) if index != 150])
    relay = Relay(harness.term, threading.Event())

    assert relay.relay() == 200
    relay.close()
    with harness.database.read() as tx:
        (left,) = outbox.due(tx, job.name, Lane.WORK, 1000)
    assert left.item_id == min(item.id for item in harness.items(job)) + 100


@pytest.mark.parametrize("way", ["single", "batch", "first items"])
def test_a_worker_without_the_broker_splits_pages_and_loses_no_item(app, way):
    options = {"batch": 30} if way == "batch" else {}
    without_broker = App(database_url=app.settings.database_url)
    job = define(without_broker, seen := [], **options)
    with Stage(without_broker, app.settings.database_url, START) as harness:
        define(app, [], **options).enqueue_many(numbered(range(250)))
        harness.sql("UPDATE cronfan_outbox SET due_at = :now", {"now": START})
        harness.sql("UPDATE cronfan_items SET due_at = :now", {"now": START})
        assert sizes(harness) == [100, 100, 50]
        worker = new_worker(harness)

        _, tasks = worker.claim_first_items([job], 1) if way == "first items" else worker.claim(job, 2, None)

        taken = {int(task.item.key) for task in tasks}
        assert taken and sorted(keys_in_outbox(harness, job)) == sorted(set(range(250)) - taken)
        worker.sign_off()
        harness.advance()
    assert sorted(seen) == list(range(250))
