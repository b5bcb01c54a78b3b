"""One seed: deploys among faults, and then calm, in which the problems' fixes must finish all work."""

from cronfan import Reject, Snooze
from cronfan.store.schema import formats
from cronfan_worker.shared_slots import SharedSlots
from tests.simulation.broker import Broker
from tests.simulation.database import SteppingDatabase
from tests.simulation.deploys import fixes
from tests.simulation.deploys.checks import Checks
from tests.simulation.deploys.releases import Release
from tests.simulation.deploys.rollout import Rollout
from tests.simulation.mirror import Mirror, describe
from tests.simulation.services import persist
from tests.simulation.trial import make_repeatable
from tests.simulation.workload import PLANNED, writes
from tests.simulation.world import require

# Longer than any wait of cronfan's for a lease, a retry or a lost message.
_QUIET_SECONDS = 40
_MOST_SECONDS_TO_SETTLE = 3000
_MOST_ROUNDS_OF_FIXES = 15
_LOGGED = ("runs", "items", "skips", "approvals", "new_inputs", "misfits")
_WORK = ("runs", "items", "repairs")


class DeployTrial:
    def __init__(self, world, url, stack):
        self.world, self._url = world, url
        make_repeatable(world, stack)
        self._chance = world.random.choice([0.03, 0.1, 0.2])
        self.database = SteppingDatabase(Release().build(url, self._handle).settings, world)
        stack.callback(self.database.close)
        formats.migrate(self.database)
        with self.database.write() as tx:
            writes.create(tx.connection)
        self.mirror, self.slots = Mirror(url), SharedSlots(2)
        for part in (self.mirror, self.slots, world):
            stack.callback(part.close)
        self.broker = Broker(world, 0.1) if world.random.random() < 0.5 else None
        self.scheduler_starts = []
        self.checks, self._moved_at = Checks(self), 0
        self.rollout = Rollout(self, world.random.choice([0.002, 0.01]))

    def run(self, deploys, _only):
        world = self.world
        self.database.chance = world.random.choice([0.02, 0.1])
        self._step_through("deploys", lambda: self._deploy(deploys))
        world.calm = True
        world.note("the storm is over")
        for _ in range(_MOST_ROUNDS_OF_FIXES):
            self._settle()
            app, found = self.app_of(self.rollout.history[-1]), []
            self._step_through("looks", lambda app=app, found=found: found.extend(persist(fixes.problems, app)))
            left = self.checks.unfinished()
            require(found or not left, "All work is done, or a problem names what is not", *left[:10])
            if not found:
                return
            for job, problem in found:
                self._step_through("fixes", lambda each=(self, app, job, problem): persist(fixes.follow, *each))
        require(False, "The problems' fixes finish the work", *found[:10], *left[:10])

    def is_planned(self, task):
        return PLANNED in task.outcome.error

    def app_of(self, release):
        """As a new process has it."""
        app = release.build(self._url, self._handle)
        app.database = self.database
        return app

    def _deploy(self, deploys):
        world = self.world
        world.sleep(3)
        for _ in range(deploys):
            if world.random.random() < 0.5:
                world.seconds += 3600 * world.random.uniform(6, 36)
                world.note(f"it is {world.now():%a %d %H:%M}")
            world.sleep(world.random.choice([0, 2, 5, 12]))
            self.rollout.deploy()

    def _handle(self, release, job, ctx, parcels):
        world, task = self.world, self.world.actor.task
        self.checks.in_handler(release, job, [each.item for each in (task, *task.companions)], parcels)
        world.sleep(world.random.choice([0, 0, 0.2, 1, 3]))
        if world.strikes("time out", self._chance / 4):
            self.rollout.time_out(world.actor.process, task)
        for fault, error in (
            ("fail an item", ValueError(PLANNED)),
            ("reject an item", Reject(PLANNED)),
            ("snooze an item", Snooze(3)),
        ):
            if world.strikes(fault, self._chance / 2):
                raise error

    def _step_through(self, role, work):
        self.world.spawn(operator := self.world.process("operator"), role, work)
        while any(actor.process is operator for actor in self.world.actors):
            self._step()

    def _settle(self):
        began = self._moved_at = self.world.seconds
        while self.world.seconds < self._moved_at + _QUIET_SECONDS:
            require(self.world.seconds < began + _MOST_SECONDS_TO_SETTLE, "Work comes to rest")
            self._step()

    def _step(self):
        actor = self.world.step()
        if not actor.written:
            return
        changed = self.mirror.refresh(actor.written)
        for table in _LOGGED:
            for old, new in changed[table]:
                self.world.note(f"{actor}: {describe(table, old, new)}")
        if any(changed[table] for table in _WORK):
            self._moved_at = self.world.seconds
        self.checks.after_step(changed)
