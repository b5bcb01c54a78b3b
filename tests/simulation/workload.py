"""The jobs, and the record of what their handlers were given and did.

    bill ─each─▶ pdf ─each─▶ mail ─┬─after─▶ summary, which adds up the results of bill
                           export ─┘
    order (enqueued, or changed with again) ─each─▶ ship
    sync (enqueued, limited)        ledger (enqueued, ordered)        report (run-time schedules)

Most items have a group, and some jobs get `per_group`. Pdf and ship may get `batch` instead.
Bill may get `canary` and `approve`, and it and pdf `stop_at` and `tolerate`.
Mail and sync share a limit, whose provider has outages.
Every call has a number of its own, which is also its result. So a payload tells which call it came from.
"""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import Column, Integer, MetaData, Table, Text

from cronfan import App, Item, Reject, Retry, Snooze, Unavailable
from cronfan.errors import UsageError

PERIOD_SECONDS = 40
LEASE_SECONDS = 12
KEEP_SECONDS = 60
ATTEMPTS = 2
CONCURRENCY, RATE = 2, 1

SCHEDULED = ("bill", "export")
ENQUEUED = ("order", "sync", "ledger")
SHARING, SHARED_CONCURRENCY = ("mail", "sync"), 3
CHANGING_KEYS = ("c1", "c2")
"""The keys of order that are enqueued with `again`."""
EACH = {"pdf": "bill", "mail": "pdf", "ship": "order"}
"""Parents, by follower."""
FEEDS = {parent: follower for follower, parent in EACH.items()}
SUMMARY_AFTER = ("export", "mail")
WITH_FINISH_HOOK = ("bill", "mail")
JOBS = (*SCHEDULED, *ENQUEUED, *EACH, "summary", "report")
STEADY = "steady"
"""The run-time schedule that is never changed."""
PLANNED = "as planned"
"""In the text of every error that is not a bug."""

# No unique constraint hides a repeated write.
writes = Table(
    "simulated_writes",
    MetaData(),
    Column("id", Integer, primary_key=True),
    *(Column(name, Text) for name in ("job", "period", "key")),
    *(Column(name, Integer) for name in ("generation", "call")),
)


@dataclass
class Call:
    number: int
    process: object
    payload: object
    ending: str | None = None
    """One of returned, failed, rejected, snoozed and unavailable, once the handler has ended."""
    wrote: bool = False
    result: int | None = None


def group_of(number):
    return ("even", "odd", "even", "odd", None)[number % 5]


class Workload:
    def __init__(self, world, url, chance):
        self._world, self._chance = world, chance
        self.customers = world.random.randint(1, 4)
        """How many keys the source of bill lists. It only grows."""
        self.calls = {}
        """By item id and the token of the claim."""
        self._down_until = 0
        self.app = App(database_url=url, lease_seconds=LEASE_SECONDS, database_timeout_seconds=600, notify=False)
        self._define(self.app, world.random)

    def _define(self, app, random):
        def handle(ctx, payload: int) -> int | None:
            return self._handle(ctx, payload)

        def handle_batch(ctx, payloads: list[int]) -> list[int | None]:
            return self._handle_batch(ctx, payloads)

        def handle_run(ctx) -> None:
            self._handle(ctx, None)

        def add_up(ctx) -> int:
            return self._handle(ctx, None, lambda: sum(result for _, result in ctx.results(bill)))

        def job(name, handler=handle, **options):
            keep = KEEP_SECONDS * random.choice([1, 1, 1.5])
            return app.job(name, retry=Retry(ATTEMPTS, delay=2), keep=keep, **options)(handler)

        def schedule():
            return {
                "schedule": timedelta(seconds=PERIOD_SECONDS),
                "grace": 10,
                "catch_up": random.choice(["all", "all", "latest", "none"]),
                "overlap": random.choice(["queue", "allow", "skip"]),
            }

        def fair():
            return {"per_group": random.choice([None, 1, 2])}

        def fair_or_batched():
            return random.choice([fair(), {"handler": handle_batch, "batch": 4, "batch_wait": random.choice([0, 1])}])

        def budgets():
            return {"stop_at": random.choice([None, None, 1, 2]), "tolerate": random.choice([None, None, 1])}

        gate = {"canary": random.choice([None, None, 1, 2]), "approve": random.random() < 0.25}
        bill = job("bill", result=True, **schedule(), **fair(), **gate, **budgets())
        bill.items(self._list_customers)
        provider = {"limit": app.limit("psp", rate="5/s", concurrency=SHARED_CONCURRENCY), "outage": ConnectionError}
        job("pdf", each="bill", result=True, **fair_or_batched(), **budgets())
        job("mail", each="pdf", **provider, **fair())
        job("export", handle_run, **schedule())
        job("summary", add_up, after=SUMMARY_AFTER, result=True, overlap=random.choice(["queue", "allow", "skip"]))
        job("order", result=True, **fair())
        job("ship", each="order", **fair_or_batched())
        job("sync", concurrency=CONCURRENCY, rate=f"{RATE}/s", priority=random.choice([0, 1]), **provider)
        job("ledger", ordered=True)
        job("report", **fair())
        for register in (*(app.jobs[name].on_finish for name in WITH_FINISH_HOOK), app.on_dead):
            register(retry=Retry(ATTEMPTS, delay=2))(lambda ctx, _subject: self._handle(ctx, None))

    def _list_customers(self, scan):
        world, key = self._world, scan.after or 0
        while key < self.customers:
            if world.strikes("fail a source", self._chance / 2):
                raise world.random.choice([ValueError(PLANNED), ValueError(PLANNED), Reject(PLANNED), Snooze(2)])
            key += 1
            yield Item(key, key, group=group_of(key))

    def _handle(self, ctx, payload, compute=None):
        world, task = self._world, self._world.actor.task
        call = self._new_call(task, payload)
        try:
            call.result = compute() if compute else world.random.choice([None, *[call.number] * 6])
        except (Snooze, UsageError) as error:
            call.ending = "snoozed" if isinstance(error, Snooze) else "failed"
            raise
        world.sleep(seconds := world.random.choice([0, 0, 0.2, 1, 5]))
        if task.origin.job.name in SHARING and self._provider_is_down():
            call.ending = "unavailable"
            raise world.random.choice([ConnectionError(PLANNED), Unavailable(PLANNED), Unavailable(PLANNED, 3)])
        if error := self._write_and_end(ctx, task, call, seconds):
            raise error
        return call.result

    def _handle_batch(self, ctx, payloads):
        world = self._world
        calls = [self._new_call(task, payload) for task, payload in zip(ctx._tasks, payloads, strict=True)]
        world.sleep(seconds := world.random.choice([0, 0, 0.2, 1, 5]))
        for item, task, call in zip(ctx.items, ctx._tasks, calls, strict=True):
            call.result = call.number
            if error := self._write_and_end(ctx, task, call, seconds):
                if world.strikes("fail a whole batch", 0.5):
                    raise error
                item.fail(error)
        return [call.result for call in calls]

    def _new_call(self, task, payload):
        world = self._world
        call = self.calls[task.item.id, task.origin.token] = Call(world.number("call"), world.actor.process, payload)
        return call

    def _write_and_end(self, ctx, task, call, seconds):
        """Returns the item's error, if it has one."""
        world = self._world
        # Slow calls often fail, since they are the ones that commands catch running.
        chance = 0.4 if seconds > 1 else self._chance
        if world.random.random() < 0.5:
            call.wrote, period = True, task.origin.period and task.origin.period.key
            row = {"job": task.origin.job.name, "period": period, "key": task.item.key}
            ctx.session.execute(writes.insert(), row | {"generation": task.item.generation, "call": call.number})
        for ending, fault, share, error in (
            ("failed", "fail an item", 1, ValueError(PLANNED)),
            ("rejected", "reject an item", 0.2, Reject(PLANNED)),
            ("snoozed", "snooze an item", 0.5, Snooze(1)),
        ):
            if world.strikes(fault, chance * share):
                call.ending = ending
                return error
        call.ending = "returned"
        return None

    def _provider_is_down(self):
        world = self._world
        if world.seconds >= self._down_until and world.strikes("take a provider down", 0.2):
            self._down_until = world.seconds + world.random.choice([0.1, 5, 20])
        return world.seconds < self._down_until
