"""The store against a model of an item's life, under any order of events, stale and repeated ones included."""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine

from cronfan import App, Retry
from cronfan.admin import controls, repairs
from cronfan.admin.reports import Selection
from cronfan.engine import defining, outcomes
from cronfan.model.item_states import Ending, Lane
from cronfan.store.cluster import leases, workers
from cronfan.store.db.database import Database
from cronfan.store.items import claims, outbox
from cronfan.store.items import query as items
from cronfan.store.jobs import definitions as jobs
from cronfan.store.schema import formats
from cronfan_scheduler.delivery.reconciler import reconcile_without_broker
from cronfan_scheduler.maintenance.rescuer import Rescuer
from tests.properties.seeded import seeded

JOB, ATTEMPTS, DELAY, SNOOZE, LEASE = "job", 2, 10, 25, 15
KEYS = st.sampled_from(["a", "A", "a ", "é"])
WORKERS = st.sampled_from([0, 1])
PICK = st.integers(0, 50)


@dataclass
class Expected:
    key: str
    due_at: datetime
    state: str = "queued"
    attempts: int = 0
    alone: bool = False
    displaced: bool = False
    cancelling: bool = False
    token: int | None = None
    worker: int | None = None
    published: bool = False
    """Its outbox row has become a message, which may be lost."""

    def queue(self, due_at):
        self.state, self.due_at, self.published = "queued", due_at, False

    def end(self, ending, now):
        self.token = self.worker = None
        if ending is Ending.DONE:
            self.state, self.attempts, self.cancelling = "done", self.attempts + 1, False
            return
        if ending is Ending.RETURNED:
            self.queue(self.due_at)
        elif ending is Ending.SNOOZED:
            self.queue(now + timedelta(seconds=SNOOZE))
        elif ending is Ending.DISPLACED:
            self.alone, self.displaced = self.alone or self.displaced, True
            self.queue(self.due_at)
        elif ending is Ending.LOST and not self.alone:
            self.alone = True
            self.queue(self.due_at)
        else:
            self.attempts, self.alone = self.attempts + 1, ending is Ending.LOST
            self.queue(now + timedelta(seconds=DELAY))
            if ending is Ending.REJECTED or self.attempts == ATTEMPTS:
                self.state = "dead"
        if self.cancelling:
            self.state, self.cancelling = "cancelled", False


class Held(NamedTuple):
    item_id: int
    token: int


class Store(RuleBasedStateMachine):
    def __init__(self, app):
        super().__init__()
        self.app, self.job, self.database = app, app.jobs[JOB], app.database
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.database.clock = lambda: self.now
        self.ids = itertools.count(1)
        self.model, self.messages, self.held, self.paused = {}, [], [], False
        with self.database.write() as tx:
            for table in ("items", "outbox", "attempts", "heartbeats"):
                tx.rows(f"DELETE FROM cronfan_{table}")
            defining.define(tx, app.definitions(), app.revisions)
            jobs.set_paused(tx, JOB, False)
            self.term = leases.Term(self.database, 1, leases.take(tx, 1, "leader", LEASE))
        self.workers, self.given_up = [self.register(), self.register()], []

    def register(self):
        worker = workers.Worker(next(self.ids), "worker", [JOB], 1, False, "table", LEASE, self.now, self.now)
        with self.database.write() as tx:
            workers.register(tx, worker)
        return worker.id

    def claimable(self, alone):
        return {
            item_id
            for item_id, item in self.model.items()
            if item.state == "queued" and item.due_at <= self.now and item.alone == alone and not self.paused
        }

    def take(self, worker_id, limit, *, alone=False, ids=None):
        token = next(self.ids)
        with self.database.write_once() as tx:
            claim = claims.claim(tx, claims.Request(JOB, worker_id, token, limit, alone, ids))
        taken = [item.id for item in claim.items]
        assert len(taken) == len(set(taken)) <= limit
        assert set(taken) <= self.claimable(alone)
        for claimed in claim.items:
            item = self.model[claimed.id]
            assert (claimed.key, claimed.attempts) == (item.key, item.attempts)
            item.state, item.token, item.worker = "running", token, worker_id
            self.held.append(Held(claimed.id, token))
        return claim

    def pick_held(self, pick):
        """Claims are never forgotten, so this gives stale ones too, but mostly the newest."""
        held = self.held[-1 - pick % len(self.held)]
        item = self.model[held.item_id]
        return held, item if item.token == held.token else None

    @initialize()
    def begin_with_work(self):
        self.enqueue("a", 0)
        self.enqueue("A", 0)
        self.claim(0, 1, False)

    @rule(key=KEYS, delay=st.sampled_from([0, DELAY]))
    def enqueue(self, key, delay):
        known = [item_id for item_id, item in self.model.items() if item.key == key]
        stored = self.job.enqueue(key=key, delay=delay)
        assert known == ([] if stored.created else [stored.id])
        self.model.setdefault(stored.id, Expected(key, self.now + timedelta(seconds=delay)))

    @rule(worker=WORKERS, limit=st.sampled_from([100, 1, 2]), alone=st.booleans())
    def claim(self, worker, limit, alone):
        if self.take(self.workers[worker], limit, alone=alone).used < limit:
            assert all(self.model[item_id].published for item_id in self.claimable(alone))

    @precondition(lambda self: self.given_up)
    @rule(by_id=st.booleans())
    def claim_after_being_given_up(self, by_id):
        assert not self.take(self.given_up[-1], 100, ids=list(self.model) if by_id else None).items

    @rule()
    def publish(self):
        with self.database.write() as tx:
            rows = outbox.due(tx, JOB, Lane.WORK, 100)
            waiting = outbox.addresses(tx, outbox.item_ids(rows))
            addressed = [item_id for item_id in outbox.item_ids(rows) if item_id in waiting]
            outbox.delete_unchanged(tx, rows)
        for item_id in sorted(addressed):
            self.messages.append(item_id)
            self.model[item_id].published |= self.model[item_id].due_at <= self.now

    @precondition(lambda self: self.messages)
    @rule(worker=WORKERS, pick=PICK, copies=st.integers(1, 2))
    def deliver(self, worker, pick, copies):
        """Messages are never forgotten either, so each can come again at any time."""
        item_id = self.messages[pick % len(self.messages)]
        expected = [item_id] if item_id in self.claimable(False) else []
        claim = self.take(self.workers[worker], copies, ids=[item_id] * copies)
        assert ([item.id for item in claim.items], claim.used) == (expected, copies)
        if self.paused:
            self.model[item_id].published = False

    @rule()
    def reconcile(self):
        reconcile_without_broker(self.term)
        for item in () if self.paused else self.model.values():
            item.published = False

    @rule(pick=PICK)
    def finish(self, pick):
        held, item = self.pick_held(pick)
        with self.database.write_once() as tx:
            assert outcomes.complete(tx, JOB, [outcomes.Completion(*held)]) == ([] if item is None else [held[0]])
        if item:
            item.end(Ending.DONE, self.now)

    @rule(pick=PICK, ending=st.sampled_from([Ending.FAILED, Ending.REJECTED, Ending.SNOOZED, Ending.RETURNED]))
    def fail(self, pick, ending):
        held, item = self.pick_held(pick)
        outcome = outcomes.Outcome(*held, ending, "an error", snooze=SNOOZE)
        with self.database.write() as tx:
            moved = outcomes.record(tx, JOB, self.job.definition, "worker", [outcome])
        assert list(moved) == ([held.item_id] if item else [])
        if item:
            item.end(ending, self.now)

    @rule(seconds=st.sampled_from([DELAY, DELAY - 1, SNOOZE]))
    def wait(self, seconds):
        self.now += timedelta(seconds=seconds)

    @rule(worker=WORKERS)
    def expire_and_rescue(self, worker):
        rescuer, silent = Rescuer(self.term), self.workers[worker]
        assert rescuer.rescue() == 0
        for expected in (0, 0, 1):
            self.now += timedelta(seconds=LEASE * 0.4)
            with self.database.write_once() as tx:
                assert workers.beat(tx, self.workers[1 - worker])
            assert rescuer.rescue() == expected
        # It had one thread, so only its oldest claim can have been running.
        claimed = [self.model[held.item_id] for held in self.held if self.model[held.item_id].token == held.token]
        for position, item in enumerate([item for item in claimed if item.worker == silent]):
            item.end(Ending.DISPLACED if position else Ending.LOST, self.now)
        self.given_up.append(silent)
        self.workers[worker] = self.register()

    @rule(state=st.sampled_from(["dead", "cancelled"]))
    def replay(self, state):
        revived = [item for item in self.model.values() if item.state == state]
        spared = [item for item in self.model.values() if item.cancelling and state == "cancelled"]
        retried = repairs.retry(self.app, Selection(JOB), state=state)
        assert (retried.items, retried.running) == (len(revived), len(spared))
        for item in spared:
            item.cancelling = False
        for item in revived:
            item.attempts, item.alone, item.displaced = 0, False, False
            item.queue(self.now)

    @rule(key=KEYS)
    def cancel(self, key):
        matching = [item for item in self.model.values() if item.key == key]
        stopped = [item for item in matching if item.state in ("queued", "dead")]
        assert repairs.cancel(self.app, Selection(JOB, key=key)).items == len(stopped)
        for item in matching:
            item.cancelling = item.state == "running"
        for item in stopped:
            item.state = "cancelled"

    @rule()
    def pause_or_resume(self):
        (controls.resume if self.paused else controls.pause)(self.app, JOB)
        self.paused = not self.paused

    @invariant()
    def the_store_agrees_and_no_item_is_forgotten(self):
        with self.database.read() as tx:
            stored = items.load(tx, list(self.model))
            prompted = {item_id for (item_id,) in tx.rows("SELECT item_id FROM cronfan_outbox WHERE lane <> 'dead'")}
        assert [(item.state, item.attempts) for item in stored] == [
            (item.state, item.attempts) for item in self.model.values()
        ]
        assert all(item.due_at == self.model[item.id].due_at for item in stored if item.state == "queued")
        assert all(item.id in prompted or self.model[item.id].published for item in stored if item.state == "queued")


def long(*values):
    return pytest.param(*values, marks=[pytest.mark.long, pytest.mark.timeout(900)])


@pytest.mark.parametrize(
    ("kind", "examples"),
    [
        *[("sqlite", 15), ("postgres", 15), ("mysql", 8), ("mariadb", 8)],
        *(long(kind, 150) for kind in ("sqlite", "postgres", "mysql", "mariadb")),
    ],
)
def test_the_store_follows_the_model(new_database, kind, examples):
    app = App(database_url=new_database(kind), lease_seconds=LEASE)
    app.job(JOB, retry=Retry(attempts=ATTEMPTS, delay=DELAY, jitter=0))(lambda ctx: None)
    app.database = Database(app.settings, create=True)
    try:
        formats.migrate(app.database)
        run_machine(lambda: Store(app), settings=seeded(examples, stateful_step_count=40))
    finally:
        app.database.close()
