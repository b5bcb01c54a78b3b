"""The races of the claim protocol, played out one step at a time."""

from contextlib import suppress

import pytest
from sqlalchemy.exc import DBAPIError

from cronfan import Item, Retry
from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan.engine import outcomes, releasing
from cronfan.engine.outcomes import Outcome
from cronfan.errors import NotLeader
from cronfan.model.item_states import Ending
from cronfan.runtime.processes import new_id
from cronfan.store.cluster import leases, workers
from cronfan.store.db.database import Database
from cronfan.store.db.engines import Begin
from cronfan.store.items import outbox
from cronfan_scheduler.delivery.reconciler import Reconciler, reconcile_without_broker
from cronfan_scheduler.maintenance.rescuer import Rescuer
from cronfan_worker.process.tasks import complete
from cronfan_worker.process.worker_store import WorkerStore, returned

USUAL_SETUPS = ["sqlite", "postgres", "postgres+rabbitmq", "mysql"]


def new_worker(harness, *, isolated=False):
    ledger = WorkerStore(harness.app, harness.database, new_id(), isolated=isolated)
    ledger.register(list(harness.app.jobs), 1, "table")
    return ledger


def claim(worker, job, ids=None):
    return worker.claim(job, 10, ids)[1]


def let_pass(harness, rescuer, seconds):
    """Returns how many workers were given up while the leader watched for that long."""
    given_up = 0
    for _ in range(seconds // 5 + 1):
        given_up += rescuer.rescue()
        harness.advance(5, outage=True)
    return given_up


def standing(harness, job):
    return [(item.state, item.attempts) for item in harness.items(job)]


@pytest.fixture
def job(app):
    return app.job("work", retry=Retry(attempts=2, delay=600, jitter=0))(lambda ctx: None)


def test_a_duplicate_message_runs_nothing_twice_or_early(app, job, stage):
    harness = stage(app)
    item_id, worker = job.enqueue().id, new_worker(harness)

    (task,) = claim(worker, job, [item_id, item_id, 999])
    assert claim(worker, job, [item_id]) == claim(worker, job) == []
    task.outcome = Outcome(item_id, task.origin.token, Ending.FAILED, "boom")
    worker.record(job.name, [task])
    harness.advance(599, outage=True)
    assert claim(worker, job, [item_id]) == []
    harness.advance(1)

    assert standing(harness, job) == [("done", 2)]


def test_a_lost_worker_costs_no_attempt_and_cannot_finish_or_claim(app, job, stage):
    harness = stage(app)
    job.enqueue()
    lost = new_worker(harness)
    (stale,) = claim(lost, job)

    assert let_pass(harness, Rescuer(harness.term), 20) > 0
    assert claim(new_worker(harness), job, [stale.item.id]) == [], "a suspect runs only in a process of its own"
    (fresh,) = claim(new_worker(harness, isolated=True), job)
    lost.record(job.name, [stale])
    stale.outcome = Outcome(stale.item.id, stale.origin.token, Ending.REJECTED, "too late")
    lost.record(job.name, [stale])
    assert standing(harness, job) == [("running", 0)]
    assert claim(lost, job, [job.enqueue().id]) == []

    let_pass(harness, Rescuer(harness.term), 20)
    assert standing(harness, job)[1] == ("queued", 1), "lost while alone, it uses an attempt"
    with harness.database.write() as tx:
        assert not complete([fresh], tx)


def test_an_item_that_completes_during_its_rescue_stays_done(app, job, stage):
    harness = stage(app)
    job.enqueue()
    worker = new_worker(harness)
    (task,) = claim(worker, job)

    with harness.database.write() as tx:

        def finish_first(item_id, token):
            outcomes.complete(tx, job.name, [outcomes.Completion(item_id, token)])
            return Outcome(item_id, token, Ending.LOST)

        assert releasing.retire(tx, workers.lock(tx, worker._worker_id), finish_first) == 0

    assert [(item.id, item.state) for item in harness.items(job)] == [(task.item.id, "done")]


def test_giving_up_a_worker_frees_the_locks_of_its_handlers(app, job, stage):
    harness = stage(app)
    worker = new_worker(harness)
    frozen = Database(harness.database.settings, owner=worker._worker_id)

    with suppress(DBAPIError), frozen.engine(Begin.HANDLER).connect() as connection:
        # On SQLite, a frozen writer stops everyone, the leader included.
        if frozen.dialect.name != "sqlite":
            job.enqueue(key="chained", session=connection)
        with harness.database.write() as tx:
            releasing.retire(tx, workers.lock(tx, worker._worker_id), returned)
        job.enqueue(key="chained")
    frozen.close()

    assert standing(harness, job) == [("queued", 0)]


def test_workers_get_a_full_lease_after_an_outage(app, job, stage):
    harness = stage(app)
    rescuer = Rescuer(harness.term)
    let_pass(harness, rescuer, 5)

    harness.advance(hours=1, outage=True)

    assert let_pass(harness, rescuer, 15) == 0
    assert rescuer.rescue() == 1


def test_a_claim_whose_reply_was_lost_is_handed_back(app, job, stage):
    harness = stage(app)
    job.enqueue_many([Item("known"), Item("stray")])
    worker = new_worker(harness)
    known, _ = claim(worker, job)

    worker.release_strays({(known.item.id, known.origin.token)})
    harness.drain()

    assert standing(harness, job) == [("done", 1), ("running", 0)]


def test_the_message_of_a_paused_job_becomes_an_outbox_row_again(app, job, stage):
    harness = stage(app)
    item_id = job.enqueue().id
    harness.sql("DELETE FROM cronfan_outbox")
    controls.pause(app, job.name)

    result, tasks = new_worker(harness).claim(job, 10, [item_id])
    assert (result.used, tasks) == (1, [])
    controls.resume(app, job.name)
    harness.drain()

    assert standing(harness, job) == [("done", 1)]


def test_lost_messages_are_replaced_but_a_slow_backlog_is_not(app, job, stage):
    harness = stage(app)
    job.enqueue_many([None] * 3)
    harness.sql("DELETE FROM cronfan_outbox")
    ready = [3]
    reconciler = Reconciler(harness.term, lambda name: ready[0])

    def look():
        harness.advance(15, outage=True)
        return reconciler.reconcile()

    assert [look(), look(), look()] == [0, 0, 0]
    ready[0] = 0
    assert [look(), look(), look()] == [0, 3, 0]
    harness.sql("DELETE FROM cronfan_outbox")
    assert reconcile_without_broker(harness.term) == 3
    with harness.database.read() as tx:
        assert outbox.without_rows(tx, job.name, 10) == set()


@pytest.mark.parametrize("in_a_run", [False, True])
def test_items_that_later_ones_overtake_are_published_again_once_though_their_queue_never_empties(app, stage, in_a_run):
    job = app.job("steady")(lambda ctx: None)
    job.items(lambda scan: map(Item, range(20)))
    harness = stage(app)
    harness._run_items = lambda: 0
    job.run("march") if in_a_run else job.enqueue_many([None] * 20)
    harness.advance()
    queue = sorted(item.id for item in harness.items(job))
    reconciler = Reconciler(harness.term, lambda name: len(queue))

    def look():
        harness.sql("DELETE FROM cronfan_outbox")
        harness._run_batch(job.name, [queue.pop(0)])
        harness.advance(15, outage=True)
        reconciler.reconcile()
        return [item_id for (item_id,) in harness.sql("SELECT item_id FROM cronfan_outbox ORDER BY id")]

    assert [look() for _ in range(4)] == [[]] * 4
    lost, queue = queue[:5], queue[5:]
    assert [look() for _ in range(5)] == [[], lost, [], [], []]

    harness.advance(1, outage=True)
    queue[:0] = [job.enqueue().id for _ in range(2)]
    assert look() == [] and set(lost) <= set(look())


def test_a_lost_item_is_not_hidden_by_a_row_from_before_its_cancellation(app, job, stage):
    harness = stage(app)
    item_id = job.enqueue(delay=86400).id
    repairs.cancel(app, Selection(job.name))
    repairs.retry(app, Selection(job.name), state="cancelled")
    harness.sql("DELETE FROM cronfan_outbox WHERE id > 1")
    controls.pause(app, job.name)
    assert reconcile_without_broker(harness.term) == 0
    controls.resume(app, job.name)

    assert reconcile_without_broker(harness.term) == 1
    assert [task.item.id for task in claim(new_worker(harness), job)] == [item_id]


def test_a_row_that_turns_up_behind_a_stream_of_full_claims_is_reached(app, job, stage):
    harness = stage(app)
    job.enqueue(key="handed back")
    worker = new_worker(harness)
    claim(worker, job)
    harness.advance(1, outage=True)
    # Too few at a time for a page.
    for _ in range(6):
        job.enqueue_many([None] * 50)

    held = worker.claim(job, 250, None)[1]
    worker.release_strays({(task.item.id, task.origin.token) for task in held})
    rest = worker.claim(job, 250, None)[1] + worker.claim(job, 250, None)[1]

    assert len(rest) == 51 and "handed back" in [task.item.key for task in rest]


def test_concurrency_counts_the_items_of_every_worker(app, stage):
    job = app.job("limited", concurrency=3)(lambda ctx: None)
    harness = stage(app)
    job.enqueue_many([None] * 9)
    first, second = new_worker(harness), new_worker(harness)

    held = first.claim(job, 2, None)[1]
    assert [len(held), len(claim(second, job)), len(claim(first, job))] == [2, 1, 0]
    first.record(job.name, held)
    assert len(claim(second, job)) == 2


def test_a_deposed_leader_writes_nothing(app, job, stage):
    harness = stage(app)
    with harness.database.write() as tx:
        assert leases.take(tx, new_id(), "successor", 15) == harness.term.number + 1
        assert leases.take(tx, new_id(), "too soon", 15) is None
        assert not leases.renew(tx, harness.term.holder, harness.term.number, 15, seen=leases.read(tx).expires_at)

    with pytest.raises(NotLeader), harness.term.write() as tx:
        job.enqueue(session=tx.connection)

    assert harness.items(job) == []
