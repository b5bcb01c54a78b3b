"""The jobs of a chaos run, the work that they are given, and what they must have recorded in the end."""

import math
import time
from datetime import UTC, datetime

from cronfan import Item

JOBS = """
from sqlalchemy.exc import SQLAlchemyError

# Enough attempts that no run of bad luck makes an item dead.
AGAIN = Retry(attempts=100, delay=0.05, max_delay=0.5)

def name(ctx):
    return f"{ctx.job} {ctx.period.key if ctx.period else '-'} {ctx.key}"

def write(session, ctx):
    session.execute(text("INSERT INTO writes VALUES (:name)"), {"name": name(ctx)})

def sometimes_fail(ctx):
    if ctx.key.endswith("13") and ctx.attempt < 3:
        raise RuntimeError("a failure that passes")

@app.job("ticks", schedule=timedelta(seconds=1), catch_up="all", overlap="allow", start=START, retry=AGAIN)
def ticks(ctx):
    write(ctx.session, ctx)

@app.job("reports", overlap="allow", retry=AGAIN)
def reports(ctx):
    sometimes_fail(ctx)
    note("done", name=name(ctx))

@reports.items
def report_numbers(scan):
    for number in range(0 if scan.after is None else scan.after + 1, REPORTS):
        # Slow enough to take several pages, so that faults strike in the middle of a fan-out.
        time.sleep(1.5 / REPORTS)
        yield Item(number)

@app.job("invoices", retry=AGAIN)
def invoices(ctx):
    write(ctx.session, ctx)
    receipts.enqueue(key=f"{ctx.period.key}:{ctx.key}", session=ctx.session)
    sometimes_fail(ctx)

@invoices.items
def customers(scan):
    return select(table("customers", column("id")).c.id)

@app.job("receipts", retry=AGAIN)
async def receipts(ctx):
    await ctx.with_session(lambda session: write(session, ctx))
    sometimes_fail(ctx)

@app.job("events", retry=AGAIN)
def events(ctx):
    sometimes_fail(ctx)
    note("done", name=name(ctx))
    if ctx.key.endswith(":7"):
        raise Reject("one for the dead-letter queue")

# Its backlog keeps messages in the broker for a wipe to lose.
@app.job("throttled", rate="20/s", concurrency=3, retry=AGAIN)
def throttled(ctx):
    note("done", name=name(ctx))

# It is running when its wave's faults strike. It outlasts a partition and commits the moment that ends, before its
# process learns that it was given up.
@app.job("stubborn", retry=AGAIN)
def stubborn(ctx):
    wave = ctx.key.partition(":")[0]
    with open(HERE / f"{wave}.pids", "a") as started:
        started.write(f"{os.getpid()}\\n")
    wait_for_flag(f"{wave}.struck")
    while True:
        try:
            return write(ctx.session, ctx)
        except SQLAlchemyError:
            ctx.session.rollback()
            time.sleep(0.01)
"""


class Workload:
    """At least `items` items in equal waves, and a tick every second."""

    def __init__(self, system, items, waves):
        self._system = system
        size = math.ceil(items / waves)
        self._reports, self._customers = math.ceil(size * 0.45), math.ceil(size * 0.05)
        self._enqueued = {"events": math.ceil(size * 0.45), "throttled": 40, "stubborn": 4}
        self._first_tick = int(time.time())
        self._waves = 0
        self.notes, self.writes = set(), set()
        """The names that handlers must have noted at least once, and written exactly once."""
        constants = f"START = datetime.fromtimestamp({self._first_tick}, UTC)\nREPORTS = {self._reports}\n"
        self._jobs = system.deploy(constants + JOBS)
        # No unique constraint, which would hide a second write.
        system.sql("CREATE TABLE writes (name varchar(100))")
        system.sql("CREATE TABLE customers (id integer PRIMARY KEY)")
        system.sql("INSERT INTO customers VALUES (:id)", [{"id": number} for number in range(self._customers)])

    def release_wave(self):
        self._waves += 1
        wave = f"wave{self._waves}"
        self._jobs["reports"].run(wave)
        self.notes |= {f"reports {wave} {number}" for number in range(self._reports)}
        self._jobs["invoices"].run(wave)
        for number in range(self._customers):
            self.writes |= {f"invoices {wave} {number}", f"receipts - {wave}:{number}"}
        for job, count in self._enqueued.items():
            keys = [f"{wave}:{number}" for number in range(count)]
            self._jobs[job].enqueue_many([Item(key) for key in keys])
            (self.writes if job == "stubborn" else self.notes).update(f"{job} - {key}" for key in keys)

    def busy_process(self):
        """The id of the process that last started one of this wave's slow handlers, if any has."""
        path = self._system.folder / f"wave{self._waves}.pids"
        pids = path.read_text().split("\n")[:-1] if path.exists() else []
        return int(pids[-1]) if pids else None

    def let_slow_handlers_finish(self):
        self._system.set_flag(f"wave{self._waves}.struck")

    def ticks(self, until):
        """The names that the scheduled job must have written by that Unix time."""
        moments = (datetime.fromtimestamp(second, UTC) for second in range(self._first_tick, int(until) + 1))
        return {f"ticks {moment:%FT%TZ} {moment:%FT%TZ}" for moment in moments}
