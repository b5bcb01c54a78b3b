"""What the tests of connections share."""

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.pool import NullPool

from cronfan.model import urls


def kinds(*usual, long=()):
    """Parametrize `kind`, the database."""
    return pytest.mark.parametrize("kind", [*usual, *(pytest.param(each, marks=pytest.mark.long) for each in long)])


def sql(database, statement):
    with database.engine().connect() as connection:
        result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


def apps_engine(url, **options):
    """An engine of the app's own, which cronfan has not set up."""
    return create_engine(urls.database_url(url), poolclass=NullPool, **options)


def write(ctx):
    ctx.session.execute(text("INSERT INTO effects VALUES (:key)"), {"key": ctx.key})


def written(harness):
    return sorted(key for (key,) in sql(harness.database, "SELECT item FROM effects"))


def states(harness, job):
    return {item.key: (item.state, item.attempts) for item in harness.items(job)}


def name_of(url):
    return urls.database_url(url).database
