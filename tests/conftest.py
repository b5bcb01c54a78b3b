"""Servers, databases and systems for tests."""

import functools
import os
import shutil
from contextlib import ExitStack, closing, contextmanager

import pytest

from cronfan.settings import load_settings
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from tests import servers
from tests.support.shared_servers import SharedServers
from tests.support.system import System

DATABASES = ["sqlite", "postgres", "mysql", "mariadb"]


def pytest_configure(config):
    config.pluginmanager.register(SharedServers(config), "shared_servers")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    with _skip_if_unavailable():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    with _skip_if_unavailable():
        return (yield)


@contextmanager
def _skip_if_unavailable():
    try:
        yield
    except servers.Unavailable as missing:
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"CI=true allows no skip: {missing}", pytrace=False)
        pytest.skip(str(missing))


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith("CRONFAN_") and not name.startswith("CRONFAN_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def shared_server(pytestconfig):
    """Gives a running server by name. A test that stops a server, or raises its alarm, starts its own instead."""
    return pytestconfig.pluginmanager.get_plugin("shared_servers").get


@pytest.fixture(scope="session")
def template(shared_server, tmp_path_factory):
    """Gives the URL of a database with cronfan's tables. Copying it is much quicker than migrating."""

    @functools.cache
    def get(kind):
        if kind == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('template')}/test.db"
        else:
            url = shared_server(kind).create_database()
        with closing(Database(load_settings(database_url=url), create=True)) as database:
            formats.migrate(database)
        return url

    return get


@pytest.fixture
def new_database(shared_server, template, tmp_path):
    """Gives the URL of a database of the kind named: an empty one, or with `migrated` one with cronfan's tables."""
    with ExitStack() as stack:

        def create(kind, *, migrated=False):
            if kind == "sqlite":
                path = tmp_path / "test.db"
                if migrated and not path.exists():
                    shutil.copy(template(kind).removeprefix("sqlite:///"), path)
                return f"sqlite:///{path}"
            url = shared_server(kind).create_database(like=template(kind) if migrated else None)
            stack.callback(shared_server(kind).drop_database, url)
            return url

        yield create


@pytest.fixture
def cronfan_harness(new_database, cronfan_harness):
    """The plugin's fixture, closed before its database is dropped, in whichever order a test names the two."""
    return cronfan_harness


@pytest.fixture
def new_vhost(shared_server):
    """Gives the URL of a virtual host on the broker named. Its queues would keep the broker busy if they stayed."""
    with ExitStack() as stack:

        def create(broker="rabbitmq"):
            url = shared_server(broker).create_vhost()
            stack.callback(shared_server(broker).drop_vhost, url)
            return url

        yield create


@pytest.fixture(params=DATABASES)
def database_url(request, new_database):
    return new_database(request.param)


@pytest.fixture
def new_system(new_database, new_vhost, tmp_path):
    """Gives a System. `setup` is like "sqlite" or "postgres+rabbitmq"; URLs of the test's own servers replace parts."""
    with ExitStack() as stack:

        def create(setup="sqlite", *, database_url=None, broker_url=None, migrated=False, **settings):
            database, _, broker = setup.partition("+")
            database_url = database_url or new_database(database, migrated=migrated)
            broker_url = broker_url or (new_vhost(broker) if broker else None)
            return stack.enter_context(System(tmp_path, database_url, broker_url, **settings))

        yield create
