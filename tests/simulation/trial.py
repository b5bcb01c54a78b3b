"""One seed: a storm of faults and commands, and then calm, in which everything must drain."""

import gc
import logging
import os
import random
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import timedelta
from unittest.mock import patch

from cronfan.engine import admitting, budgeting, defining, folding, pruning, repairing, results
from cronfan.store.schema import formats
from cronfan_scheduler.delivery import relay
from cronfan_scheduler.fan_out import pages
from cronfan_scheduler.maintenance import pruner
from cronfan_scheduler.runs import followers
from cronfan_worker.shared_slots import SharedSlots
from tests.simulation.broker import Broker
from tests.simulation.checks import CHECKS
from tests.simulation.commands import Operator, Order
from tests.simulation.database import SteppingDatabase
from tests.simulation.faults import Fleet
from tests.simulation.mirror import Mirror, describe
from tests.simulation.workload import JOBS, PERIOD_SECONDS, PLANNED, STEADY, Workload, writes
from tests.simulation.world import Violation, World, require

EVENTS = 1000
"""How many faults and commands one seed has, by default."""
_DRAIN_SECONDS = 1200
_NOT_LOGGED = ("outbox", "writes", "group_checks")


@dataclass(frozen=True)
class Report:
    steps: int
    faults: Counter
    actions: Counter
    log: list
    failure: str | None


def run_trial(url, seed, events=EVENTS, only=(), kind=None):
    """`url` is that of an empty database, and `only` keeps the operator to some commands."""
    world, failure = World(seed), None
    with ExitStack() as stack:
        try:
            (kind or Trial)(world, url, stack).run(events, only)
        except Violation as violation:
            failure = f"Broken: {violation}"
        except Exception:
            failure = traceback.format_exc()
        return Report(world.steps, world.faults, world.actions, list(world.log), failure)


def explain(report, seed, database, events, only=(), lines=40, option="--events"):
    replay = f"python -m tests.simulation --seeds {seed} --database {database} {option} {events}"
    replay += f" --only {' '.join(only)}" if only else ""
    return "\n".join([*report.log[max(0, len(report.log) - lines) :], report.failure, f"To replay it: {replay}"])


class Trial:
    def __init__(self, world, url, stack):
        self.world, choose = world, world.random.choice
        make_repeatable(world, stack)
        self.workload = Workload(world, url, choose([0.05, 0.2, 0.35]))
        self.app = self.workload.app
        self.database = self.app.database = SteppingDatabase(self.app.settings, world)
        stack.callback(self.database.close)
        formats.migrate(self.database)
        with self.database.write() as tx:
            writes.create(tx.connection)
            defining.define(tx, self.app.definitions(), self.app.revisions)
        self.app.jobs["report"].set_schedule(STEADY, timedelta(seconds=PERIOD_SECONDS), payload=0, catch_up="all")
        self.mirror, self.slots = Mirror(url), SharedSlots(2)
        for part in (self.mirror, self.slots, world):
            stack.callback(part.close)
        self.broker = Broker(world, choose([0.1, 0.3, 0.5])) if world.random.random() < 0.6 else None
        self.checks = {check: check(self) for check in CHECKS}

    def run(self, events, only):
        world = self.world
        Fleet(self, world.random.choice([0.005, 0.015, 0.03]))
        operator = Operator(self, only)
        self.database.chance = world.random.choice([0.1, 0.2, 0.4])
        while world.faults.total() + world.actions.total() < events:
            self._step()
        world.calm = True
        world.note("the storm is over")
        self._step_until(lambda: [str(actor) for actor in world.actors if actor.order])
        for job in JOBS:
            if self.mirror.jobs[job].paused:
                operator.give(Order("resume", job))
        world.spawn(world.process("operator"), "clears the way", operator.clear_the_way)
        self._step_until(self._unfinished)
        for check in self.checks.values():
            check.at_end()

    def is_planned(self, task):
        """Whether the task's error is no sign of a bug."""
        bill = task.origin.period and self.mirror.run("bill", task.origin.period.key)
        return PLANNED in task.outcome.error or (task.origin.job.name == "summary" and (not bill or bill.pruned))

    def _step(self):
        actor = self.world.step()
        changed = self.mirror.refresh(actor.written) if actor.written else {}
        if not any(changed.values()):
            return
        for table, pairs in changed.items():
            for old, new in pairs if table not in _NOT_LOGGED else ():
                self.world.note(f"{actor}: {describe(table, old, new)}")
        for check in self.checks.values():
            check.after_step(actor, changed)

    def _step_until(self, unfinished):
        deadline = self.world.seconds + _DRAIN_SECONDS
        while left := unfinished():
            require(self.world.seconds < deadline, "Everything drains", *left[:10])
            self._step()

    def _unfinished(self):
        mirror, now = self.mirror, self.world.now()
        return (
            [str(actor) for actor in self.world.actors if actor.order]
            or [item for item in mirror.items.values() if item.state in ("queued", "running")]
            or [run for run in mirror.runs.values() if not run.closed or run.phase == "pruning"]
            or [repair for repair in mirror.repairs.values() if not repair.deferred]
            or [new_input for new_input in mirror.new_inputs.values() if new_input.state == "pending"]
            or [job for job in mirror.jobs.values() if job.next_at and job.next_at <= now]
            or [schedule for schedule in mirror.schedules.values() if schedule.next_at <= now]
            or [*mirror.inbox.values(), *mirror.changes.values()]
        )


def make_repeatable(world, stack):
    """Seed cronfan's jitter and ids, keep the real time out, and make batches so small that they end half-way."""
    choose = world.random.choice
    for module, name, value in (
        (os, "urandom", random.Random(world.random.random()).randbytes),
        (random, "random", random.Random(world.random.random()).random),
        (relay, "time", world),
        (pages, "_PAGE_SECONDS", 86_400),
        (pages, "PAGE_ITEMS", choose([1, 2, 1000])),
        (repairing, "BATCH", choose([1, 2, 3, 1000])),
        (admitting, "BATCH", choose([1, 1000])),
        (admitting, "MANY_GROUPS", 1),
        (budgeting, "RESEND_BATCH", choose([1, 2000])),
        (folding, "BATCH", choose([1, 500])),
        (pruner, "BATCH", choose([2, 1000])),
        (followers, "PARENTS_PER_STEP", choose([2, 1000])),
        (results, "_FIRST_PAGE", choose([1, 32])),
        (pruning, "_POSTPONEMENT", timedelta(seconds=20)),
    ):
        stack.enter_context(patch.object(module, name, value))
    logging.disable()
    # SQLAlchemy makes so many objects that collecting them at the usual pace takes a good part of the time.
    stack.callback(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(100_000)
    stack.callback(logging.disable, logging.NOTSET)
