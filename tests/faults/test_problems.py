"""Each fault that stops work is listed as a problem while it lasts, and healthy work is never listed."""

import signal

import pytest

from cronfan.admin import controls
from tests.faults.ledger import PLAIN_WORK, TICK, enqueue, starts
from tests.servers import Proxy
from tests.support.setups import setups

LEASE = 3

STUCK = """
@app.job("hangs")
def hangs(ctx):
    wait_for_flag("mended")

@app.job("snoozes")
def snoozes(ctx):
    note("snoozed")
    if not flag("mended"):
        raise Snooze(0.01)

@app.job("source")
def source(ctx):
    pass

@source.items
def hang(scan):
    wait_for_flag("mended")
    return [Item(1)]

@app.job("limited", rate="2/s")
def limited(ctx):
    pass

@app.job("slow")
def slow(ctx):
    with noted(ctx):
        time.sleep(LEASES * LEASE)
"""


def watch(system, until, but=()):
    """No job but those named has a problem until the condition holds."""

    def is_over():
        assert [(job.name, job.problems) for job in system.status().jobs if job.problems and job.name not in but] == []
        return until()

    system.wait_for(is_over, 900, every=0.25)


@pytest.mark.long
@setups("postgres", also=["postgres+rabbitmq", "mysql", "sqlite"])
def test_hung_threads_endless_snoozes_and_a_hung_source_are_listed_and_slow_work_is_not(deploy, setup):
    system, jobs = deploy(setup, f"LEASES, LEASE = 3, {LEASE}" + STUCK, lease_seconds=LEASE)
    scheduler = system.start("scheduler")
    system.start("worker", "--jobs", "hangs", "--threads", "2")
    system.start("worker", "--jobs", "snoozes,source,limited,slow", "--threads", "3")
    system.wait_for_workers(2)
    system.wait_for_problems()

    for name, count in {"hangs": 5, "snoozes": 1, "limited": 10_000, "slow": 1}.items():
        enqueue(jobs[name], range(count))
    jobs["source"].run("march")

    stuck = {"hangs": "stalled", "snoozes": "failing", "source": "stalled"}
    watch(system, lambda: all(f"{job}: {kind}" in system.problems() for job, kind in stuck.items()), but=stuck)
    watch(system, lambda: len(system.notes("snoozed")) >= 205 and system.count("slow", "done"), but=stuck)
    watch(system, lambda: scheduler.log.count("The job is ") == 3, but=stuck)
    assert "every thread is taken" in scheduler.log and "gives no items" in scheduler.log

    system.set_flag("mended")
    system.wait_for_problems()
    system.wait_for(lambda: scheduler.log.count("The job is no longer") == 3)


@pytest.mark.long
def test_a_backlog_of_three_lease_handlers_on_one_thread_is_no_problem(deploy):
    system, jobs = deploy("postgres", f"LEASES, LEASE = 3, {LEASE}" + STUCK, lease_seconds=LEASE)
    system.start("scheduler")
    system.start("worker", "--threads", "1")
    system.wait_for_problems()
    enqueue(jobs["slow"], range(3))
    watch(system, lambda: system.count("slow", "done") == 3)


@pytest.mark.long
def test_calls_that_always_time_out_are_failing(deploy):
    code = """
    @app.job("work", timeout=0.5, retry=Retry(attempts=1000, delay=0.1, max_delay=0.1))
    def work(ctx):
        wait_for_flag("mended")
    """
    system, jobs = deploy("postgres", code, lease_seconds=LEASE)
    system.start("scheduler")
    system.start("worker")
    jobs["work"].enqueue()
    system.wait_for_problems("work: failing")
    system.set_flag("mended")
    system.wait_for_problems()


@pytest.mark.long
def test_missing_services_a_pause_and_an_orphan(deploy):
    system, jobs = deploy("postgres", PLAIN_WORK, lease_seconds=LEASE)
    (system.folder / "older.py").write_text("from cronfan import App\napp = App()\napp.command('other', 'true')")
    scheduler, worker = system.start("scheduler"), system.start("worker")
    system.wait_for_problems()

    for service, problem in ((scheduler, "no_leader"), (worker, "no_worker")):
        service.signal_group(signal.SIGSTOP)
        system.wait_for_problems(problem)
        service.signal_group(signal.SIGCONT)
        system.wait_for_problems()
    controls.pause(system.app, "work")
    system.wait_for_problems("work: paused")
    controls.resume(system.app, "work")
    system.wait_for_problems()

    scheduler.kill()
    worker.kill()
    jobs["work"].enqueue()
    system.wait_for_problems("no_leader", "no_worker", "work: no_worker")
    older = system.start("scheduler", app="older:app")
    system.start("worker")
    system.wait_for_problems("work: orphaned", "other: no_worker")
    assert older.stop() == 0
    system.start("scheduler")
    system.wait_for_problems()


@pytest.mark.ci
def test_lost_messages_are_replaced_while_their_queue_is_never_empty(deploy):
    system, jobs = deploy("postgres+rabbitmq", 'app.job("work", rate="20/s")(lambda ctx: None)', lease_seconds=LEASE)
    work = jobs["work"]
    lost = [work.enqueue(key=f"lost {number}") for number in range(5)]
    system.sql("DELETE FROM cronfan_outbox")
    work.enqueue_many([None] * 40)
    system.start("scheduler")
    system.start("worker", "--threads", "1")

    def have_run():
        work.enqueue_many([None] * max(0, 40 - system.count("work", "queued")))
        return all(work.get(id=each.id).state == "done" for each in lost)

    system.wait_for(have_run, 15 * LEASE, every=0.1)


STUCK_RELAY = """
@event.listens_for(Engine, "after_cursor_execute")
def hang(*_):
    while "relay items" in threading.current_thread().name and flag("stuck"):
        time.sleep(0.1)
"""


@pytest.mark.long
@pytest.mark.parametrize("fault", ["alarm", "away from the leader", "away from the worker", "stuck relay"])
def test_items_that_the_broker_does_not_bring_are_stalled(request, deploy, shared_server, fault):
    broker = request.getfixturevalue("own_broker") if fault == "alarm" else shared_server("rabbitmq")
    url = broker.create_vhost()
    system, jobs = deploy("postgres", PLAIN_WORK + STUCK_RELAY, broker_url=url, lease_seconds=LEASE)
    with Proxy(broker.port) as to_leader, Proxy(broker.port) as to_worker:
        scheduler = system.start("scheduler", broker_url=to_leader.rewrite(url))
        system.start("worker", broker_url=to_worker.rewrite(url))
        jobs["work"].enqueue(key="before")
        system.wait_for_count("work", "done", 1)
        begin, end = {
            "alarm": (lambda: broker.memory_alarm(True), lambda: broker.memory_alarm(False)),
            "away from the leader": (to_leader.stop, to_leader.start),
            "away from the worker": (to_worker.stop, to_worker.start),
            "stuck relay": (lambda: system.set_flag("stuck"), (system.folder / "stuck").unlink),
        }[fault]

        begin()
        try:
            enqueue(jobs["work"], range(300))
            system.wait_for(lambda: "work: stalled" in system.problems(), every=0.3)
            system.wait_for(lambda: "The job is stalled" in scheduler.log)
            assert ("They were published" if "worker" in fault else "They stay in the outbox") in scheduler.log
        finally:
            end()

        system.wait_for_count("work", "done", 301)
        system.wait_for_problems()


@pytest.mark.long
def test_a_job_whose_lock_is_held_is_stalled(deploy):
    system, _ = deploy("postgres", TICK, lease_seconds=LEASE)
    system.start("scheduler")
    system.start("worker")
    system.wait_for(lambda: starts(system, "tick"))
    with system.app.database.engine().connect() as connection:
        connection.exec_driver_sql("BEGIN")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        connection.exec_driver_sql("SELECT 1 FROM cronfan_jobs FOR UPDATE")
        system.wait_for_problems("tick: stalled")
        connection.exec_driver_sql("ROLLBACK")
    system.wait_for_problems()


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_a_healthy_run_of_a_million_items_has_no_problem(deploy):
    code = """
    work = app.job("work")(lambda ctx: None)
    work.items(lambda scan: map(Item, range(1_000_000)))
    """
    system, jobs = deploy("postgres", code)
    scheduler = system.start("scheduler")
    system.start("worker")
    system.wait_for_problems()
    jobs["work"].run("march")

    def has_succeeded():
        assert system.problems() == set()
        return system.sql("SELECT state FROM cronfan_runs") == [("succeeded",)]

    system.wait_for(has_succeeded, 1100, every=3)
    assert system.runs("work")[0].counts.done == 1_000_000
    assert "The job is" not in scheduler.log
