"""Groups: a bound on each tenant's items that are under way, and their order."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import column, select, table

from cronfan import InvalidItem, Item, Reject, Retry, Snooze, UsageError
from cronfan.engine import admitting, repairing
from cronfan_scheduler.delivery.reconciler import reconcile_without_broker
from cronfan_scheduler.runs.admitter import admit_items
from tests.behaviour.test_claims import new_worker
from tests.behaviour.test_stored_intent import killed_after
from tests.support.waiting import wait_for

USUAL_SETUPS = ["sqlite", "postgres+rabbitmq"]


def admitted(harness, worker, job):
    """The keys that a worker can claim once the leader has had its turn, even if it is sent every item."""
    admit_items(harness.term, harness._error_log)
    return worker.claim(job, 100, [item.id for item in harness.items(job)])[1]


def keys(tasks):
    return sorted(task.item.key for task in tasks)


def test_no_group_has_more_than_its_share_under_way(app, stage):
    job = app.job("sync", per_group=2)(lambda ctx: None)
    worker = new_worker(harness := stage(app))
    job.enqueue_many([Item(f"big-{number}", group="big") for number in range(5)] + [Item("a"), Item("b"), Item("c")])
    job.enqueue(key="small", group=7)
    job.enqueue(key="later", group="other", delay=60)
    assert reconcile_without_broker(harness.term) == 0

    first = admitted(harness, worker, job)
    assert keys(first) == ["a", "b", "big-0", "big-1", "c", "small"] and admitted(harness, worker, job) == []
    assert (job.get("big-4").state, job.get("small").group) == ("queued", "7")
    assert harness.items(job, key="big-4")[0].due_at == harness.now
    worker.record("sync", [task for task in first if task.item.key != "big-0"])
    assert keys(worker.claim(job, 100, [job.get(f"big-{number}").id for number in (2, 3)])[1]) == ["big-2"]

    worker.sign_off()
    harness.advance(59)
    assert [item.key for item in harness.items(job, state="queued")] == ["later"]
    harness.advance(1)
    assert harness.sql("SELECT count(*) FROM cronfan_group_items") == [(0,)] and job.get("later").state == "done"


def test_an_item_that_waits_for_its_retry_leaves_its_place_to_the_next(app, stage):
    calls = []

    @app.job("sync", per_group=1, retry=Retry(attempts=2))
    def sync(ctx):
        calls.append(ctx.key)
        if ctx.key == "0":
            raise ValueError("no")

    harness = stage(app)
    sync.enqueue_many([Item(number, group="acme") for number in range(3)])
    harness.drain()
    sync.enqueue(key=3, group="acme")
    harness.drain()

    assert calls == ["0", "1", "2", "0", "3"]


def test_order_holds_through_retries_snoozes_a_dead_item_and_a_bulk_retry(app, stage, monkeypatch):
    monkeypatch.setattr(repairing, "BATCH", 2)
    done, trouble = [], {"1": [ValueError(), Snooze(30)], "2": [Reject("bad")]}

    @app.job("sync", ordered=True)
    def sync(ctx):
        if trouble.get(ctx.key):
            raise trouble[ctx.key].pop()
        done.append(ctx.key)

    harness = stage(app)
    sync.enqueue_many([Item(number, group="acme") for number in range(9)] + [Item("x", group="other")])
    harness.drain()
    assert done == ["0", "x", "1"]

    assert sync.cancel(group="acme").items == 7
    with killed_after(harness.database, 3):
        sync.retry(group="acme", state="cancelled")
    with harness.database.write() as tx:
        assert admitting.admit(tx, "sync", sync.definition) == 0
    trouble["5"] = [Reject("bad")]
    harness.drain()
    assert done[3:] == ["2", "3", "4"]
    sync.retry()
    harness.drain()
    assert done[6:] == ["5", "6", "7", "8"]


def test_a_source_gives_groups_and_followers_keep_them(app, stage):
    seen = []
    bill = app.job("bill", per_group=1)(lambda ctx, row: seen.append((ctx.job, ctx.group, row)))
    bill.items(
        lambda scan: select(table("customers", column("id"), column("tenant")).c.id, column("tenant").label("group"))
    )
    mail = app.job("mail", each=bill, per_group=1)(lambda ctx, row: seen.append((ctx.job, ctx.group, row)))
    harness = stage(app)
    harness.sql("CREATE TABLE customers (id integer PRIMARY KEY, tenant varchar(9))")
    harness.sql("INSERT INTO customers VALUES (1, 'acme'), (2, 'acme'), (3, NULL)")
    mail.pause()

    harness.run(bill, "once")
    mail.resume()
    worker = new_worker(harness)
    assert keys(admitted(harness, worker, mail)) == ["1", "3"]
    worker.sign_off()
    harness.drain()

    assert ("mail", "acme", {"id": 2, "group": "acme"}) in seen and len(seen) == 6
    assert harness.runs(mail)[0].state == "succeeded"


def test_parked_items_drain_after_the_option_has_left_the_code(new_app, stage):
    before, after = new_app(), new_app()
    job = before.job("sync", per_group=1)(lambda ctx: None)
    stage(before)
    job.enqueue_many([Item(number, group="acme") for number in range(3)])

    after.job("sync")(lambda ctx: None)
    (harness := stage(after)).drain()

    assert [item.state for item in harness.items("sync")] == ["done"] * 3


def test_an_open_transaction_holds_up_no_group(app, stage, setup):
    if setup.startswith("sqlite"):
        pytest.skip("SQLite has one write lock")
    done = []
    job = app.job("sync", ordered=True)(lambda ctx: done.append(ctx.key))
    harness = stage(app)

    with harness.session() as session:
        job.enqueue(key="slow", group="acme", session=session)
        job.enqueue_many([Item("b", group="acme"), Item("c", group="acme")])
        harness.drain()
        session.commit()
    harness.drain()

    assert done == ["b", "c", "slow"]


def test_what_would_break_the_order_is_refused(app, stage):
    job = app.job("sync", ordered=True)(lambda ctx: None)
    harness = stage(app)
    for options in ({"delay": 5}, {"run_at": harness.now}, {"again": True}):
        with pytest.raises(UsageError, match="is ordered"):
            job.enqueue(key=1, group="acme", **options)
    with pytest.raises(UsageError, match="is ordered"):
        job.redo(all=True)
    with pytest.raises(InvalidItem, match="a group has 1 to 255 bytes"):
        job.enqueue_many([Item(1, group="fine"), Item(2, group="")])
    assert harness.items(job) == []


def test_a_page_for_many_groups_takes_no_more_than_their_shares(app, stage):
    job = app.job("sync", per_group=1)(lambda ctx: None)
    worker, groups = new_worker(harness := stage(app)), range(admitting.MANY_GROUPS)
    job.enqueue(key="running", group=0)
    assert keys(admitted(harness, worker, job)) == ["running"]
    job.enqueue(key="parked", group=1)
    job.enqueue(key="2a", group="elsewhere")

    job.enqueue_many([Item(f"{group}{turn}", group=group) for turn in "ab" for group in groups] + [Item("free")])

    admit_items(harness.term, harness._error_log)
    first = worker.claim(job, 500, [item.id for item in harness.items(job)])[1]
    assert keys(first) == sorted(["parked", "2a", "2b", "free", *(f"{group}a" for group in groups[3:])])
    worker.sign_off()
    harness.drain()
    assert {item.state for item in harness.items(job)} == {"done"}
    assert harness.sql("SELECT count(*) FROM cronfan_group_items") == [(0,)]


def test_a_page_that_waits_for_an_open_transaction_holds_up_no_group(app, stage, setup):
    if not setup.startswith("postgres"):
        pytest.skip("Only on PostgreSQL does a page take the lock on groups")
    done = []
    job = app.job("sync", per_group=1)(lambda ctx: done.append(ctx.key))
    harness = stage(app)
    page = [Item(group, group=group) for group in range(admitting.MANY_GROUPS)]
    blocked = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'"

    with ThreadPoolExecutor() as pool, harness.session() as session:
        job.enqueue(key=0, group=0, session=session)
        storing = pool.submit(job.enqueue_many, page)
        wait_for(lambda: harness.sql(blocked))
        job.enqueue(key="other", group="other")
        wait_for(lambda: (harness.drain(), done)[1])
        assert done == ["other"]
        session.commit()
        assert sum(each.created for each in storing.result()) == len(page) - 1
    harness.drain()

    assert len(done) == len(set(done)) == len(page) + 1
