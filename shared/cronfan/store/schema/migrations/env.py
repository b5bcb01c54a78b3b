"""Alembic's entry point. `formats.migrate` hands it a connection that holds the migration lock."""

from alembic import context

from cronfan.store.schema.formats import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
