"""Speed comes from batching, so the statements are counted. Unbatched, 1,000 items would take over 2,000."""

import pytest

from tests.servers import Postgres

ITEMS = 50_000
JOBS = f"""
@app.job("trivial")
def trivial(ctx, number: int):
    pass

@trivial.items
def numbers(scan):
    return (Item(number, number) for number in range({ITEMS}))
"""


@pytest.fixture(scope="module")
def counting_postgres():
    with Postgres({"shared_preload_libraries": "pg_stat_statements"}) as postgres:
        yield postgres


@pytest.mark.parametrize("setup", ["postgres", "postgres+rabbitmq"])
def test_a_large_run_is_stored_claimed_and_completed_in_batches(counting_postgres, new_system, setup):
    system = new_system(setup, database_url=counting_postgres.create_database(), lease_seconds=None)
    system.deploy(JOBS)["trivial"].run("large")
    system.sql("CREATE EXTENSION pg_stat_statements")
    system.start("scheduler")
    system.start("worker", "--processes", "2")

    system.wait_for(lambda: system.sql("SELECT state FROM cronfan_runs") == [("succeeded",)], 200, every=0.5)

    def per_thousand(pattern):
        this_database = "dbid = (SELECT oid FROM pg_database WHERE datname = current_database())"
        query = f"SELECT sum(calls) FROM pg_stat_statements WHERE {this_database} AND query LIKE :pattern"
        return system.sql(query, {"pattern": pattern})[0][0] * 1000 / ITEMS

    assert system.runs("trivial")[0].counts.done == ITEMS
    assert per_thousand("%INSERT INTO %cronfan_items (%") <= 2
    assert per_thousand("%claimed AS%") <= 40
    assert per_thousand("%completed AS%") <= 40
    # Time limits and other settings travel in one message with their statement, so they cost no round trip.
    assert per_thousand("%") - per_thousand("SET %") <= 120
