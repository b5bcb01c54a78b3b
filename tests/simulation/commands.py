"""An operator who gives commands at random. Several run at once, and some are killed or suspended half-way."""

from dataclasses import dataclass, field
from datetime import timedelta

from cronfan.errors import UsageError
from tests.simulation.database import Disconnected
from tests.simulation.workload import CHANGING_KEYS, EACH, ENQUEUED, FEEDS, JOBS, PERIOD_SECONDS, SCHEDULED, group_of


@dataclass(eq=False)
class Order:
    """A call of the job's method `action`."""

    action: str
    job: str
    arguments: dict = field(default_factory=dict)
    customers: int = 0
    """For a rescan: how many keys the source had by then."""

    def __str__(self):
        return f"{self.job}.{self.action}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"

    def __getitem__(self, argument):
        return self.arguments.get(argument)

    def covers_run(self, job, period):
        return self.job == job and self["period"] in (None, period)

    def covers(self, item):
        return self.covers_run(item.job, item.period) and (self["keys"] is None or item.key in self["keys"])

    @property
    def cancels_runs(self):
        return self.action == "cancel" and not self["keys"] and not self["state"]

    @property
    def followers(self):
        """The jobs that a redo names."""
        if self["followers"] == "all":
            return _fed_by(self.job)
        return [] if self["followers"] in (None, "none") else self["followers"]


def _fed_by(job):
    return [FEEDS[job], *_fed_by(FEEDS[job])] if job in FEEDS else []


WEIGHTS = {
    "enqueue": 3,
    "change": 1.5,
    "schedule": 0.4,
    "add_to_period": 1,
    "run": 1,
    "backfill": 0.5,
    "pause": 0.7,
    "resume": 3,
    "cancel": 2.5,
    "retry": 5,
    "redo": 4,
    "redo_stale": 3,
    "rescan": 1,
    "dismiss": 1,
    "approve": 4,
}
"""By the method of `Operator`, which returns an order, or None if it finds nothing to act on."""

_LET_WORK_GO_ON = ("resume", "approve")


class Operator:
    def __init__(self, trial, only):
        """If `only` names any commands, it gives no others."""
        self._trial, self._world, self._mirror, self._random = trial, trial.world, trial.mirror, trial.world.random
        # Each seed has a mix of its own. With the same one for all, some states would hardly ever be reached.
        mix = {name: weight * self._random.choice([0.1, 1, 1, 3]) for name, weight in WEIGHTS.items()}
        self._weights = {name: WEIGHTS[name] for name in only} or mix | {
            name: WEIGHTS[name] for name in _LET_WORK_GO_ON
        }
        self._pause = self._random.choice([0.3, 1, 2])
        self._last = None
        self._world.spawn(self._world.process("operator"), "decides", self._run)

    def give(self, order):
        self._world.actions[order.action] += 1
        process = self._world.process("command")
        self._world.note(f"{process.name}: {order}")
        self._world.spawn(process, order.action, lambda: self._carry_out(order), order=order)

    def _carry_out(self, order):
        by = {} if order.action.endswith("schedule") else {"by": "operator"}
        try:
            getattr(self._trial.app.jobs[order.job], order.action)(**order.arguments, **by)
        except (UsageError, Disconnected) as error:
            self._world.note(f"{self._world.actor} fails: {str(error).splitlines()[0]}")

    def _run(self):
        while not self._world.calm:
            choose = getattr(self, self._random.choices(list(self._weights), self._weights.values())[0])
            if order := choose():
                self.give(order)
                self._last = order
                self._world.sleep(self._random.uniform(0, 0.3))
                self._interrupt_a_command()
            self._world.sleep(self._random.expovariate(1 / self._pause))

    def _interrupt_a_command(self):
        world = self._world
        for process in [actor.process for actor in world.actors if actor.order and actor.process.alive]:
            if world.strikes("kill a command", 0.3):
                world.note(f"{process.name} is killed")
                world.kill(process)
            elif process.frozen_until < world.seconds and world.strikes("suspend a command", 0.3):
                process.frozen_until = world.seconds + self._random.choice([0.5, 3, 20])

    def clear_the_way(self):
        """For the calm: some work rightly waits for a person, behind a dead item or an unsuccessful run."""
        while True:
            items = list(self._mirror.items.values())
            if any(item.job == "ledger" and item.state == "dead" for item in items):
                self.give(Order("cancel", "ledger", {"state": "dead", "all": True}))
            for period in [item.period for item in items if item.job == "summary" and item.state == "queued"]:
                run = self._mirror.run("bill", period)
                if run and run.state in ("failed", "cancelled") and not run.dismissed_at:
                    self.give(Order("dismiss", "bill", {"period": period}))
            # More often, or runs that each wait for approval could not gain on their schedule.
            for _ in range(5):
                for job in sorted({each.job for each in self._mirror.approvals.values() if not each.answer}):
                    self.give(Order("approve", job))
                self._world.sleep(3)

    def enqueue(self):
        job, number = self._random.choice(ENQUEUED), self._random.randrange(8)
        delay = {} if job == "ledger" else {"delay": self._random.choice([0, 0, 3])}
        return Order("enqueue", job, {"payload": 0, "key": f"k{number}", "group": group_of(number), **delay})

    def change(self):
        arguments = {"payload": self._world.number("change"), "key": self._random.choice(CHANGING_KEYS), "again": True}
        return Order("enqueue", "order", arguments | {"group": "even", "delay": self._random.choice([0, 0, 3])})

    def schedule(self):
        name, every = self._random.choice("ab"), timedelta(seconds=self._random.choice([30, 60]))
        if self._random.random() < 0.3:
            return Order("remove_schedule", "report", {"name": name})
        catch_up = self._random.choice(["all", "latest", "none"])
        return Order("set_schedule", "report", {"name": name, "schedule": every, "payload": 0, "catch_up": catch_up})

    def add_to_period(self):
        run = self._a_run(lambda run: run.job == "bill")
        return run and Order(
            "enqueue",
            "bill",
            {"payload": 0, "key": self._random.randint(1, 7), "period": run.period, "on_conflict": "ignore"},
        )

    def run(self):
        job = self._random.choice([*SCHEDULED, *SCHEDULED, "summary", "pdf"])
        other = self._a_run(lambda run: not self._mirror.run(job, run.period))
        period = other.period if other and self._random.random() < 0.7 else None
        return Order("run", job, {"period": period, "extra": self._random.random() < 0.05})

    def backfill(self):
        end = self._world.now() - timedelta(seconds=self._random.randrange(3 * PERIOD_SECONDS))
        start = end - timedelta(seconds=self._random.randint(1, 3) * PERIOD_SECONDS)
        return Order("backfill", self._random.choice(SCHEDULED), {"start": start.isoformat(), "end": end.isoformat()})

    def pause(self):
        return Order("pause", self._random.choice([*JOBS, *SCHEDULED]))

    def resume(self):
        job = self._pick([job for job in self._mirror.jobs.values() if job.paused])
        return job and Order("resume", job.name, {"skip_missed": self._random.random() < 0.5})

    def cancel(self):
        states = self._random.choice(
            [("running",), ("running",), ("queued", "dead"), ("queued", "running", "dead", "done")]
        )
        how = self._random.choice([{}, {}, {}, {"running": True}, {"state": "queued"}, {"state": "dead"}])
        if order := self._on_items("cancel", self._awaits_redo, all=True, **how):
            return order
        return self._on_items("cancel", lambda item: item.state in states, all=True, **how)

    def retry(self):
        if self._last and self._last.action == "cancel" and self._random.random() < 0.3:
            selection = {name: self._last[name] for name in ("period", "keys")}
            return Order("retry", self._last.job, selection | {"state": "cancelled"})
        if order := self._on_items(
            "retry", lambda item: item.state == "running" and item.cancelling, state="cancelled"
        ):
            return order
        state = self._random.choice(["dead", "cancelled"])
        if self._random.random() < 0.3:
            run = self._a_run(lambda run: run.state == ("failed" if state == "dead" else state))
            return run and Order("retry", run.job, {"period": run.period, "state": state})
        return self._on_items("retry", lambda item: item.state == state, state=state)

    def redo(self):
        if self._last and self._last.action == "redo" and self._random.random() < 0.1:
            return Order("redo", self._last.job, self._last.arguments)
        jobs = self._random.choice([("bill", "order"), ("bill",), JOBS])
        return self._redo(lambda item: item.state == "done" and item.job in jobs)

    def redo_stale(self):
        if self._random.random() < 0.3:
            run = self._a_run(lambda run: run.stale_since)
            return run and Order("redo", run.job, {"period": run.period})
        return self._redo(lambda item: item.id in self._mirror.new_inputs, stale=True)

    def rescan(self):
        workload = self._trial.workload
        workload.customers += workload.customers < 6 and self._random.random() < 0.3
        run = self._a_run(lambda run: run.job == "bill" or (run.job in EACH and self._random.random() < 0.2))
        return run and Order("rescan", run.job, {"period": run.period}, workload.customers)

    def dismiss(self):
        if self._random.random() < 0.3:
            item = self._pick([item for item in self._mirror.items.values() if item.id in self._mirror.new_inputs])
            return item and Order("dismiss", item.job, {"period": item.period})
        run = self._a_run(lambda run: run.stale_since or (run.state == "failed" and not run.dismissed_at))
        return run and Order("dismiss", run.job, {"period": run.period})

    def approve(self):
        asked = {each.run_id for each in self._mirror.approvals.values()}
        run = self._a_run(lambda run: run.id in asked or run.gate == "full")
        return run and Order("approve", run.job, {"period": self._random.choice([run.period, None])})

    def _awaits_redo(self, item):
        """That lasts so short a time that chance alone would hardly ever cancel such an item."""
        return item.id in self._mirror.new_inputs and self._mirror.new_inputs[item.id].state == "pending"

    def _redo(self, wanted, **arguments):
        if order := self._on_items("redo", wanted, all=True, **arguments):
            fed = _fed_by(order.job)
            named = fed[: self._random.randint(0, len(fed))]
            if order.job in ("bill", "pdf", "mail", "export") and self._random.random() < 0.5:
                named.append("summary")
            order.arguments["followers"] = self._random.choice([None, "none", "all", named or "none", named or "all"])
        return order

    def _on_items(self, action, wanted, **arguments):
        """An order for one such item, for it and its neighbours, for its whole period, or for its whole job."""
        item = self._pick([item for item in self._mirror.items.values() if item.job in JOBS and wanted(item)])
        if item is None:
            return None
        neighbours = [key for key in self._mirror.items_of(item.job, item.period) if self._random.random() < 0.5]
        period = item.period if self._random.random() < 0.9 else None
        keys = self._random.choice([None, None, [item.key], sorted({item.key, *neighbours})])
        return Order(action, item.job, {"period": period, "keys": keys, **arguments})

    def _a_run(self, wanted):
        return self._pick([run for run in self._mirror.runs.values() if wanted(run)])

    def _pick(self, rows):
        """Often one in the period of the last order, so that orders race each other."""
        period = self._last and self._last["period"]
        near = [row for row in rows if getattr(row, "period", None) == period]
        rows = near if near and self._random.random() < 0.7 else rows
        return self._random.choice(rows) if rows else None
