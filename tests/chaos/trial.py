"""One chaos run: waves of work, a round of faults in the middle of each, and then time to recover."""

import random
import time
from contextlib import ExitStack

from tests import servers
from tests.chaos.faults import FAULTS, Scene
from tests.chaos.fleet import LEASE_SECONDS, Fleet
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
    luck = random.Random(seed)
    with ExitStack() as stack:
        database = DATABASES[kind] and stack.enter_context(DATABASES[kind]())
        broker = stack.enter_context(servers.RabbitMQ()) if with_broker else None
        database_url = database.create_database() if database else f"sqlite:///{folder}/chaos.db"
        system = stack.enter_context(System(folder, database_url, broker and broker.url, lease_seconds=LEASE_SECONDS))
        diary = stack.enter_context((folder / "faults.log").open("w", buffering=1))
        workload = Workload(system, items, len(rounds))
        fleet = Fleet(system, stack, database, broker)
        for names in rounds:
            scene = _next_scene(fleet, workload, patience)
            time.sleep(luck.uniform(0, 0.4))
            print(time.strftime("%T", time.gmtime()), " and ".join(names), file=diary)
            with ExitStack() as faults:
                # A server's fault is repaired first, since a lease can only run out while the database is up.
                for name in sorted(names, key=lambda name: name.endswith(("the database", "the broker"))):
                    faults.enter_context(FAULTS[name](scene))
                workload.let_slow_handlers_finish()
                time.sleep(luck.uniform(0.2, LEASE_SECONDS / 2))
        ticks = workload.ticks(until=time.time())
        print(time.strftime("%T", time.gmtime()), "recover", file=diary)
        _wait_for_recovery(system, ticks, patience)
        if crashed := fleet.crashed():
            raise AssertionError(f"A service ended by itself:\n{crashed[0].log[-4000:]}")
        return judge(system, workload, ticks, sum(map(len, rounds)))


def _next_scene(fleet, workload, patience):
    """Release a wave, and wait until it is being worked on."""
    # A wave released without a leader would be over before its runs began.
    wait_for(fleet.system.leader, patience, every=0.2, explain=lambda: "No scheduler became the leader")
    leader = fleet.leader()
    workload.release_wave()
    pid = wait_for(workload.busy_process, patience, explain=lambda: "No worker took up a new wave")
    # A process that a fault has doomed may have started the item, and ended since.
    if found := fleet.worker_with(pid):
        return Scene(fleet, leader, *found)
    workload.let_slow_handlers_finish()
    return _next_scene(fleet, workload, patience)


def _wait_for_recovery(system, ticks, patience):
    before, moved_at = float("inf"), time.monotonic()
    while left := len(unfinished(system)) + len(ticks - written(system).keys()):
        if left != before:
            before, moved_at = left, time.monotonic()
        elif time.monotonic() - moved_at > patience:
            return
        time.sleep(0.5)
