"""Schedulers and workers: cronfan's own passes and claims, called by actors in place of threads."""

import logging
from contextlib import suppress
from functools import partial

from cronfan.errors import NotLeader
from cronfan.model.item_states import Ending
from cronfan.runtime.processes import new_id
from cronfan.runtime.reconnect import ThrottledLog
from cronfan.store.cluster import workers
from cronfan.store.runs import query as runs
from cronfan_scheduler.delivery.reconciler import Reconciler
from cronfan_scheduler.election.definitions import Definitions
from cronfan_scheduler.election.elector import Elector
from cronfan_scheduler.fan_out import scan
from cronfan_scheduler.maintenance import pruner
from cronfan_scheduler.maintenance.rescuer import Rescuer
from cronfan_scheduler.runs import PASSES
from cronfan_worker.process.executor import Executor
from cronfan_worker.process.worker_store import WorkerStore
from tests.simulation.database import Disconnected
from tests.simulation.workload import LEASE_SECONDS
from tests.simulation.world import require

_POLL_SECONDS = 4
_THREADS = 2


class _Raising(ThrottledLog):
    def report(self, doing, error):
        raise error


def persist(work, *arguments):
    while True:
        with suppress(Disconnected):
            return work(*arguments)


def _unless_refused(work, *arguments):
    with suppress(NotLeader, Disconnected):
        return work(*arguments)


class Scheduler:
    """A leader that was deposed goes on with its duties until its campaign tells it so."""

    def __init__(self, trial):
        self._trial, self._world = trial, trial.world
        self.process, self.term, self.elector = trial.world.process("scheduler"), None, None
        self._error_log = _Raising(logging.getLogger("cronfan.scheduler"))
        self._world.spawn(self.process, "elects", self._campaign)

    def _campaign(self):
        persist((definitions := Definitions(self._trial.app)).store, self._trial.database)
        self._app = definitions.app
        elector = self.elector = Elector(self._trial.database, new_id())
        while True:
            term, earlier = persist(elector.campaign), self.term
            self.term = term
            if term and term is not earlier:
                self._lead(term)
            self._world.sleep(LEASE_SECONDS / 2)

    def _lead(self, term):
        duties = {
            "advances runs": (_POLL_SECONDS, partial(self._advance_runs, term, set())),
            "rescues": (LEASE_SECONDS / 3, Rescuer(term).rescue),
            "prunes": (15, partial(pruner.prune, term, self._error_log)),
        }
        if broker := self._trial.broker:
            duties["relays"] = 1, partial(self._relay, broker.relay_for(term))
            duties["reconciles"] = LEASE_SECONDS / 2, Reconciler(term, broker.declare).reconcile
        for role, (seconds, duty) in duties.items():
            self._world.spawn(self.process, role, partial(self._repeat, term, seconds, duty), term=term)

    def _repeat(self, term, seconds, duty):
        while self.term is term:
            self._world.sleep(0.3 if _unless_refused(duty) else seconds * self._world.random.uniform(0.7, 1.1))

    def _advance_runs(self, term, scanning):
        moved = sum(_unless_refused(each, term, self._error_log) or 0 for _, each in PASSES)
        if any(run.state == "fanning_out" and not run.parent_run_id for run in self._trial.mirror.runs.values()):
            with term.database.read() as tx:
                found = runs.fanning_out(tx)
            for run_id, job, due in found:
                if due and getattr(self._app.jobs.get(job), "_source", None) and run_id not in scanning:
                    scanning.add(run_id)
                    self._world.spawn(
                        self.process, "scans", partial(self._scan, term, job, run_id, scanning), term=term
                    )
        return moved

    def _scan(self, term, job, run_id, scanning):
        app = self._app
        if token := _unless_refused(scan.begin_scan, term, app.jobs[job], run_id):
            _unless_refused(scan.fan_out, term, app, run_id, token)
        scanning.remove(run_id)

    def _relay(self, relay):
        """Only if there are rows to relay, as after a notification."""
        mirror, now = self._trial.mirror, self._world.now()
        due = (row for row in mirror.outbox.values() if row.due_at <= now and row.lane != "isolated")
        return any(not mirror.jobs[row.job].paused for row in due) and relay.relay()


class Worker:
    """One that was given up goes on claiming and completing for a while, as one does that has not noticed yet."""

    def __init__(self, trial, *, isolated=False):
        self._trial, self._world, self.isolated = trial, trial.world, isolated
        self.process, self.id = trial.world.process("isolated" if isolated else "worker"), new_id()
        self._broker = None if isolated else trial.broker
        self._held = set()
        self._world.spawn(self.process, "beats", self._live)

    def _live(self):
        trial = self._trial
        self._app = persist(trial.database.transact, trial.app._settle)
        self._store = WorkerStore(self._app, trial.database, self.id, isolated=self.isolated)
        self._executor = Executor(self._app, trial.database, trial.slots)
        threads = 1 if self.isolated else _THREADS
        persist(self._store.register, list(self._app.jobs), threads, "rabbitmq" if self._broker else "table")
        for thread in range(threads):
            self._world.spawn(self.process, "works", self._work, thread=thread)
        while persist(self._beat):
            self._world.sleep(LEASE_SECONDS * 0.6)
        self._world.sleep(3)
        self._world.kill(self.process)

    def _beat(self):
        with self._trial.database.write_once() as tx:
            return workers.beat(tx, self.id)

    def _work(self):
        while True:
            jobs = self._jobs_with_work()
            if not jobs or not self._claim_and_run(self._world.random.choice(jobs)):
                self._world.sleep(1)

    def _jobs_with_work(self):
        """Without a query, since polling would be most of the steps. Now and then, a paused job is tried too."""
        mirror, now = self._trial.mirror, self._world.now()
        if self._broker:
            return [job for job in self._app.jobs if self._broker.declare(job)]
        lane, heed_pause = "isolated" if self.isolated else "work", self._world.random.random() < 0.9
        due = {row.job for row in mirror.outbox.values() if row.lane == lane and row.due_at <= now}
        return sorted(job for job in due if job in self._app.jobs and not (heed_pause and mirror.jobs[job].paused))

    def _claim_and_run(self, job):
        limit = 1 if self.isolated else self._world.random.randint(1, 4)
        offered = self._app.jobs[job].definition.batch or limit
        unacked = self._broker.take(job, offered + 1) if self._broker else []
        try:
            claim, tasks = self._store.claim(self._app.jobs[job], limit, list(unacked) if self._broker else None)
            held = {(task.item.id, task.origin.token) for task in tasks}
            self._held |= held
            for task in tasks[: claim.calls]:
                self._execute(task)
            if tasks:
                persist(self._store.record, job, tasks)
            self._held -= held
            del unacked[: claim.used]
        except Disconnected:
            return persist(self._store.release_strays, self._held)
        finally:
            if unacked:
                self._broker.requeue(job, unacked)
        return claim.used and not claim.unfit

    def _execute(self, task):
        self._world.actor.task = task
        self._executor.execute(task, self._world.actor.thread)
        self._world.actor.task = None
        if self.process.alive and task.outcome and task.outcome.ending in (Ending.FAILED, Ending.REJECTED):
            require(self._trial.is_planned(task), "Only planned errors fail an item", task.outcome.traceback)
