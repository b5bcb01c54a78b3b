"""Servers, databases and systems for tests. A server is started when a test first needs it, and then shared."""

import os
from contextlib import ExitStack, contextmanager

import pytest

from tests import servers
from tests.support.system import System

DATABASES = ["sqlite", "postgres", "mysql", "mariadb"]
_SHARED = {
    "postgres": servers.Postgres,
    "mysql": servers.MySQL,
    "mariadb": servers.MariaDB,
    "rabbitmq": lambda: servers.RabbitMQ(management=True),
    "rabbitmq-3.10": lambda: servers.RabbitMQ("3.10", management=True),
}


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
def shared_server():
    """Gives a running server by name. A test that stops or kills a server starts one of its own instead."""
    running = {}
    with ExitStack() as stack:

        def get(name):
            if name not in running:
                running[name] = stack.enter_context(_SHARED[name]())
            return running[name]

        yield get


@pytest.fixture
def new_database(shared_server, tmp_path):
    """Gives the URL of an empty database of the kind named."""
    with ExitStack() as stack:

        def create(kind):
            if kind == "sqlite":
                return f"sqlite:///{tmp_path}/test.db"
            url = shared_server(kind).create_database()
            stack.callback(shared_server(kind).drop_database, url)
            return url

        yield create


@pytest.fixture(params=DATABASES)
def database_url(request, new_database):
    return new_database(request.param)


@pytest.fixture
def new_system(new_database, shared_server, tmp_path):
    """Gives a System. `setup` is like "sqlite" or "postgres+rabbitmq"; URLs of the test's own servers replace parts."""
    with ExitStack() as stack:

        def create(setup="sqlite", *, database_url=None, broker_url=None, **settings):
            database, _, broker = setup.partition("+")
            database_url = database_url or new_database(database)
            broker_url = broker_url or (shared_server(broker).create_vhost() if broker else None)
            return stack.enter_context(System(tmp_path, database_url, broker_url, **settings))

        yield create
