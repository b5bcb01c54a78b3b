"""`concurrency` and `rate` after a backlog, and fairness between jobs and processes."""

import pytest

from cronfan import Item
from tests.faults.ledger import PLAIN_WORK, enqueue, largest_burst, most_at_once, once_each, started_keys, starts
from tests.support.setups import EVERY_SETUP, setups

QUEUE = "cronfan.job.work"
RATE = 100
BURST = RATE / 4 + 1
THREADS = 2

LIMITED = """
@app.job("work", {limit})
def work(ctx):
    with noted(ctx):
        time.sleep({seconds})
"""


def drain_backlog(system, job, size, *worker_options):
    """Store the backlog while no worker runs, and then start three."""
    if system.settings["broker_url"]:
        system.start("scheduler")
    enqueue(job, range(size))
    for _ in range(3):
        system.start("worker", *worker_options)
    system.wait_for_count("work", "done", size, 200)
    assert started_keys(system, "work") == once_each(range(size))


@pytest.mark.long
@pytest.mark.parametrize(
    ("setup", "size"),
    [("postgres+rabbitmq", 600), *(pytest.param(setup, 2000, marks=pytest.mark.long) for setup in EVERY_SETUP)],
)
def test_a_backlog_drains_inside_its_concurrency_without_bouncing(deploy, vhost_of, setup, size):
    system, jobs = deploy(setup, LIMITED.format(limit="concurrency=4", seconds=0.02))

    drain_backlog(system, jobs["work"], size)

    print(f"Measured: at most {most_at_once(system, 'work')} at once")
    assert 1 < most_at_once(system, "work") <= 4
    if "+" in setup:
        assert vhost_of(system, setup).redeliveries(QUEUE, after_acks=size) == 0


def drain_at_rate(deploy, setup, size):
    system, jobs = deploy(setup, LIMITED.format(limit=f"rate='{RATE}/s'", seconds=0))
    drain_backlog(system, jobs["work"], size, "--threads", str(THREADS))
    times = [note["time"] for note in starts(system, "work")]
    reached, burst = (size - 1) / (max(times) - min(times)), largest_burst(system, "work", RATE)
    print(f"Measured: {reached:.1f} starts/s, with a largest burst of {burst:.1f}")
    # The limit counts claims. On a busy machine, each thread may be late with one that it has been granted.
    assert burst <= BURST + 3 * THREADS
    return reached


def test_a_backlog_drains_inside_its_rate(deploy):
    drain_at_rate(deploy, "postgres", 600)


@pytest.mark.long
@pytest.mark.parametrize("setup", EVERY_SETUP)
@pytest.mark.timed
def test_a_backlog_reaches_most_of_its_rate(deploy, setup):
    assert drain_at_rate(deploy, setup, 2000) >= 0.8 * RATE


@setups("postgres+rabbitmq")
@pytest.mark.parametrize(
    ("limit", "seconds", "size"),
    [("rate='2/s'", 0, 1000), ("", 0.01, 20_000), ("", 0.5, 1000)],
    ids=["throttled", "huge", "slow"],
)
def test_a_job_with_a_backlog_starves_no_other(deploy, vhost_of, setup, limit, seconds, size):
    system, jobs = deploy(setup, LIMITED.format(limit=limit, seconds=seconds) + PLAIN_WORK.replace("work", "receipt"))
    enqueue(jobs["work"], range(size))
    system.start("scheduler")
    system.start("worker", "--threads", "4")
    system.wait_for(lambda: len(starts(system, "work")) >= 4)

    enqueue(jobs["receipt"], range(10))

    system.wait_for_count("receipt", "done", 10)
    assert len(starts(system, "work")) < size / 4
    if limit and "+" in setup:
        assert vhost_of(system, setup).redeliveries(QUEUE, after_acks=4) == 0


@setups("postgres+rabbitmq", also=["sqlite"])
@pytest.mark.parametrize("batch", [None, 10])
def test_one_job_never_takes_the_last_thread_of_a_process_that_serves_others(deploy, setup, batch):
    code = f"""
@app.job("work", batch={batch})
def work(ctx, numbers: {"list[int]" if batch else "int"}):
    if max(numbers if {batch} else [numbers]) >= 100:
        note("stuck")
        wait_for_flag("go")
"""
    system, jobs = deploy(setup, code + PLAIN_WORK.replace("work", "receipt"))
    if "+" in setup:
        system.start("scheduler")
    # The quick ones come first, so that many of the others are claimed ahead.
    jobs["work"].enqueue_many([Item(number, number) for number in range(400)])
    system.start("worker", "--threads", "3")
    system.wait_for(lambda: len(system.notes("stuck")) >= 2)

    for number in range(3):
        enqueue(jobs["receipt"], [number])
        system.wait_for_count("receipt", "done", number + 1)

    assert len(system.notes("stuck")) == 2
    system.set_flag("go")
    system.wait_for_count("work", "done", 400)


@setups("postgres+rabbitmq", "sqlite")
def test_slow_items_after_a_stream_of_quick_ones_run_side_by_side(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("work")
        def work(ctx):
            if ctx.key.startswith("slow"):
                with noted(ctx):
                    wait_for_flag("go")
        """,
    )
    if "+" in setup:
        system.start("scheduler")
    system.start("worker", "--processes", "2", "--threads", "2")
    system.wait_for_workers(2)
    slow = [f"slow-{number}" for number in range(4)]

    enqueue(jobs["work"], [*range(2000), *slow])

    system.wait_for(lambda: len(starts(system, "work")) == 4)
    assert len({note["pid"] for note in starts(system, "work")}) == 2
    system.set_flag("go")
    system.wait_for_count("work", "done", 2004)
    assert started_keys(system, "work") == slow


@setups("postgres+rabbitmq", also=["postgres", "sqlite", "mysql+rabbitmq"])
def test_cancelled_items_in_front_of_a_limited_job_do_not_delay_a_new_one(deploy, vhost_of, setup):
    system, jobs = deploy(setup, LIMITED.format(limit="concurrency=1", seconds=0) + PLAIN_WORK.replace("work", "warm"))
    if "+" in setup:
        system.start("scheduler")
    enqueue(jobs["work"], range(3000))
    if "+" in setup:
        vhost_of(system, setup).wait_for_depth(QUEUE, 3000)
    assert system.command("cancel", "work", "--all").returncode == 0
    jobs["work"].enqueue(key="new")
    jobs["warm"].enqueue()

    system.start("worker")

    system.wait_for_count("work", "done", 1)
    system.wait_for_count("warm", "done", 1)
    assert started_keys(system, "work") == ["new"]
    delay = starts(system, "work")[0]["time"] - starts(system, "warm")[0]["time"]
    print(f"Measured: {delay:.2f} s behind an item of another job")
    assert delay < 3
