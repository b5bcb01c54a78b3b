"""What handlers write down about themselves, and how tests read it. cronfan's own counts only tell when to look."""

from datetime import datetime
from itertools import accumulate, pairwise

import psutil

from cronfan import Item

HANDLER_KIT = '''
import threading
from contextlib import contextmanager
from sqlalchemy import Engine, event

# The test imports this module too, and must be spared the faults.
IN_SERVICE = "CRONFAN_APP" in os.environ

@contextmanager
def noted(ctx):
    fields = {"job": ctx.job, "key": ctx.key, "attempt": ctx.attempt, "period": ctx.period and ctx.period.key}
    note("start", wall=time.time(), **fields)
    yield
    note("end", **fields)

def write(ctx):
    row = {"job": ctx.job, "period": ctx.period and ctx.period.key, "item": ctx.key, "pid": os.getpid()}
    ctx.session.execute(text("INSERT INTO effects VALUES (:job, :period, :item, :pid)"), row)

def take_flag(name):
    """True for one caller only."""
    try:
        (HERE / name).unlink()
    except FileNotFoundError:
        return False
    return True
'''

PLAIN_WORK = """
@app.job("work")
def work(ctx):
    with noted(ctx):
        pass
"""

TICK = """
@app.job("tick", schedule=timedelta(seconds=1), catch_up="none")
def tick(ctx):
    with noted(ctx):
        write(ctx)
"""


def enqueue(job, keys):
    job.enqueue_many([Item(key) for key in keys])


def starts(system, job, key=None):
    return [note for note in system.notes("start") if note["job"] == job and key in (None, note["key"])]


def started_keys(system, job):
    return sorted(note["key"] for note in starts(system, job))


def written_keys(system, job):
    return sorted(key for (key,) in system.sql("SELECT item FROM effects WHERE job = :job", {"job": job}))


def once_each(keys):
    return sorted(map(str, keys))


def attempts_used(system, job):
    return {item.attempts for item in system.items(job)}


def most_at_once(system, job):
    steps = sorted((note["time"], 1 if note["event"] == "start" else -1) for note in _calls(system, job))
    return max(accumulate(step for _, step in steps))


def largest_burst(system, job, rate):
    """The most by which the starts in any stretch of time exceed `rate` times its length."""
    leads = [count - rate * moment for count, moment in enumerate(sorted(n["time"] for n in starts(system, job)))]
    return max(lead - least + 1 for lead, least in zip(leads, accumulate(leads, min), strict=True))


def epoch(period):
    return datetime.fromisoformat(period).timestamp()


def wait_for_tick_after(system, moment, seconds=90):
    system.wait_for(lambda: any(epoch(key) > moment for key in written_keys(system, "tick")), seconds, every=0.2)


def assert_every_second_once(periods):
    assert {later - earlier for earlier, later in pairwise(map(epoch, periods))} == {1}


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _calls(system, job):
    return [note for note in system.notes() if note["event"] in ("start", "end") and note["job"] == job]
