"""`enqueue` under settings that the app or its database has chosen."""

import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from cronfan import App
from tests.connections.kit import apps_engine, kinds, name_of, sql, states
from tests.support.waiting import wait_for


@pytest.fixture
def work(app):
    return app.job("work")(lambda ctx: None)


@pytest.mark.parametrize("level", ["serializable", "repeatable read"])
def test_racing_keys_raise_nothing_under_a_stricter_default_isolation(app, work, new_database, open_database, level):
    url = new_database("postgres")
    sql(open_database(url), f"ALTER DATABASE {name_of(url)} SET default_transaction_isolation = '{level}'")
    app.database = open_database(url, migrate=True)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: work.enqueue(key=number // 4), range(400)))

    assert sum(each.created for each in results) == len({each.id for each in results}) == 100


@pytest.mark.parametrize(
    ("schema", "parameters"),
    [("jobs", "options=-csearch_path%3Djobs"), ("jobs", "currentSchema=jobs"), ("Our: 'jobs' 5%", "schema={}")],
)
def test_an_item_lands_in_cronfans_schema_whatever_the_callers_search_path(
    work, harness_on, new_database, open_database, schema, parameters
):
    url = new_database("postgres")
    other = open_database(url, migrate=True)
    sql(other, f'CREATE SCHEMA "{schema.replace("%", "%%")}"')
    harness = harness_on(f"{url}?{parameters.format(quote(schema))}")

    for path in ("public", "pg_catalog"):
        with apps_engine(url).begin() as connection:
            connection.execute(text(f"SET LOCAL search_path = {path}"))
            assert [work.enqueue(key=path, session=connection).created for _ in range(2)] == [True, False]
            assert connection.scalar(text("SHOW search_path")) == path
    harness.drain()

    assert states(harness, "work") == {"public": ("done", 1), "pg_catalog": ("done", 1)}
    assert sql(other, "SELECT count(*) FROM public.cronfan_items") == [(0,)]


def test_an_app_that_passes_its_session_needs_no_driver_of_cronfans(new_database, open_database, monkeypatch):
    database = open_database(url := new_database("postgres"), migrate=True)
    work = App(database_url=url).job("work")(lambda ctx: None)

    with apps_engine(url).begin() as connection, monkeypatch.context() as patch:
        patch.setitem(sys.modules, "psycopg.pq", None)
        work.enqueue(key="a", session=connection)

    assert sql(database, "SELECT key FROM cronfan_items") == [("a",)]


@pytest.mark.ci
def test_a_racing_key_leaves_a_caller_under_mariadbs_snapshot_isolation_its_transaction(work, harness_on, new_database):
    harness = harness_on(url := new_database("mariadb"))

    with apps_engine(url, isolation_level="REPEATABLE READ").begin() as connection:
        # The default from MariaDB 11.6.2 on.
        connection.execute(text("SET SESSION innodb_snapshot_isolation = ON"))
        connection.execute(text("INSERT INTO effects VALUES ('order')"))
        connection.execute(text("SELECT count(*) FROM cronfan_items"))
        first = work.enqueue(key="a")
        second = work.enqueue(key="a", session=connection)
        assert connection.scalar(text("SELECT @@innodb_snapshot_isolation")) == 1

    assert (second.id, second.created) == (first.id, False)
    assert sql(harness.database, "SELECT item FROM effects") == [("order",)]


@kinds("mariadb", long=["postgres", "mysql"])
def test_a_deadlock_that_aborts_the_callers_transaction_reaches_the_caller(work, harness_on, new_database, kind):
    harness = harness_on(url := new_database(kind))
    holding = []

    def cross(mine, theirs):
        try:
            with apps_engine(url).begin() as connection:
                connection.execute(text("INSERT INTO effects VALUES (:key)"), {"key": mine})
                holding.append(work.enqueue(key=mine, session=connection))
                wait_for(lambda: len(holding) == 2)
                work.enqueue(key=theirs, session=connection)
        except DBAPIError as error:
            assert "deadlock" in str(error).lower()
            return []
        return [(mine,)]

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(cross, "ab", "ba")

    assert len(first + second) == 1
    assert sql(harness.database, "SELECT item FROM effects") == first + second
