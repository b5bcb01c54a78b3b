"""The faults. Each is a context manager that strikes on entry, and repairs what an operator would on exit."""

import contextlib
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import psycopg
from sqlalchemy.exc import DBAPIError

from tests.chaos.fleet import LEASE_SECONDS, Fleet, Member
from tests.chaos.workload import Workload
from tests.support.waiting import wait_for


@dataclass
class Scene:
    """Whom a fault can strike: the leader, and a worker with its process that is in the middle of an item."""

    fleet: Fleet
    workload: Workload
    luck: random.Random
    leader: Member
    worker: Member
    process: psutil.Process


@contextmanager
def _killed(member):
    member.kill()
    yield
    member.start()


@contextmanager
def _processes_killed(processes):
    _tell(processes, psutil.Process.kill)
    yield


@contextmanager
def _frozen(scene, processes, *, past_lease):
    _tell(processes, psutil.Process.suspend)
    try:
        yield
        if past_lease:
            _wait_until_given_up(scene.fleet, processes)
    finally:
        _tell(processes, psutil.Process.resume)


@contextmanager
def _partitioned(scene, member):
    processes = member.processes()
    for proxy in member.proxies.values():
        proxy.stop()
    yield
    _wait_until_given_up(scene.fleet, processes)
    for proxy in member.proxies.values():
        proxy.start()


@contextmanager
def _packets_dropped(scene, member):
    processes = member.processes()
    with member.network.dropping_packets():
        yield
        _wait_until_given_up(scene.fleet, processes)


@contextmanager
def _silenced(scene):
    """The connection stays silent for good. Most in a pool are idle, so it is the next to begin or end some work."""
    proxy = scene.luck.choice([scene.leader, scene.worker]).proxies["database_url"]
    fragment = scene.luck.choice([b"", b"BEGIN", b"COMMIT", b"cronfan_items"])
    sprung = proxy.silence_sender_of(fragment)
    yield
    if not sprung.is_set():
        proxy.silence_sender_of(b"").wait(LEASE_SECONDS)


@contextmanager
def _failover(scene, *, lagging):
    fleet, standby = scene.fleet, scene.fleet.standby
    standby.catch_up()
    if lagging:
        standby.lag()
        scene.workload.release_forgotten_wave()
        # Another fault of this round may keep the wave from starting.
        with contextlib.suppress(AssertionError):
            wait_for(scene.workload.busy_process, LEASE_SECONDS)
        time.sleep(scene.luck.uniform(0, 1.5))
        fleet.database.kill()
    else:
        # A clean shutdown sends the standby everything first.
        fleet.database.stop()
    yield
    standby.promote()
    _rewind_sequences(standby.rewrite(fleet.system.settings["database_url"]))
    fleet.switch_to_standby()


def _rewind_sequences(url):
    """A promoted standby skips up to 32 values of a sequence, which would hide most reuse of ids."""
    with psycopg.connect(url) as connection:
        for table in ("cronfan_runs", "cronfan_items", "cronfan_outbox"):
            connection.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")


@contextmanager
def _read_only(scene):
    scene.fleet.database.set_read_only(True)
    yield
    time.sleep(scene.luck.uniform(0, 1.5 * LEASE_SECONDS))
    scene.fleet.database.set_read_only(False)


@contextmanager
def _cut(scene, setting):
    # Again and again, to catch a commit between its request and its reply.
    for _ in range(5):
        for member in scene.fleet.members:
            member.proxies[setting].cut()
        time.sleep(0.1)
    yield


@contextmanager
def _down(stop, start):
    stop()
    yield
    start()


def _tell(processes, action):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(process)


def _wait_until_given_up(fleet, processes):
    """Bounded, since nobody can give them up if they hold SQLite's lock, or another fault has stopped the rest."""
    pids, deadline = {process.pid for process in processes}, time.monotonic() + 4 * LEASE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(DBAPIError):
            if not pids & fleet.lease_holders():
                return
        time.sleep(0.1)


ON_PROCESSES = {
    "kill the leader": lambda scene: _killed(scene.leader),
    "kill the source processes": lambda scene: _processes_killed(scene.leader.processes()[1:]),
    "kill a supervisor": lambda scene: _killed(scene.worker),
    "kill a worker process": lambda scene: _processes_killed([scene.process]),
    "freeze the leader briefly": lambda scene: _frozen(scene, scene.leader.processes(), past_lease=False),
    "freeze the leader past its lease": lambda scene: _frozen(scene, scene.leader.processes(), past_lease=True),
    "freeze a worker briefly": lambda scene: _frozen(scene, scene.worker.processes(), past_lease=False),
    "freeze a worker past its lease": lambda scene: _frozen(scene, scene.worker.processes(), past_lease=True),
    "freeze a worker process briefly": lambda scene: _frozen(scene, [scene.process], past_lease=False),
    "freeze a worker process past its lease": lambda scene: _frozen(scene, [scene.process], past_lease=True),
}
ON_DATABASE_CONNECTIONS = {
    "cut database connections": lambda scene: _cut(scene, "database_url"),
    "silence a database connection": _silenced,
    "partition the leader": lambda scene: _partitioned(scene, scene.leader),
    "partition a worker": lambda scene: _partitioned(scene, scene.worker),
}
ON_BROKER_CONNECTIONS = {"cut broker connections": lambda scene: _cut(scene, "broker_url")}
DROPPED_PACKETS = {
    "drop the leader's packets": lambda scene: _packets_dropped(scene, scene.leader),
    "drop a worker's packets": lambda scene: _packets_dropped(scene, scene.worker),
}
DATABASE_DOWN = {
    "restart the database": lambda scene: _down(scene.fleet.database.stop, scene.fleet.database.start),
    "kill the database": lambda scene: _down(scene.fleet.database.kill, scene.fleet.database.start),
}
FAILOVERS = {
    "promote a standby that has caught up": lambda scene: _failover(scene, lagging=False),
    "promote a lagging standby": lambda scene: _failover(scene, lagging=True),
}
READ_ONLY = {"make the database read-only": _read_only}
BROKER_DOWN = {
    "kill the broker": lambda scene: _down(scene.fleet.broker.kill, scene.fleet.broker.start),
    "wipe the broker": lambda scene: _down(scene.fleet.broker.kill, scene.fleet.broker.wipe),
}
ON_DATABASE_SERVER = DATABASE_DOWN | FAILOVERS | READ_ONLY
FAULTS = (
    ON_PROCESSES | ON_DATABASE_CONNECTIONS | ON_BROKER_CONNECTIONS | DROPPED_PACKETS | ON_DATABASE_SERVER | BROKER_DOWN
)
