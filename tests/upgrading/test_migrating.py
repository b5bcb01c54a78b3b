"""What `cronfan migrate` does to tables that are in use."""

import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cronfan.store import schema, tables
from cronfan.store.dialects.interface.driver import Begin
from tests.support.setups import setups
from tests.upgrading.releases import effects, once_each

BUSY = """
@app.job("bill", retry=Retry(attempts=1), concurrency=4)
def bill(ctx):
    work(ctx)
    mail.enqueue(key=ctx.key, session=ctx.session)
    time.sleep(0 if flag("migrated") else 0.02)

@bill.items
def customers(scan):
    yield from (Item(key) for key in range(600))

@app.job("mail", retry=Retry(attempts=1))
def mail(ctx):
    work(ctx)

app.job("tick", schedule=timedelta(seconds=1), catch_up="none")(lambda ctx: None)
"""


@setups()
def test_migrating_under_load_succeeds_and_loses_no_item(releases, setup):
    system, old, new = releases(setup, BUSY)
    old.start_scheduler()
    for _ in range(2):
        old.start_worker()
    old.run("run", "bill", "--period", "january")
    system.wait_for(lambda: old.started("mail"))

    new.run("migrate")

    assert system.count("bill", "queued") > 0
    system.set_flag("migrated")
    system.wait_for(
        lambda: system.count("mail", "done") + system.count("mail", "dead") + system.count("bill", "dead") == 600, 120
    )
    if setup.startswith(("mysql", "mariadb")) and system.count("bill", "dead"):
        # These servers end a transaction that has read a table, and writes to it while ALTER TABLE waits for it.
        errors = system.sql("SELECT last_error FROM cronfan_items WHERE state = 'dead'")
        assert all("Deadlock found" in error for (error,) in errors)
        new.run("retry", "bill")
        system.wait_for_count("mail", "done", 600)
    assert effects(system) == sorted(once_each("bill", "january", range(600)) + once_each("mail", "", range(600)))


@setups("postgres", also=["mysql", "mariadb"])
def test_a_migration_that_waits_for_an_open_transaction_lets_others_pass(releases, setup):
    system, old, new = releases(setup, "app.job('export')(lambda ctx: None)")

    with system.app.database.engine(Begin.HANDLER).begin() as forgotten:
        forgotten.exec_driver_sql("UPDATE cronfan_items SET attempts = 0 WHERE id = 0")
        migration = new.start("migrate")
        system.wait_for(lambda: "open transaction" in migration.log, 30)
        assert old.json("enqueue", "export")["created"]
        assert migration.process.poll() is None

    assert migration.process.wait(60) == 0
    assert schema.revision(system.app.database) == schema.REVISION


@setups(also=["mysql", "mariadb"])
def test_a_migration_that_was_cut_short_runs_again(releases, setup):
    """These servers commit each DDL statement, so a part of the new schema can exist under the old revision."""
    system, _, new = releases(setup, "")
    new.run("migrate")
    system.sql("ALTER TABLE cronfan_items DROP COLUMN result")
    system.sql("DROP INDEX cronfan_audit_by_job ON cronfan_audit")
    system.sql("DROP TABLE cronfan_links")
    system.sql("UPDATE cronfan_version SET version_num = '0001'")

    new.run("migrate")

    with system.app.database.read() as tx:
        context = MigrationContext.configure(tx.connection, opts={"version_table": schema.VERSION_TABLE})
        assert [(change, table.name) for change, table in compare_metadata(context, tables.metadata)] == [
            ("remove_table", "effects")
        ]


@pytest.mark.long
def test_a_million_items_are_not_rewritten(releases):
    system, _, _ = releases("postgres", "")
    system.sql(
        "INSERT INTO cronfan_items (run_id, job, key, state, payload, created_at, due_at)"
        " SELECT 0, 'export', n::text, 'queued', '{}', now(), now() FROM generate_series(1, 1000000) n"
    )
    files = "SELECT relname, relfilenode FROM pg_class WHERE relname LIKE 'cronfan_items%' ORDER BY relname"
    before, began = system.sql(files), time.monotonic()

    assert schema.migrate(system.app.database) == "0001"

    print(f"Measured: migrated in {time.monotonic() - began:.2f} s")
    assert system.sql(files) == before
    assert system.sql("SELECT count(*) FROM cronfan_items WHERE generation = 0 AND NOT stopping") == [(1_000_000,)]
