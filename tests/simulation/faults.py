"""The processes that should be running, and what goes wrong with them."""

from functools import partial

from tests.simulation.services import Scheduler, Worker
from tests.simulation.workload import LEASE_SECONDS, PERIOD_SECONDS

PLACES = [Scheduler, Scheduler, Worker, Worker, partial(Worker, isolated=True)]


class Fleet:
    """It replaces the processes that have ended, like an init system."""

    def __init__(self, trial, chance):
        self._trial, self._world, self._chance = trial, trial.world, chance
        self._services = [self._start(place) for place in range(len(PLACES))]
        self._world.spawn(self._world.process("fleet"), "strikes", self._run)

    def _start(self, place):
        return PLACES[place](self._trial)

    def _run(self):
        while True:
            self._world.sleep(1)
            for place, service in enumerate(self._services):
                if service.process.alive:
                    self._strike(service)
                elif self._world.random.random() < 0.5:
                    self._services[place] = self._start(place)
            self._strike_everything()

    def _strike(self, service):
        world, process = self._world, service.process
        kind = "scheduler" if isinstance(service, Scheduler) else "worker"
        if world.strikes(f"kill a {kind}", self._chance / 3):
            world.note(f"{process.name} is killed")
            world.kill(process)
        elif process.frozen_until < world.seconds and world.strikes(f"freeze a {kind}", self._chance):
            seconds = LEASE_SECONDS * world.random.choice([0.1, 0.3, 0.5, 1.5, 2.5])
            world.note(f"{process.name} freezes for {seconds:g} s")
            process.frozen_until = world.seconds + seconds
            # Its other threads go first after the thaw, and write before it can learn that it was replaced.
            for actor in world.actors:
                if actor.process is process and actor.role in ("elects", "beats"):
                    actor.wake_at = process.frozen_until + world.random.choice([0, 2])

    def _strike_everything(self):
        world = self._world
        if self._trial.broker and world.strikes("wipe the broker", self._chance / 2):
            world.note("the broker loses every message")
            self._trial.broker.wipe()
        if world.strikes("stop everything", self._chance / 4):
            world.note("everything stands still")
            world.seconds += world.random.uniform(0.5, 3) * PERIOD_SECONDS
