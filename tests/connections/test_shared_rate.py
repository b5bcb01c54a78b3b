"""A shared rate on the real clock: a call that has missed its turn does not start, and takes a new one."""

import time
from bisect import bisect_left

import pytest
from sqlalchemy import event

from cronfan import App
from cronfan.runtime.processes import new_id
from cronfan.store.schema import formats
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.worker_store import WorkerStore
from cronfan_worker.shared_slots import SharedSlots
from tests.support.waiting import wait_for

RATE, CALLS = 50, 70


class Worker:
    """Its steps are called by the test, which can so pause it between any two."""

    def __init__(self, app):
        self.job, self.slots = app.jobs["charge"], SharedSlots(1)
        self.store = WorkerStore(app, app.database, new_id(), isolated=False)
        self.store.register(["charge"], 1, "table")
        self.executor = Executor(app, app.database, self.slots)

    def claim(self):
        return wait_for(lambda: self.store.claim(self.job, 8, None)[1], every=0.002)

    def run(self, tasks):
        for task in tasks:
            if task.starts_call:
                self.executor.execute(task, 0)
        self.store.record("charge", tasks)


@pytest.fixture
def deploy(new_database):
    app, starts, workers = App(database_url=new_database("postgres")), [], []
    formats.migrate(app.database)

    def start(**options):
        job = app.job("charge", limit=app.limit("psp", rate=f"{RATE}/s"), **options)
        job(lambda ctx: starts.append(time.monotonic())).enqueue_many([None] * CALLS * options.get("batch", 1))
        workers.extend([Worker(app), Worker(app)])
        return app, starts, workers

    yield start
    for worker in workers:
        worker.slots.close()
    app.database.close()


@pytest.mark.parametrize("options", [{}, {"batch": 2}])
def test_a_worker_that_pauses_after_booking_adds_nothing_to_a_later_second(deploy, options):
    app, starts, (paused, other) = deploy(**options)
    booked = paused.claim()
    while len(starts) < 15:
        other.run(other.claim())

    paused.run(booked)

    assert all(task.seconds is None for task in booked)
    while len(starts) < CALLS:
        paused.run(paused.claim())
    assert max(bisect_left(starts, start + 1) - place for place, start in enumerate(starts)) <= RATE + 1
    again = [app.jobs["charge"].get(id=task.item.id) for task in booked]
    assert {(item.state, item.attempts) for item in again} == {("done", 1)}


def test_calls_start_although_each_claim_takes_longer_to_commit_than_a_turn_lasts(deploy):
    app, starts, (worker, _) = deploy()
    event.listen(app.database.engine(), "commit", lambda _: time.sleep(5 / RATE))

    for _ in range(12):
        worker.run(worker.claim())

    assert len(starts) >= 10
