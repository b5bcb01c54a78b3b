"""A renewal whose checkpoints each release lists in its own order, and the children that it gathers."""

from dataclasses import dataclass

from cronfan import App, Item, Reject, Retry, Snooze
from tests.simulation.workload import LEASE_SECONDS, PLANNED, writes

CHECKPOINTS = ("one", "two", "three", "four", "nap", "paid", "children")
CHILDREN = (1, 2, 3)
SHORT_TIMEOUT, LONG_TIMEOUT = 15, 10**6


def is_patient(key):
    """Such a renewal never times out within a seed, so it ends only if it is woken."""
    return int(key) % 2 == 0


@dataclass
class Call:
    item_id: int
    token: int
    process: object
    wrote: bool = False


class Workload:
    def __init__(self, world, url, chance):
        self._world, self._url, self._chance = world, url, chance
        choose = world.random.choice
        self._options = {
            "renew": choose([{}, {"per_group": 1}, {"concurrency": 2}, {"ordered": True}]),
            "child": choose([{}, {}, {"per_group": 2}]),
        }
        self.plan = world.random.sample(CHECKPOINTS[2:], 5)
        self.calls = {}
        """By the number that a step's write has."""

    def deploy(self):
        """Returns what has changed."""
        random, plan = self._world.random, list(self.plan)
        absent = [name for name in CHECKPOINTS if name not in plan]
        what = random.choice(["reorder", *["add"] * 2 * bool(absent), *["remove"] * (len(plan) > 3)])
        if what == "add":
            plan.insert(random.randint(0, len(plan)), random.choice(absent))
        elif what == "remove":
            plan.remove(random.choice(plan))
        else:
            random.shuffle(plan)
        self.plan = plan
        return what

    def build(self):
        """The app of the latest release."""
        app = App(database_url=self._url, lease_seconds=LEASE_SECONDS, database_timeout_seconds=600, notify=False)
        plan, retry = self.plan, Retry(3, delay=2)
        mail = app.job("mail")(lambda ctx, number: None)

        @app.job("child", result=True, retry=retry, **self._options["child"])
        def child(ctx, number: int) -> int:
            if number == 1:
                ctx.step("one", self._effect, ctx, "one", mail)
            self._work()
            return number

        def listed():
            for number in CHILDREN:
                self._may_fail()
                yield Item(number, number)

        @app.job("renew", retry=retry, **self._options["renew"])
        def renew(ctx):
            for name in plan:
                if name == "nap":
                    ctx.sleep(name, 5)
                elif name == "paid":
                    timeout = LONG_TIMEOUT if is_patient(ctx.key) else SHORT_TIMEOUT
                    paid = ctx.wait_for(name, f"paid:{ctx.key}", int, timeout=timeout)
                    assert paid is None or paid.payload == int(ctx.key)
                elif name == "children":
                    assert dict(ctx.gather(name, child, listed())) == {str(number): number for number in CHILDREN}
                else:
                    ctx.step(name, self._effect, ctx, name, mail)
            self._may_fail()

        return app

    def _effect(self, ctx, name, mail) -> int:
        world, task = self._world, self._world.actor.task
        number = world.number("call")
        self.calls[number] = Call(*task.claim, world.actor.process)
        self._work()
        mail.enqueue(number)
        if world.random.random() < 0.6:
            row = {"job": ctx.job, "period": name, "key": str(task.item.id), "generation": ctx.generation}
            ctx.session.execute(writes.insert(), row | {"call": number})
            self.calls[number].wrote = True
        self._may_fail()
        return number

    def _work(self):
        self._world.sleep(self._world.random.choice([0, 0, 0.2, 1, 4]))
        self._may_fail()

    def _may_fail(self):
        for fault, share, error in (
            ("fail an item", 1, ValueError(PLANNED)),
            ("reject an item", 0.2, Reject(PLANNED)),
            ("snooze an item", 0.3, Snooze(1)),
        ):
            if self._world.strikes(fault, self._chance * share):
                raise error
