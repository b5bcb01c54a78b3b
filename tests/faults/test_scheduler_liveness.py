"""A scheduler whose loops are stuck, or only look it."""

import signal
import time

import pytest

from cronfan.runtime.health import progress
from cronfan.settings import load_settings
from tests.faults.ledger import PLAIN_WORK, assert_every_second_once, wait_for_tick_after, written_keys
from tests.servers import Proxy

LEASE = 3
RESTARTED = "Giving up the lease, and starting again"

# Its runs overlap, so that even a busy machine soon makes up for a pause.
TICK = """
@app.job("tick", schedule=timedelta(seconds=1), catch_up="all", overlap="allow")
def tick(ctx):
    write(ctx)
"""

HANG_ONCE = """
if loop := os.environ.get("HANG_IN"):
    @event.listens_for(Engine, "after_cursor_execute")
    def hang(connection, cursor, statement, *_):
        statement = statement.replace("public.", "")
        if loop in threading.current_thread().name and os.environ["HANG_AT"] in statement and take_flag("hang"):
            note("hanging")
            wait_for_flag("wake")
            note("awake")
"""


def healthy(system):
    settings = load_settings(
        database_url=system.settings["database_url"], health_dir=system.folder, lease_seconds=LEASE
    )
    return [each.healthy for each in progress(settings) if each.role == "scheduler"] == [True]


def assert_no_tick_is_missing(system):
    newest = written_keys(system, "tick")[-1]
    system.wait_for(lambda: all(run.state == "succeeded" for run in system.runs("tick") if run.period <= newest))
    assert_every_second_once([key for key in written_keys(system, "tick") if key <= newest])


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("setup", "loop", "statement"),
    [
        # This one hangs with SQLite's write lock.
        ("sqlite", "advance runs", "INSERT INTO cronfan_runs"),
        long("postgres", "advance runs", "INSERT INTO cronfan_runs"),
        long("postgres+rabbitmq", "relay items", ""),
        long("mysql", "rescue items", ""),
        long("postgres", "rescue items", "SELECT statement_timestamp"),
        long("postgres+rabbitmq", "reconcile items", ""),
        long("sqlite+rabbitmq", "sweep dead letters", ""),
        long("sqlite", "prune items", ""),
        long("postgres", "hold elections", ""),
        long("sqlite", "hold elections", "UPDATE cronfan_lease"),
    ],
)
def test_a_stuck_loop_gives_up_the_lease_and_is_restarted(deploy, setup, loop, statement):
    system, _ = deploy(setup, TICK + HANG_ONCE, lease_seconds=LEASE)
    scheduler = system.start("scheduler", env={"HANG_IN": loop, "HANG_AT": statement})
    system.start("worker")
    wait_for_tick_after(system, 0)
    term = system.status().leader.term

    system.set_flag("hang")
    system.wait_for(lambda: RESTARTED in scheduler.log)

    assert f"The loop to {loop} has made no progress" in scheduler.log
    assert "wait_for_flag" in scheduler.log
    system.wait_for(lambda: (lease := system.status().leader) and lease.term > term and healthy(system))
    wait_for_tick_after(system, time.time())
    system.set_flag("wake")
    system.wait_for(lambda: system.notes("awake"))
    wait_for_tick_after(system, time.time())
    assert_no_tick_is_missing(system)
    assert scheduler.log.count(RESTARTED) == 1
    assert scheduler.stop() == 0


@pytest.mark.long
def test_a_standby_takes_over_from_a_stuck_leader_which_fails_health_first(deploy):
    system, _ = deploy("postgres", TICK + HANG_ONCE, lease_seconds=LEASE)
    leader = system.start("scheduler", env={"HANG_IN": "advance runs", "HANG_AT": ""})
    system.wait_for(lambda: system.leader() and healthy(system))
    standby = system.start("scheduler", health_dir=system.folder / "elsewhere")
    system.wait_for(lambda: " started" in standby.log)

    system.set_flag("hang")

    system.wait_for(lambda: not healthy(system))
    system.wait_for(lambda: system.leader() is standby and healthy(system))
    assert RESTARTED in leader.log


SLOW_PASS = """
START = f"{datetime.now(UTC).year - YEARS + 1}-01-01"
for number in range(JOBS):
    app.job(f"job{number}", schedule="@yearly", catch_up="all", overlap="allow", start=START)(lambda ctx: None)

@event.listens_for(Engine, "after_cursor_execute")
def slow_down(connection, cursor, statement, *_):
    if IN_SERVICE and "INSERT INTO cronfan_runs" in statement.replace("public.", ""):
        # One statement stores many runs, so the pass is drawn out with a further one for each.
        for _ in range(cursor.rowcount):
            note("slow")
            time.sleep(PAUSE)
            connection.exec_driver_sql("SELECT 1")
"""


@pytest.mark.timeout(600)
# The periods of one job are planned in one transaction.
@pytest.mark.parametrize(("jobs", "years", "pause"), [(1, 24, 0.3), long(70, 1, 0.1), long(2000, 1, 0)])
def test_a_long_pass_that_moves_keeps_its_lease_and_its_health(deploy, jobs, years, pause):
    system, _ = deploy("postgres", f"JOBS, YEARS, PAUSE = {jobs}, {years}, {pause}" + SLOW_PASS, lease_seconds=LEASE)
    scheduler = system.start("scheduler")
    system.wait_for(lambda: healthy(system))

    def all_started():
        assert healthy(system)
        return system.sql("SELECT count(*) FROM cronfan_items") == [(jobs * years,)]

    system.wait_for(all_started, 500, every=0.2)
    assert len(system.notes("slow")) == jobs * years
    assert system.sql("SELECT term FROM cronfan_lease") == [(1,)]
    assert RESTARTED not in scheduler.log


@pytest.mark.long
@pytest.mark.parametrize("own_broker", ["4", "3.10"], indirect=True)
def test_a_broker_in_alarm_is_logged_and_costs_no_lease(own_broker, deploy):
    system, jobs = deploy("postgres", PLAIN_WORK, broker_url=own_broker.create_vhost(), lease_seconds=LEASE)
    scheduler = system.start("scheduler")
    system.start("worker")
    jobs["work"].enqueue()
    system.wait_for_count("work", "done", 1)

    own_broker.memory_alarm(True)
    try:
        system.wait_for(lambda: jobs["work"].enqueue() and "memory or disk alarm" in scheduler.log, every=0.3)
        time.sleep(3 * LEASE)
        assert healthy(system)
    finally:
        own_broker.memory_alarm(False)

    system.wait_for(lambda: "alarm has ended" in scheduler.log)
    system.wait_for_count("work", "queued", 0)
    assert system.status().leader.term == 1


@pytest.mark.long
@pytest.mark.parametrize("fault", ["stop", "silence"])
def test_a_broker_that_is_away_or_silent_costs_no_lease(deploy, shared_server, fault):
    broker = shared_server("rabbitmq")
    with Proxy(broker.port) as proxy:
        system, _ = deploy("postgres", TICK, broker_url=proxy.rewrite(broker.create_vhost()), lease_seconds=LEASE)
        scheduler = system.start("scheduler")
        system.start("worker")
        wait_for_tick_after(system, 0)

        getattr(proxy, fault)()
        time.sleep(3 * LEASE)
        assert healthy(system)
        proxy.start()

        wait_for_tick_after(system, time.time(), 45)
        assert system.status().leader.term == 1
        assert RESTARTED not in scheduler.log


@pytest.mark.long
@pytest.mark.parametrize(
    ("setup", "statement"),
    [
        ("postgres+rabbitmq", b"cronfan_outbox"),
        ("postgres", b"SELECT statement_timestamp"),
        ("mariadb", b"cronfan_lease"),
    ],
)
def test_the_leader_goes_on_when_one_of_its_connections_falls_silent(deploy, shared_server, setup, statement):
    system, _ = deploy(setup, TICK, lease_seconds=5)
    with Proxy(shared_server(setup.partition("+")[0]).port) as proxy:
        system.start("scheduler", database_url=proxy.rewrite(system.settings["database_url"]))
        system.start("worker")
        wait_for_tick_after(system, 0)

        silenced = proxy.silence_sender_of(statement)
        # A connection that has prepared the statement no longer sends its text.
        proxy.cut()
        assert silenced.wait(30)

        wait_for_tick_after(system, time.time() + 1, 3 * 5)
        assert_no_tick_is_missing(system)


@pytest.mark.long
def test_a_scheduler_that_was_frozen_does_not_take_its_loops_for_stuck(deploy):
    system, _ = deploy("postgres", TICK, lease_seconds=LEASE)
    scheduler = system.start("scheduler")
    system.start("worker")
    wait_for_tick_after(system, 0)

    scheduler.signal_group(signal.SIGSTOP)
    time.sleep(3 * LEASE)
    scheduler.signal_group(signal.SIGCONT)

    wait_for_tick_after(system, time.time() + 1)
    assert RESTARTED not in scheduler.log


STEPPING_CLOCK = """
if step := float(os.environ.get("CLOCK_STEP", 0)):
    import cronfan_scheduler.service
    true_datetime, true_time = datetime, time.time

    class LikeDatetime(type):
        def __instancecheck__(cls, value):
            return isinstance(value, true_datetime)

    class Stepping(datetime, metaclass=LikeDatetime):
        def __new__(cls, *parts, **named):
            return true_datetime(*parts, **named)

        @classmethod
        def now(cls, tz=None):
            return true_datetime.fromtimestamp(time.time(), tz)

    time.time = lambda: true_time() + (step if flag("step") else 0)
    for name, module in list(sys.modules.items()):
        if name.startswith(("cronfan", "apscheduler")) and vars(module).get("datetime") is true_datetime:
            module.datetime = Stepping
"""


@pytest.mark.parametrize("step", [-3600, long(-20), long(3600)])
def test_the_leaders_duties_go_on_when_its_wall_clock_steps(deploy, step):
    system, _ = deploy("postgres", TICK + STEPPING_CLOCK)
    system.start("scheduler", env={"CLOCK_STEP": str(step)})
    system.wait_for(lambda: system.runs("tick"))

    system.set_flag("step")

    before = len(system.runs("tick"))
    system.wait_for(lambda: len(system.runs("tick")) >= before + 2, every=0.2)
    assert system.status().leader.term == 1
