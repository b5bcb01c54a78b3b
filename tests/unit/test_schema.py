import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy.exc import DBAPIError

from cronfan import App
from cronfan.errors import SetupError
from cronfan.store.db.database import Database
from cronfan.store.schema import formats, tables


@pytest.fixture
def database(database_url):
    database = Database(App(database_url=database_url).settings, create=True)
    yield database
    database.close()


def test_migrations_give_the_declared_schema(database):
    with pytest.raises(SetupError, match="cronfan migrate"):
        formats.check(database)

    assert [formats.migrate(database), formats.migrate(database)] == [None, formats.FORMAT]

    with database.read() as tx:
        context = MigrationContext.configure(tx.connection, opts={"version_table": formats.VERSION_TABLE})
        assert compare_metadata(context, tables.metadata) == []
        with pytest.raises(DBAPIError, match="cronfan_items_state"):
            row = {"run_id": 0, "created_at": tx.now, "due_at": tx.now, "job": "a", "key": "k", "payload": "1"}
            tx.execute(tables.items.insert().values(state="lost", **row))


def test_the_named_revision_is_the_newest():
    config = Config()
    config.set_main_option("script_location", "cronfan.store.schema:migrations")

    assert ScriptDirectory.from_config(config).get_heads() == [f"#{formats.FORMAT}"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mysql"])
def test_migrate_is_safe_to_run_twice_at_once(new_system, kind):
    system = new_system(kind, app=None)

    commands = [system.start("migrate") for _ in range(2)]

    assert [command.process.wait(120) for command in commands] == [0, 0]
    assert system.sql("SELECT term FROM cronfan_lease") == [(0,)]
