"""A pytest plugin that decides which of `make test`, `make test-ci` and `make test-long` runs a test."""

import itertools
import re
import zlib
from collections import defaultdict

import pytest

_SLOW_FOLDERS = {"chaos", "shipping", "upgrading"}
_SLOW_FIXTURES = {"new_system", "browser"}
_SLOW_SERVERS = re.compile(r"(mysql|mariadb)(\+rabbitmq)?|(\w+\+)?rabbitmq-3\.10")
# Their tests take the longest, and are about processes more than about SQL. Each runs on MySQL or on MariaDB.
_ONE_MYSQL_FOLDERS = {"faults", "services"}


def pytest_addoption(parser):
    parser.addoption("--whole-matrix", action="store_true", help="keep every combination of the long tests")


# First, because `-m` and `-k` choose in the same hook.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    by_function = defaultdict(list)
    for item in items:
        by_function[item.nodeid.partition("[")[0]].append(item)
        if _is_slow(item):
            item.add_marker("ci")
    for variants in by_function.values():
        for item in _second_database(variants):
            item.add_marker("ci")
    if not config.getoption("--whole-matrix"):
        spare = {item for variants in by_function.values() for item in _spare(variants)}
        config.hook.pytest_deselected(items=list(spare))
        items[:] = [item for item in items if item not in spare]


def _is_slow(item):
    """Whether it needs real services, a browser, or a server other than PostgreSQL and the current RabbitMQ."""
    if any(isinstance(value, str) and _SLOW_SERVERS.fullmatch(value) for value in _parameters(item).values()):
        return True
    slow = item.path.parent.name in _SLOW_FOLDERS or _SLOW_FIXTURES.intersection(item.fixturenames)
    return slow and not item.get_closest_marker("smoke")


def _second_database(variants):
    """A behaviour test that is quick on both SQLite and PostgreSQL leaves one of them to `make test-ci`."""
    quick = [item for item in variants if not (item.get_closest_marker("ci") or item.get_closest_marker("long"))]
    both = ("sqlite", "postgres")
    if variants[0].path.parent.name != "behaviour" or not {_parameters(item).get("setup") for item in quick} >= {*both}:
        return []
    second = both[zlib.crc32(variants[0].originalname.encode()) % 2]
    return [item for item in quick if _parameters(item)["setup"] == second]


def _spare(variants):
    """The long variants of one test whose values, and pairs of values, all occur in the variants that are kept."""
    long = [item for item in variants if item.get_closest_marker("long")]
    if len(long) < 2:
        return []
    # Each test has its own order, so that all of them together try each database with and without the broker.
    long.sort(key=lambda item: zlib.crc32(item.nodeid.encode()))
    covered = {each for item in variants if item not in long for each in _combinations(item)}
    while adds := {item: new for item in long if (new := _combinations(item) - covered)}:
        best = max(adds, key=lambda item: len(adds[item]))
        covered |= adds[best]
        long.remove(best)
    return long


def _combinations(item):
    """A setup counts as two values, its database and its broker, which one test need not pair with each other."""
    values = {(name, repr(value)) for name, value in _parameters(item).items() if name != "setup"}
    setup = set()
    if "setup" in _parameters(item):
        database, _, broker = _parameters(item)["setup"].partition("+")
        if item.path.parent.name in _ONE_MYSQL_FOLDERS:
            database = database.replace("mariadb", "mysql")
        setup = {("setup", database), ("setup+", broker)}
    pairs = [*itertools.combinations(values, 2), *itertools.product(values, setup)]
    return values | setup | set(map(frozenset, pairs))


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}
