"""One seed: faults, deploys, signals and repairs, and then calm, in which every renewal must be woken and end."""

from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from cronfan import UsageError
from cronfan.engine import gathering, waking
from cronfan.store.schema import formats
from cronfan_worker.process.checkpoints import methods
from cronfan_worker.shared_slots import SharedSlots
from tests.simulation.broker import Broker
from tests.simulation.database import Disconnected, SteppingDatabase
from tests.simulation.faults import PLACES, Fleet
from tests.simulation.mirror import Mirror, describe
from tests.simulation.services import persist
from tests.simulation.trial import make_repeatable
from tests.simulation.waits.checks import Checks
from tests.simulation.waits.workload import Workload, is_patient
from tests.simulation.workload import PLANNED, group_of, writes
from tests.simulation.world import require

_DRAIN_SECONDS = 1500
# Longer than any wait for a lease, a retry, a lost message or a short time-out.
_QUIET_SECONDS = 60
_LOGGED = ("items", "checkpoints", "signals", "gathers")
_ACTIONS = {"enqueue": 3, "signal": 3, "deploy": 0.4, "cancel": 0.8, "retry": 2, "redo": 0.3}


class _Releases(Fleet):
    """Each process keeps the code that it was started with."""

    def _start(self, place):
        names = ("world", "database", "mirror", "slots", "broker", "is_planned")
        return PLACES[place](SimpleNamespace(**{n: getattr(self._trial, n) for n in names}, app=self._trial.new_app()))

    def restart_one(self):
        self._world.kill(self._world.random.choice(self._services).process)


class WaitsTrial:
    def __init__(self, world, url, stack):
        self.world, choose = world, world.random.choice
        make_repeatable(world, stack)
        for module, name in (waking, "BATCH"), (gathering, "BATCH"), (methods, "PAGE_ITEMS"):
            stack.enter_context(patch.object(module, name, choose([1, 2, 1000])))
        self.workload = Workload(world, url, choose([0.01, 0.04, 0.08]))
        self.database = SteppingDatabase(self.workload.build().settings, world)
        stack.callback(self.database.close)
        formats.migrate(self.database)
        with self.database.write() as tx:
            writes.create(tx.connection)
        self.mirror, self.slots = Mirror(url), SharedSlots(2)
        for part in (self.mirror, self.slots, world):
            stack.callback(part.close)
        self.broker = Broker(world, 0.1) if world.random.random() < 0.5 else None
        self._checks, self._app, self._keys, self._moved_at = Checks(self), self.new_app(), 0, 0
        self._fleet = _Releases(self, choose([0.005, 0.015, 0.03]))

    def new_app(self):
        app = self.workload.build()
        app.database = self.database
        return app

    def is_planned(self, task):
        """On PostgreSQL, a checkpoint's wait for a lock shows as a cut connection."""
        return any(text in task.outcome.error for text in (PLANNED, "ChildCancelled", "the connection was cut"))

    def run(self, events, _only):
        world, jobs = self.world, self._app.jobs
        self.database.chance = world.random.choice([0.05, 0.2])
        world.spawn(world.process("operator"), "decides", self._decide)
        while world.actions.total() < events:
            self._step()
        world.calm = True
        world.note("the storm is over")
        self._settle(*(partial(self._app.signal, f"paid:{n}", n) for n in range(self._keys + 2) if is_patient(n)))
        self._checks.at_rest()
        for _ in range(3):
            retries = [partial(jobs[job].retry, state=s) for job in ("child", "renew") for s in ("cancelled", "dead")]
            self._settle(*retries)
            if not (left := self._checks.unfinished()):
                return
        require(False, "Every item is woken, and ends", *left[:10])

    def _decide(self):
        world = self.world
        while not world.calm:
            action = world.random.choices(list(_ACTIONS), _ACTIONS.values())[0]
            world.actions[action] += 1
            world.spawn(world.process("command"), action, partial(self._try, getattr(self, f"_{action}")))
            world.sleep(world.random.expovariate(0.5))

    def _try(self, action):
        with suppress(UsageError, Disconnected):
            action()

    def _enqueue(self):
        self._keys += 1
        self._app.jobs["renew"].enqueue(key=self._keys, group=group_of(self._keys))

    def _signal(self):
        """Mostly for a recent renewal or the next, and so before, during and after its wait, and some twice."""
        random = self.world.random
        number = max(0, self._keys + 1 - int(random.expovariate(0.3)))
        if random.random() < 0.3:
            self._app.signal(f"paid:{number}", number)
            return
        rolls_back = self.world.strikes("roll a signal back", 0.2)
        with suppress(KeyError), self.database.write() as tx:
            self._app.signal(f"paid:{number}", number, session=tx.connection)
            if rolls_back:
                raise KeyError

    def _deploy(self):
        self.world.note(f"DEPLOY {self.workload.deploy()}: {self.workload.plan}")
        self._fleet.restart_one()

    def _cancel(self):
        if item := self._some_item("queued", "running", "dead"):
            self._app.jobs[item.job].cancel(keys=[item.key], running=self.world.random.random() < 0.5)

    def _retry(self):
        if item := self._some_item("dead", "cancelled"):
            self._app.jobs[item.job].retry(keys=[item.key], state=item.state)

    def _redo(self):
        if item := self._some_item("done"):
            self._app.jobs[item.job].redo(keys=[item.key], all=True)

    def _some_item(self, *states):
        items = [item for item in self.mirror.items.values() if item.state in states and item.job != "mail"]
        renewals = [item for item in items if item.job == "renew"]
        return items and self.world.random.choice(self.world.random.choice([items, renewals or items]))

    def _settle(self, *actions):
        world = self.world
        world.spawn(operator := world.process("operator"), "mends", lambda: list(map(persist, actions)))
        began = self._moved_at = world.seconds
        while world.seconds < self._moved_at + _QUIET_SECONDS or any(a.process is operator for a in world.actors):
            require(world.seconds < began + _DRAIN_SECONDS, "Work comes to rest")
            self._step()

    def _step(self):
        actor = self.world.step()
        if actor.written:
            changed = self.mirror.refresh(actor.written)
            for table in _LOGGED:
                for old, new in changed[table]:
                    self._moved_at = self.world.seconds
                    self.world.note(f"{actor}: {describe(table, old, new)}")
            self._checks.after_step(actor, changed)
