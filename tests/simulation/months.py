"""One seed of months over days: faults and repairs, and then calm, in which the problems' fixes finish every month.

usage ─each─▶ rated        bill, whose period is four of theirs, waits for one of the two, and adds it up by key
"""

import json
import shlex
from datetime import timedelta

from cronfan import App, Item, Reject, Retry, Snooze
from cronfan.admin.status import status
from cronfan.engine import defining
from cronfan.store.schema import formats
from cronfan_worker.shared_slots import SharedSlots
from tests.simulation.broker import Broker
from tests.simulation.commands import Operator, Order
from tests.simulation.database import SteppingDatabase
from tests.simulation.faults import Fleet
from tests.simulation.mirror import Mirror, describe
from tests.simulation.services import persist
from tests.simulation.trial import make_repeatable
from tests.simulation.workload import LEASE_SECONDS, PLANNED, writes
from tests.simulation.world import require

DAY, DAYS = timedelta(seconds=30), 4
CUSTOMERS = ("1", "2")
_LOGGED = ("runs", "items", "skips", "approvals", "repairs")
_MOST_SECONDS_TO_MEND = 1500
_WEIGHTS = {"retry": 3, "redo": 3, "approve": 1.5, "cancel": 1, "backfill": 1, "pause": 0.3, "resume": 2}


class MonthTrial:
    def __init__(self, world, url, stack):
        self.world, choose = world, world.random.choice
        make_repeatable(world, stack)
        self._chance, self.awaited = choose([0.05, 0.15]), choose(["usage", "rated"])
        self.app = self._build(url, choose)
        self.database = self.app.database = SteppingDatabase(self.app.settings, world)
        stack.callback(self.database.close)
        formats.migrate(self.database)
        with self.database.write() as tx:
            writes.create(tx.connection)
            defining.define(tx, self.app.definitions(), self.app.revisions)
        self.mirror, self.slots = Mirror(url), SharedSlots(2)
        for part in (self.mirror, self.slots, world):
            stack.callback(part.close)
        self.broker = Broker(world, 0.1) if world.random.random() < 0.5 else None

    def run(self, months, _only):
        world = self.world
        Fleet(self, world.random.choice([0.003, 0.01]))
        operator = MonthOperator(self)
        self.database.chance = world.random.choice([0.02, 0.1])
        while world.seconds < (months * DAYS * DAY).total_seconds():
            self._step()
        world.calm, ended, deadline = True, world.now(), world.seconds + _MOST_SECONDS_TO_MEND
        world.note("the storm is over")
        world.spawn(world.process("operator"), "mends", operator.follow_fixes)
        while left := self._unsettled_months(ended):
            require(world.seconds < deadline, "The problems' fixes finish every month", *left)
            self._step()

    def is_planned(self, task):
        return PLANNED in task.outcome.error

    def _build(self, url, choose):
        app = App(database_url=url, lease_seconds=LEASE_SECONDS, database_timeout_seconds=600, notify=False)

        def meter(ctx, payload: int) -> int:
            return self._work(self.world.number("call"))

        def add_up(ctx, customer: int) -> int:
            by = choose([{"key": customer}, {"group": customer}])
            return self._work(sum(units for _, units in ctx.results(app.jobs[self.awaited], **by)))

        def job(name, handler, **options):
            return app.job(name, result=True, retry=Retry(2, delay=2), **options)(handler)

        daily = {"catch_up": choose(["all", "all", "latest"]), "tolerate": choose([None, None, 1])}
        safeguards = choose([{}, {}, {"approve": True}, {"canary": 1}])
        usage = job("usage", meter, schedule=DAY, grace=10, overlap=choose(["queue", "allow", "skip"]), **daily)
        job("rated", meter, each=usage)
        bill = job("bill", add_up, schedule=DAYS * DAY, catch_up="all", after=self.awaited, **safeguards)
        for each in (usage, bill):
            each.items(lambda scan: [Item(key, int(key), group=key) for key in CUSTOMERS])
        return app

    def _work(self, result):
        self.world.sleep(self.world.random.choice([0, 0, 1, 4]))
        for fault, error in ("fail an item", ValueError), ("reject an item", Reject), ("snooze an item", Snooze):
            if self.world.strikes(fault, self._chance):
                raise error(2 if error is Snooze else PLANNED)
        return result

    def _step(self):
        actor = self.world.step()
        changed = self.mirror.refresh(actor.written) if actor.written else {}
        for table in _LOGGED if changed else ():
            for old, new in changed[table]:
                self.world.note(f"{actor}: {describe(table, old, new)}")
        for old, new in changed.get("runs", ()):
            if new.job == "bill" and old and old.state == "pending" and new.state == "fanning_out":
                self._check_start(new)
        for month in self._months() if changed.get("runs") else ():
            self._check_totals(month)

    def _months(self):
        return [run for run in self.mirror.runs.values() if run.job == "bill"]

    def _days_of(self, month):
        """With None for one that has no run."""
        ends = (month.period_start + DAY * number for number in range(1, DAYS + 1))
        return [self.mirror.run(self.awaited, f"{end.astimezone(self.world.now().tzinfo):%FT%TZ}") for end in ends]

    def _check_start(self, month):
        answers = (each for each in self.mirror.approvals.values() if each.run_id == month.id)
        approved = any(each.subject == "periods" and each.answer == "granted" for each in answers)
        for day in self._days_of(month):
            is_in = (day and day.usable) or (approved and (day is None or day.closed))
            require(is_in, "A month starts only with all its days, or with approval", month, day)

    def _check_totals(self, month):
        days = list(filter(None, self._days_of(month)))
        if month.stale_since or not month.closed or not all(day.closed for day in days):
            return
        for key, item in self.mirror.items_of("bill", month.period).items():
            parts = filter(None, (self.mirror.item(day.job, day.period, key) for day in days))
            total = sum(json.loads(part.result) for part in parts if part.state == "done")
            right = item.state != "done" or json.loads(item.result) == total
            require(right, "A month has the sum of its days, or shows as stale", f"the sum is {total}", item, month)

    def _unsettled_months(self, ended):
        months = (month for month in self._months() if month.period_end <= ended)
        return [month for month in months if month.stale_since or month.state not in ("succeeded", "cancelled")]


def _unless_dismissing(job, problem):
    """The fix for a stale month that was cancelled accepts it, and the message says how to mend it instead."""
    retry = f"cronfan retry {job} --period {problem.period} --state cancelled"
    return retry if "needs a retry with --state cancelled first" in problem.message else problem.fix


class MonthOperator(Operator):
    """It never dismisses a stale month, so each total must be right or show as stale."""

    def __init__(self, trial):
        super().__init__(trial, ["retry"])
        self._weights, self._pause = _WEIGHTS, self._random.choice([3, 8])

    def retry(self):
        run = self._a_run(lambda run: run.state in ("failed", "cancelled"))
        state = "dead" if run and run.state == "failed" else "cancelled"
        return run and Order("retry", run.job, {"period": run.period, "state": state})

    def redo(self):
        run = self._a_run(lambda run: run.stale_since or (run.job != "bill" and self._random.random() < 0.3))
        if run is None or run.job == "bill":
            return run and Order("redo", "bill", {"period": run.period})
        named = ["rated"] * (run.job == "usage") + ["bill"] * (self._trial.awaited in (run.job, "rated"))
        arguments = {"keys": self._random.choice([None, ["1"]]), "followers": self._random.choice(["none", named])}
        return Order("redo", run.job, {"period": run.period, **arguments})

    def cancel(self):
        run = self._a_run(lambda run: run.state not in ("succeeded", "cancelled"))
        return run and Order("cancel", run.job, {"period": run.period})

    def backfill(self):
        end = self._world.now() - DAY * self._random.randrange(3 * DAYS)
        return Order("backfill", "usage", {"start": (end - DAY).isoformat(), "end": end.isoformat()})

    def pause(self):
        return Order("pause", self._random.choice(["usage", "bill"]))

    def follow_fixes(self):
        while True:
            for job in persist(status, self._trial.app).jobs:
                for fix in dict.fromkeys(_unless_dismissing(job.name, problem) for problem in job.problems):
                    self._type(*shlex.split(fix)[1:])
            self._world.sleep(20)

    def _type(self, command, job=None, *words):
        flags = dict(zip(words, [*words[1:], None][: len(words)], strict=True))
        names = {"--period": "period", "--state": "state", "--from": "start", "--to": "end", "--followers": "followers"}
        arguments = {name: flags[flag] for flag, name in names.items() if flag in flags}
        arguments |= {flag[2:]: True for flag in ("--stale", "--refresh") if flag in flags}
        if command in ("retry", "redo", "run", "backfill", "approve", "resume"):
            self.give(Order(command, job, arguments))
