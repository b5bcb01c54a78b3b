"""The faults. Each is a context manager that strikes on entry, and repairs what an operator would on exit."""

import contextlib
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
from sqlalchemy.exc import DBAPIError

from tests.chaos.fleet import LEASE_SECONDS, Fleet, Member


@dataclass
class Scene:
    """Whom a fault can strike: the leader, and a worker with its process that is in the middle of an item."""

    fleet: Fleet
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


_ANYWHERE = {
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
_WITH_DATABASE_SERVER = {
    "restart the database": lambda scene: _down(scene.fleet.database.stop, scene.fleet.database.start),
    "kill the database": lambda scene: _down(scene.fleet.database.kill, scene.fleet.database.start),
    "cut database connections": lambda scene: _cut(scene, "database_url"),
    "partition the leader": lambda scene: _partitioned(scene, scene.leader),
    "partition a worker": lambda scene: _partitioned(scene, scene.worker),
}
_WITH_BROKER = {
    "kill the broker": lambda scene: _down(scene.fleet.broker.kill, scene.fleet.broker.start),
    "wipe the broker": lambda scene: _down(scene.fleet.broker.kill, scene.fleet.broker.wipe),
    "cut broker connections": lambda scene: _cut(scene, "broker_url"),
}
FAULTS = _ANYWHERE | _WITH_DATABASE_SERVER | _WITH_BROKER


def draw_rounds(seed, count, setup):
    """`count` faults, in rounds of one or two that strike together. No kind comes again before all have come."""
    luck = random.Random(seed)
    database, _, broker = setup.partition("+")
    kinds = [*_ANYWHERE, *(_WITH_DATABASE_SERVER if database != "sqlite" else ()), *(_WITH_BROKER if broker else ())]
    deck = []
    while len(deck) < count:
        deck += luck.sample(kinds, len(kinds))
    deck, rounds = deck[:count], []
    while deck:
        size = luck.choice((1, 2))
        rounds.append(deck[:size])
        del deck[:size]
    return rounds
