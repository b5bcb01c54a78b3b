"""Every statement and round trip that an item costs on PostgreSQL, as a proxy sees them. Settings count too."""

import struct
from collections import Counter

import pytest
from sqlalchemy import text

from cronfan import Item
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.shared_slots import SharedSlots
from tests import servers
from tests.connections.kit import write

ITEMS = 20


def count_messages(sent):
    """A simple query is a round trip with its statements. Otherwise Execute is a statement, and Sync a round trip."""
    counts, place = Counter(), 0
    while place < len(sent):
        kind, length = struct.unpack_from("!ci", sent, place)
        body, place = sent[place + 5 : place + 1 + length], place + 1 + length
        counts["round trips"] += kind in b"QS"
        counts["statements"] += kind == b"E"
        if kind == b"Q":
            counts["statements"] += sum(bool(each.strip(b"\0 \n")) for each in body.split(b";"))
    return counts


@pytest.fixture
def cost_of(app, harness_on, new_database, open_database, shared_server, cleanup, monkeypatch):
    """Gives the statements and round trips of a busy worker for one claim of `ITEMS` items, to their completion."""
    # However slow the machine, the prepared statements stay, and no connection counts as idle.
    monkeypatch.setattr("cronfan.store.dialects.postgresql.wire._PERIOD_SECONDS", 3600)
    monkeypatch.setattr("cronfan.store.db.engines.PING_AFTER_SECONDS", 3600)

    def measure(job, *, pooled=False):
        harness, server = harness_on(url := new_database("postgres", migrated=True)), shared_server("postgres")
        server = cleanup.enter_context(servers.PgBouncer(server)) if pooled else server
        proxy = cleanup.enter_context(servers.Proxy(server.port))
        database = open_database(proxy.rewrite(url), owner=1)
        harness.drain()
        stored = database.transact(app._settle)
        store, slots = WorkerStore(stored, database, 1, isolated=False), SharedSlots(1)
        cleanup.callback(slots.close)
        store.register([job.name], 1, "table")
        for round_number in range(5):
            job.enqueue_many([Item(f"{round_number}-{number}") for number in range(ITEMS)])
            recordings = [link.record() for link in proxy.links]
            _, tasks = store.claim(stored.jobs[job.name], ITEMS, None)
            for task in tasks:
                Executor(stored, database, slots).execute(task, 0)
            store.record(job.name, tasks)
        assert len(recordings) == len(proxy.links)
        assert [item.state for item in harness.items(job)] == ["done"] * 5 * ITEMS
        assert all(len(harness.items(name)) == 5 * ITEMS for name in app.jobs)
        counts = sum(map(count_messages, recordings), Counter())
        return counts["statements"], counts["round trips"]

    return measure


def nothing(ctx):
    pass


def read_and_write(ctx):
    ctx.session.scalar(text("SELECT count(*) FROM effects WHERE item = :key"), {"key": ctx.key})
    write(ctx)


def test_items_without_a_session_share_one_claim_and_one_completion(app, cost_of):
    assert cost_of(app.job("work")(nothing)) == (2, 2)


def test_their_followers_items_share_their_statements_too(app, cost_of):
    app.job("mail", each=(work := app.job("work")(nothing)))(nothing)

    # The claim; BEGIN with the completion; reading the parents; adding their followers; COMMIT.
    assert cost_of(work) == (6, 5)


def test_an_item_with_a_session_costs_one_round_trip_beside_its_handlers_own(app, cost_of):
    # BEGIN; the handler's two; SET CONSTRAINTS, two settings, the completion and COMMIT.
    assert cost_of(app.job("work")(read_and_write)) == (1 + 8 * ITEMS, 1 + 3 * ITEMS)


def test_its_followers_item_goes_in_that_round_trip(app, cost_of):
    app.job("mail", each=(work := app.job("work")(read_and_write)))(nothing)

    # A savepoint and an insert more.
    assert cost_of(work) == (1 + 10 * ITEMS, 1 + 3 * ITEMS)


def test_a_handler_that_sets_something_pays_for_the_reset(app, cost_of):
    @app.job("work")
    def work(ctx):
        write(ctx)
        ctx.session.execute(text("SET LOCAL search_path = pg_catalog"))

    assert cost_of(work) == (1 + 22 * ITEMS, 1 + 3 * ITEMS)


@pytest.mark.long
def test_behind_a_pooler_the_settings_add_statements_but_no_round_trip(app, cost_of):
    assert cost_of(app.job("work")(read_and_write), pooled=True) == (8 + 10 * ITEMS, 1 + 3 * ITEMS)
