"""One chaos run: waves of work, a round of faults in the middle of each, and then time to recover."""

import random
import time
from contextlib import ExitStack

from tests import servers
from tests.chaos.faults import BROKER_DOWN, FAILOVERS, FAULTS, ON_DATABASE_SERVER, Scene
from tests.chaos.fleet import LEASE_SECONDS, Fleet
from tests.chaos.operators import OPERATORS
from tests.chaos.verdict import judge, unfinished, written
from tests.chaos.workload import Workload
from tests.support.system import System
from tests.support.waiting import wait_for

DATABASES = {"postgres": servers.Postgres, "mysql": servers.MySQL, "mariadb": servers.MariaDB, "sqlite": None}
# How long nothing may move before work counts as stuck: two looks of the reconciler at its longest backoff, and more.
PATIENCE_SECONDS = 40 * LEASE_SECONDS


def run_trial(folder, setup, seed, items, rounds, patience=PATIENCE_SECONDS):
    """`rounds` holds lists of the names of faults. The services' logs and `faults.log` stay in `folder`."""
    kind, _, with_broker = setup.partition("+")
    luck, pauses = random.Random(seed), []
    with ExitStack() as stack:
        database = DATABASES[kind] and stack.enter_context(DATABASES[kind]())
        front = database and stack.enter_context(servers.Proxy(database.port))
        broker = stack.enter_context(servers.RabbitMQ()) if with_broker else None
        database_url = front.rewrite(database.create_database()) if database else f"sqlite:///{folder}/chaos.db"
        system = stack.enter_context(System(folder, database_url, broker and broker.url, lease_seconds=LEASE_SECONDS))
        faults_log = stack.enter_context((folder / "faults.log").open("w", buffering=1))
        workload = Workload(system, items, len(rounds))
        fleet = Fleet(system, stack, database, front, broker, workload.jobs_by_worker)
        start_seconds = max(_seconds_until_written(system, workload.probe(), patience).values())
        for names in rounds:
            if FAILOVERS.keys() & names:
                fleet.add_standby()
            scene = _next_scene(fleet, workload, luck, patience)
            pauses.append((" and ".join(names), _play_round(scene, names, start_seconds, patience, faults_log)))
        ticks = workload.ticks(until=time.time())
        _wait_for_recovery(system, ticks, patience)
        if crashed := fleet.crashed():
            raise AssertionError(f"A service ended by itself:\n{crashed[0].log[-4000:]}")
        return judge(system, workload, ticks, sum(map(len, rounds)), pauses)


def _play_round(scene, names, start_seconds, patience, faults_log):
    """Returns how many seconds after the faults' end a new tick had run, and every worker was at work.

    A worker may have to start processes, which a short lease makes no quicker. So its time counts from `start_seconds`
    after the end, which is how long the services first took to start on this machine.
    """

    def record(event):
        print(time.strftime("%T", time.gmtime()), event, file=faults_log)

    time.sleep(scene.luck.uniform(0, 0.4))
    with ExitStack() as operators:
        for name in (name for name in names if name in OPERATORS):
            record(name)
            operators.enter_context(OPERATORS[name](scene))
        with ExitStack() as faults:
            # The database strikes last and is repaired first, since a lease can only run out while it is up.
            for name in sorted((name for name in names if name in FAULTS), key=_striking_order):
                record(name)
                faults.enter_context(FAULTS[name](scene))
            scene.workload.let_slow_handlers_finish()
            time.sleep(scene.luck.uniform(0.2, LEASE_SECONDS / 2))
        record("the faults have ended")
        seconds = _seconds_until_written(scene.fleet.system, scene.workload.probe(), patience)
        record("written after " + ", ".join(f"{job} {each:.1f} s" for job, each in seconds.items()))
    return max(seconds["ticks"], max(seconds.values()) - start_seconds)


def _striking_order(name):
    return name in ON_DATABASE_SERVER, name in BROKER_DOWN


def _seconds_until_written(system, names, patience):
    """By the job that writes each name."""
    began, seconds = time.monotonic(), {}

    def all_written():
        for (name,) in system.sql(f"SELECT name FROM writes WHERE name IN {tuple(names)}"):
            seconds.setdefault(name.split()[0], time.monotonic() - began)
        return len(seconds) == len(names)

    wait_for(all_written, patience, every=0.2, explain=lambda: f"Of {names}, only these were written: {seconds}")
    return seconds


def _next_scene(fleet, workload, luck, patience):
    """Release a wave, and wait until it is being worked on."""
    # A wave released without a leader would be over before its runs began.
    wait_for(fleet.system.leader, patience, every=0.2, explain=lambda: "No scheduler became the leader")
    leader = fleet.leader()
    workload.release_wave()
    pid = wait_for(workload.busy_process, patience, explain=lambda: "No worker took up a new wave")
    # A process that a fault has doomed may have started the item, and ended since.
    if found := fleet.worker_with(pid):
        return Scene(fleet, workload, luck, leader, *found)
    workload.let_slow_handlers_finish()
    return _next_scene(fleet, workload, luck, patience)


def _wait_for_recovery(system, ticks, patience):
    before, moved_at = float("inf"), time.monotonic()
    while left := len(unfinished(system)) + len(ticks - written(system).keys()):
        if left != before:
            before, moved_at = left, time.monotonic()
        elif time.monotonic() - moved_at > patience:
            return
        time.sleep(0.5)
