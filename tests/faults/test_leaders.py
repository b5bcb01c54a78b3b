"""Schedulers that race, die, freeze or disagree about the time."""

import signal
import time

import pytest

from tests import servers
from tests.faults.ledger import (
    TICK,
    assert_every_second_once,
    epoch,
    once_each,
    started_keys,
    starts,
    wait_for_tick_after,
    written_keys,
)
from tests.faults.setups import ON_A_SERVER
from tests.support.setups import setups


def start_pair(system):
    """A leader, and a standby that is ready to follow it."""
    pair = [system.start("scheduler"), system.start("scheduler")]
    system.wait_for(lambda: all(" started" in scheduler.log for scheduler in pair))
    leader = system.wait_for(system.leader)
    return leader, next(scheduler for scheduler in pair if scheduler is not leader)


def wait_until_leads(system, scheduler):
    system.wait_for(lambda: system.leader() is scheduler)
    return system.status().leader


@setups("postgres+rabbitmq")
def test_schedulers_started_together_make_one_run_per_period(deploy, setup):
    system, _ = deploy(
        setup,
        """
        @app.job("bill", schedule="0 0 1 1 *", catch_up="all", start=f"{datetime.now(UTC).year - 2}-01-01")
        def bill(ctx):
            with noted(ctx):
                pass

        @bill.items
        def customers(scan):
            return map(Item, range(200))

        if IN_SERVICE:
            note("loaded")
            wait_for_flag("go")
        """,
    )
    system.start("scheduler")
    system.start("scheduler")
    system.wait_for(lambda: len(system.notes("loaded")) == 2)
    system.set_flag("go")
    system.start("worker")

    system.wait_for(lambda: [run.state for run in system.runs("bill")] == ["succeeded"] * 3, 120, every=0.3)

    calls = [(note["period"], note["key"]) for note in starts(system, "bill")]
    assert len(calls) == len(set(calls)) == 600
    assert system.status().leader.term == 1


@setups("postgres")
def test_a_fan_out_resumes_from_its_cursor_after_the_leader_is_killed(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        @app.job("bill")
        def bill(ctx):
            with noted(ctx):
                pass

        @bill.items
        def customers(scan):
            note("scan", after=scan.after)
            for number in range(0 if scan.after is None else scan.after + 1, 4000):
                if number == 2500 and scan.after is None:
                    note("midway")
                    wait_for_flag("never")
                yield Item(number)
        """,
    )
    leader = system.start("scheduler", lease_seconds=4)
    jobs["bill"].run("march")
    system.wait_for(lambda: system.notes("midway"))
    stored = system.count("bill", "queued")

    leader.kill()
    system.start("scheduler")
    system.start("worker")

    system.wait_for(lambda: system.runs("bill")[0].state == "succeeded", 120, every=0.3)
    assert 0 < stored <= 2500
    assert [scan["after"] for scan in system.notes("scan")] == [None, stored - 1]
    assert started_keys(system, "bill") == once_each(range(4000))


SKEWED_CLOCK = """
if skew := float(os.environ.get("CLOCK_SKEW", 0)):
    import apscheduler.schedulers.base, cronfan_scheduler.service
    true_datetime, true_time = datetime, time.time

    class LikeDatetime(type):
        def __instancecheck__(cls, value):
            return isinstance(value, true_datetime)

    class Skewed(datetime, metaclass=LikeDatetime):
        def __new__(cls, *parts, **named):
            return true_datetime(*parts, **named)

        @classmethod
        def now(cls, tz=None):
            return true_datetime.fromtimestamp(time.time(), tz)

    time.time = lambda: true_time() + skew
    time.time_ns = lambda: int(time.time() * 1e9)
    for name, module in list(sys.modules.items()):
        if name.startswith(("cronfan", "apscheduler")) and vars(module).get("datetime") is true_datetime:
            module.datetime = Skewed
    note("clock", skew=apscheduler.schedulers.base.datetime.now(UTC).timestamp() - true_time())
"""


@pytest.mark.long
@setups("postgres", also=["mysql", "mariadb"])
def test_schedulers_with_wrong_clocks_run_nothing_early_or_twice(deploy, setup):
    system, _ = deploy(setup, TICK + SKEWED_CLOCK)
    system.start("worker")
    honest = system.start("scheduler")
    wait_until_leads(system, honest)
    skewed = [system.start("scheduler", env={"CLOCK_SKEW": skew}) for skew in ("90", "-90")]
    system.wait_for(lambda: all(" started" in scheduler.log for scheduler in skewed))

    for term in (1, 2, 3):
        leader = system.wait_for(system.leader)
        wait_for_tick_after(system, time.time() + 1)
        assert system.status().leader.term == term
        assert leader.stop() == 0

    assert sorted(round(clock["skew"], -1) for clock in system.notes("clock")) == [-90, 90]
    assert all(note["wall"] >= epoch(note["period"]) for note in starts(system, "tick"))
    assert_every_second_once(started_keys(system, "tick"))


FREEZE_WHILE_PLANNING = """
if IN_SERVICE:
    @event.listens_for(Engine, "after_cursor_execute")
    def freeze(connection, cursor, statement, *_):
        if "INSERT INTO cronfan_runs" in statement.replace("public.", "") and take_flag("freeze"):
            note("frozen")
            os.kill(os.getpid(), signal.SIGSTOP)
            wait_for_flag("thawed")
"""


@setups("postgres", also=ON_A_SERVER)
def test_a_leader_frozen_in_a_transaction_is_replaced_and_then_writes_nothing(deploy, setup):
    system, _ = deploy(setup, TICK + FREEZE_WHILE_PLANNING)
    system.start("worker")
    old = system.start("scheduler", lease_seconds=4)
    wait_until_leads(system, old)
    new = system.start("scheduler")
    wait_for_tick_after(system, 0)

    system.set_flag("freeze")
    assert system.wait_for(lambda: system.notes("frozen"))[0]["pid"] == old.pid
    term = wait_until_leads(system, new).term
    wait_for_tick_after(system, time.time())
    logged = len(old.log)
    system.set_flag("thawed")
    old.signal_group(signal.SIGCONT)

    system.wait_for(lambda: "No longer the leader" in old.log[logged:])
    wait_for_tick_after(system, time.time() + 1)
    assert "Run started" not in old.log[logged:]
    assert (system.leader(), system.status().leader.term) == (new, term)
    assert_every_second_once(started_keys(system, "tick"))
    assert old.stop() == 0


def hand_over(deploy, setup, number):
    """Signal the leader, with default settings. Returns its lease, the next one, and the seconds in between."""
    system, _ = deploy(setup, TICK)
    system.start("worker")
    old, new = start_pair(system)
    wait_for_tick_after(system, 0)
    # Straight after a renewal, which is the worst moment.
    earlier = system.status().leader
    lease = system.wait_for(lambda: (current := system.status().leader) != earlier and current)
    signalled_at = time.time()
    old.signal_group(number)
    following = wait_until_leads(system, new)
    wait_for_tick_after(system, time.time())
    assert_every_second_once(started_keys(system, "tick"))
    seconds = following.elected_at.timestamp() - signalled_at
    print(f"Measured: a new leader {seconds:.2f} s after {number.name}")
    return lease, following, seconds


def test_a_killed_leader_is_followed_when_its_lease_ends_and_no_period_is_dropped(deploy):
    lease, following, _ = hand_over(deploy, "sqlite", signal.SIGKILL)
    assert following.elected_at >= lease.expires_at


@pytest.mark.smoke
def test_a_terminated_leader_is_followed_before_its_lease_ends_and_no_period_is_dropped(deploy):
    lease, following, _ = hand_over(deploy, "postgres", signal.SIGTERM)
    assert following.elected_at < lease.expires_at


@pytest.mark.long
@pytest.mark.parametrize("setup", ["postgres+rabbitmq", "mysql", "mariadb", "sqlite"])
@pytest.mark.parametrize(("name", "bound"), [("SIGKILL", 20), ("SIGTERM", 2)])
def test_a_leader_is_replaced_within_the_stated_time(deploy, setup, name, bound):
    *_, seconds = hand_over(deploy, setup, signal.Signals[name])
    assert seconds < bound


def test_behind_pgbouncer_a_killed_leader_is_followed_after_its_lease(deploy, shared_server, new_database):
    with servers.PgBouncer(shared_server("postgres")) as bouncer:
        system, _ = deploy("postgres", TICK, database_url=bouncer.url_for(new_database("postgres")))
        system.start("worker")
        old = system.start("scheduler", lease_seconds=5)
        wait_until_leads(system, old)
        new = system.start("scheduler")
        wait_for_tick_after(system, time.time() + 1)
        lease = system.status().leader

        old.kill()

        assert wait_until_leads(system, new).elected_at >= lease.expires_at
        wait_for_tick_after(system, time.time() + 1)
        assert_every_second_once(written_keys(system, "tick"))


@setups("postgres")
def test_on_finish_and_after_fire_once_though_leaders_die_around_the_commit(deploy, setup):
    system, jobs = deploy(
        setup,
        """
        import logging

        @app.job("bill")
        def bill(ctx):
            pass

        @bill.on_finish
        def finished(ctx, run):
            note("finished", period=run.period, state=run.state)

        @app.job("report", after=bill)
        def report(ctx):
            with noted(ctx):
                pass

        if os.environ.get("DIE") == "before":
            @event.listens_for(Engine, "after_cursor_execute")
            def die(connection, cursor, statement, *_):
                if "INSERT INTO cronfan_runs" in statement.replace("public.", ""):
                    os.kill(os.getpid(), signal.SIGKILL)

        if os.environ.get("DIE") == "after":
            def die(record):
                if record.getMessage().startswith("Run succeeded"):
                    os.kill(os.getpid(), signal.SIGKILL)
                return True

            logging.getLogger("cronfan.scheduler").addFilter(die)
        """,
    )
    system.start("worker")
    jobs["bill"].run("march")

    for moment, state in (("before", "running"), ("after", "succeeded")):
        doomed = system.start("scheduler", env={"DIE": moment}, lease_seconds=3)
        assert doomed.process.wait(90) == -signal.SIGKILL
        assert system.runs("bill")[0].state == state
    system.start("scheduler")

    system.wait_for(lambda: [run.state for run in system.runs("report")] == ["succeeded"])
    system.wait_for_count("bill:on_finish", "done", 1)
    assert system.count("bill:on_finish", "queued") == system.count("bill:on_finish", "running") == 0
    assert [(note["period"], note["state"]) for note in system.notes("finished")] == [("march", "succeeded")]
    assert [note["period"] for note in starts(system, "report")] == ["march"]


@pytest.mark.long
@setups("sqlite")
def test_a_job_of_every_second_gains_on_the_clock_after_two_minutes_down(deploy, setup):
    first = int(time.time()) - 120
    system, _ = deploy(setup, TICK.replace('"none"', f'"all", start=datetime.fromtimestamp({first}, UTC)'))
    system.start("scheduler")
    system.start("worker")

    system.wait_for(lambda: any(n["wall"] - epoch(n["period"]) < 2 for n in starts(system, "tick")), 200, every=0.5)

    periods = [note["period"] for note in starts(system, "tick")]
    assert epoch(periods[0]) == first
    assert_every_second_once(periods)
    print(f"Measured: current again after {len(periods) - 120} s")
