"""What `cronfan migrate` does to tables that are in use."""

import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from cronfan.store.dialects.interface.driver import Begin
from cronfan.store.schema import formats, tables
from tests.support.setups import setups


@setups("postgres", also=["mysql", "mariadb"])
def test_a_migration_that_waits_for_an_open_transaction_lets_others_pass(releases, setup):
    system, old, new = releases(setup, "app.job('export')(lambda ctx: None)")

    with system.app.database.engine(Begin.HANDLER).begin() as forgotten:
        forgotten.exec_driver_sql("UPDATE cronfan_items SET attempts = 0 WHERE id = 0")
        migration = new.start("migrate")
        system.wait_for(lambda: "open transaction" in migration.log, 30)
        # As an app does. The old command also looks for a scheduler, in a table that MySQL has renamed by now.
        old.run_python("assert app.jobs['export'].enqueue().created")
        assert migration.process.poll() is None

    assert migration.process.wait(60) == 0
    assert formats.stored(system.app.database) == formats.FORMAT
    assert system.count("export", "queued") == 1


@setups(also=["mysql", "mariadb"])
def test_a_migration_that_was_cut_short_runs_again(releases, setup):
    """These servers commit each DDL statement, so a part of the new schema can exist under the old format."""
    system, _, new = releases(setup, "")
    new.run("migrate")
    system.sql("RENAME TABLE cronfan_heartbeats TO cronfan_workers")
    system.sql("ALTER TABLE cronfan_jobs ADD COLUMN fenced boolean NOT NULL DEFAULT false")
    system.sql("UPDATE cronfan_version SET version_num = '0002'")

    new.run("migrate")

    with system.app.database.read() as tx:
        context = MigrationContext.configure(tx.connection, opts={"version_table": formats.VERSION_TABLE})
        assert [(change, table.name) for change, table in compare_metadata(context, tables.metadata)] == [
            ("remove_table", "effects")
        ]


@pytest.mark.long
def test_a_million_items_are_not_rewritten(releases):
    system, _, _ = releases("postgres", "", 1)
    with system.app_engine().begin() as connection:
        connection.exec_driver_sql(
            "INSERT INTO cronfan_items (run_id, job, key, state, payload, created_at, due_at)"
            " SELECT 0, 'export', n::text, 'queued', '{}', now(), now() FROM generate_series(1, 1000000) n"
        )
    files = "SELECT relname, relfilenode FROM pg_class WHERE relname LIKE 'cronfan_items%' ORDER BY relname"
    before, began = system.sql(files), time.monotonic()

    assert formats.migrate(system.app.database) == 1

    print(f"Measured: migrated in {time.monotonic() - began:.2f} s")
    after = dict(system.sql(files))
    assert after.pop("cronfan_items_by_group") and after == dict(before)
    assert system.sql("SELECT reltuples FROM pg_class WHERE relname = 'cronfan_items_by_group'") == [(0,)]
    assert system.sql("SELECT count(*) FROM cronfan_items WHERE generation = 0 AND NOT stopping") == [(1_000_000,)]
