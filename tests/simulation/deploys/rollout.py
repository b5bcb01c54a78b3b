"""The processes, each on the release that it was started with, and the deploys that replace them one by one."""

from types import SimpleNamespace

from cronfan import Item
from cronfan.engine import releasing
from cronfan.engine.outcomes import Outcome
from cronfan.model.item_states import Ending
from cronfan.store.cluster import workers
from tests.simulation.deploys.releases import Release, edit
from tests.simulation.faults import PLACES, Fleet
from tests.simulation.services import Scheduler, persist
from tests.simulation.workload import PLANNED

ENQUEUER = len(PLACES)
"""The place of the app that enqueues."""
SCHEDULERS, WORKERS = (0, 1), (2, 3, 4)


class Rollout(Fleet):
    def __init__(self, trial, chance):
        self.history = [Release()]
        self.releases = [Release()] * (ENQUEUER + 1)
        """By place: the release that a process starts with."""
        self._enqueues = trial.world.random.random() < 0.5
        super().__init__(trial, chance)

    def deploy(self):
        """Replace the processes in any order. Now and then, the next deploy comes before this one is through."""
        world, random = self._world, self._world.random
        if len(self.history) > 1 and random.random() < 0.2:
            release, what = random.choice(self.history[-3:-1]), "roll back"
        else:
            # A job that follows whole runs gets nothing of enqueued items.
            release, what = edit(self.history[-1], random, may_follow_runs=not self._enqueues)
        self.history.append(release)
        world.faults["deploy"] += 1
        world.actions[what] += 1
        world.note(f"DEPLOY {what}: {release}")
        places = random.sample(range(ENQUEUER + 1), ENQUEUER + 1)
        for place in places[: random.choice([3, 6, 6, 6])]:
            self.replace([place])
            self._enqueue()
            world.sleep(random.choice([0, 0.3, 2]))

    def replace(self, places):
        """With the latest release. A worker may be left to finish its items beside its successor."""
        for place in places:
            self.releases[place] = self.history[-1]
            if place != ENQUEUER:
                old, self._services[place] = self._services[place], self._start(place)
                self._world.note(f"{self._services[place].process.name} replaces {old.process.name}")
                self._world.spawn(self._world.process("init"), "stops", lambda old=old: self._stop(old))

    def is_finished(self, places):
        return all(self.releases[place] == self.history[-1] for place in places)

    def finish(self, places):
        self.replace([place for place in places if self.releases[place] != self.history[-1]])

    def time_out(self, process, task):
        """As a supervisor does with a handler that hangs."""
        worker = next((each for each in self._services if each.process is process), None)
        if worker:
            self._world.spawn(self._world.process("supervisor"), "kills", lambda: self._retire(worker, task.item.id))
            self._world.sleep(60)

    def _start(self, place):
        trial, release = self._trial, self.releases[place]
        shared = {
            name: getattr(trial, name) for name in ("world", "database", "mirror", "slots", "broker", "is_planned")
        }
        service = PLACES[place](SimpleNamespace(**shared, app=trial.app_of(release)))
        if isinstance(service, Scheduler):
            trial.scheduler_starts.append(release)
        return service

    def _stop(self, service):
        if isinstance(service, Scheduler):
            self._world.kill(service.process)
            if service.elector:
                persist(service.elector.resign)
        else:
            self._world.sleep(self._world.random.choice([0, 1, 4]))
            self._retire(service)

    def _retire(self, worker, timed_out=None):
        def outcome_of(item_id, token):
            return Outcome(item_id, token, Ending.TIMED_OUT if item_id == timed_out else Ending.RETURNED, PLANNED)

        def retire(tx):
            if stored := workers.lock(tx, worker.id):
                releasing.retire(tx, stored, outcome_of)

        self._world.kill(worker.process)
        persist(self._trial.database.transact, retire)

    def _enqueue(self):
        if self._enqueues and self._world.random.random() < 0.3:
            release = self.releases[ENQUEUER]
            job = self._trial.app_of(release).jobs[release.name("bill")]
            key = f"order-{self._world.number('order')}"
            persist(job.enqueue_many, [Item(key, release.parcel(release.expects("bill")))])
