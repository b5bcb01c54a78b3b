"""The jobs of a chaos run, the work that they are given, and what they must have recorded in the end."""

import math
import time
from datetime import UTC, datetime

from cronfan import Item

PROBES = ("first_probe", "second_probe")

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

def keep_run_open(ctx):
    # An operator must find something to cancel.
    if ctx.key in ("3", "4") and not flag(f"{ctx.period.key}.struck"):
        raise Snooze(0.3)

@app.job("ticks", schedule=timedelta(seconds=1), catch_up="all", overlap="allow", start=START, retry=AGAIN)
def ticks(ctx):
    write(ctx.session, ctx)

# Each of these is run by one worker only, and shows that this worker is at work.
for probe in PROBES:
    app.job(probe, retry=AGAIN)(lambda ctx: write(ctx.session, ctx))

@app.job("reports", overlap="allow", retry=AGAIN)
def reports(ctx):
    keep_run_open(ctx)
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
    keep_run_open(ctx)
    receipts.enqueue(key=f"{ctx.period.key}:{ctx.key}", session=ctx.session)
    sometimes_fail(ctx)

@invoices.items
def customers(scan):
    return select(table("customers", column("id")).c.id)

@app.job("receipts", retry=AGAIN)
async def receipts(ctx):
    await ctx.with_session(lambda session: write(session, ctx))
    sometimes_fail(ctx)

@app.job("postings", batch=50, retry=AGAIN)
def postings(ctx):
    ctx.session.execute(text("INSERT INTO writes VALUES (:name)"), [{"name": f"postings - {i.key}"} for i in ctx.items])
    for item in ctx.items:
        if item.key.endswith("13") and item.attempt == 1:
            raise RuntimeError("a failure that passes")
        if item.key.endswith("13") and item.attempt == 2:
            item.fail("another one")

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
        self._enqueued = {"events": math.ceil(size * 0.3), "postings": math.ceil(size * 0.15)}
        self._enqueued |= {"throttled": 40, "stubborn": 4}
        self._first_tick = int(time.time())
        self._waves = self._probes = 0
        self._forgotten_wave = None
        self.notes, self.writes = set(), set()
        """The names that handlers must have noted at least once, and written exactly once."""
        self.forgotten_notes = set()
        """Those that they may have noted before the database forgot their items."""
        constants = f"START = datetime.fromtimestamp({self._first_tick}, UTC)\nREPORTS = {self._reports}\n"
        self._jobs = system.deploy(f"{constants}PROBES = {PROBES}\n{JOBS}")
        self.jobs_by_worker = [",".join([own, *sorted(self._jobs.keys() - PROBES)]) for own in PROBES]
        # No unique constraint, which would hide a second write.
        system.sql("CREATE TABLE writes (name varchar(100))")
        system.sql("CREATE TABLE customers (id integer PRIMARY KEY)")
        system.sql("INSERT INTO customers VALUES (:id)", [{"id": number} for number in range(self._customers)])

    @property
    def wave(self):
        return f"wave{self._waves}"

    def release_wave(self):
        self._waves += 1
        self._enqueue_wave(self._enqueued, self.notes, self.writes)
        # The ids of a forgotten wave's items now belong to others, so its slow handlers try to complete those.
        self._system.set_flag(f"wave{self._waves - 1}.struck")

    def release_forgotten_wave(self):
        """It goes to a database that is about to be lost, so none of its writes may be found later."""
        self.let_slow_handlers_finish()
        self._waves += 1
        # Its slow items get the lowest ids, and leave each worker threads to spare until the next wave.
        counts = {"stubborn": 2, "events": self._enqueued["events"]}
        self._enqueue_wave(counts, self.forgotten_notes, set())
        self._forgotten_wave = self.wave

    def _enqueue_wave(self, counts, notes, writes):
        wave = self.wave
        self._jobs["reports"].run(wave)
        notes.update(f"reports {wave} {number}" for number in range(self._reports))
        self._jobs["invoices"].run(wave)
        for number in range(self._customers):
            writes.update({f"invoices {wave} {number}", f"receipts - {wave}:{number}"})
        for job, count in counts.items():
            keys = [f"{wave}:{number}" for number in range(count)]
            self._jobs[job].enqueue_many([Item(key) for key in keys])
            (writes if job in ("stubborn", "postings") else notes).update(f"{job} - {key}" for key in keys)

    def probe(self):
        """Ask for a write from each worker. Returns the names of those, and of the next tick's."""
        self._probes += 1
        names = {_tick(math.ceil(time.time()))}
        for job in PROBES:
            self._jobs[job].enqueue(key=self._probes)
            names.add(f"{job} - {self._probes}")
            self.writes.add(f"{job} - {self._probes}")
        return names

    def busy_process(self):
        """The id of the process that last started one of this wave's slow handlers, if any has."""
        path = self._system.folder / f"{self.wave}.pids"
        pids = path.read_text().split("\n")[:-1] if path.exists() else []
        return int(pids[-1]) if pids else None

    def let_slow_handlers_finish(self):
        if self.wave != self._forgotten_wave:
            self._system.set_flag(f"{self.wave}.struck")

    def ticks(self, until):
        """The names that the scheduled job must have written by that Unix time."""
        return set(map(_tick, range(self._first_tick, int(until) + 1)))


def _tick(second):
    moment = datetime.fromtimestamp(second, UTC)
    return f"ticks {moment:%FT%TZ} {moment:%FT%TZ}"
