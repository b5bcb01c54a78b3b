from contextlib import ExitStack, closing

import pytest

from cronfan import App
from cronfan.settings import load_settings
from cronfan.store.db.database import Database
from cronfan.store.schema import formats
from cronfan_tools.testing import Harness
from tests import servers
from tests.connections.kit import sql
from tests.faults.conftest import deploy

__all__ = ["deploy"]


@pytest.fixture
def cleanup(new_database):
    """Closes what a test has opened, before its databases are dropped."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def app():
    return App()


@pytest.fixture
def harness_on(app, new_database, shared_server, cleanup):
    """Gives a harness for `app`, with an empty table `effects`, on a URL or on a new database of the kind named."""

    def create(where):
        if where == "pgbouncer":
            pooler = cleanup.enter_context(servers.PgBouncer(shared_server("postgres")))
            where = pooler.url_for(new_database("postgres", migrated=True))
        harness = cleanup.enter_context(Harness(app, where if "://" in where else new_database(where, migrated=True)))
        sql(harness.database, "CREATE TABLE effects (item varchar(40))")
        return harness

    return create


@pytest.fixture
def open_database(cleanup):
    """Gives a Database as a command has it, or with `owner` as a service has it. Other keywords are settings."""

    def create(url, *, owner=None, migrate=False, **settings):
        database = Database(load_settings(database_url=url, **settings), owner=owner, create=migrate)
        cleanup.enter_context(closing(database))
        if migrate:
            formats.migrate(database)
        return database

    return create


@pytest.fixture
def proxy_to(shared_server, cleanup):
    return lambda kind: cleanup.enter_context(servers.Proxy(shared_server(kind).port))


@pytest.fixture
def small_disk():
    """A folder on a file system of 32 MB, which any user may write."""
    with servers.SmallDisk(megabytes=32) as disk:
        yield disk
