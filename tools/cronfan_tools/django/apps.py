"""What Django does for cronfan when it starts, migrates and flushes a test's database."""

from functools import partial
from typing import Any

from django.apps import AppConfig
from django.core import checks, mail
from django.core.management import CommandError
from django.db import DEFAULT_DB_ALIAS
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from cronfan.errors import SetupError
from cronfan.store.schema import formats
from cronfan_tools.django import app
from cronfan_tools.django.checks import check_driver, check_jobs


class CronfanConfig(AppConfig):
    name = "cronfan_tools.django"
    label = "cronfan"

    def ready(self) -> None:
        post_migrate.connect(_migrate, sender=self)
        connection_created.connect(_join_flushes)
        checks.register(check_jobs, "cronfan")
        checks.register(check_driver, "cronfan")


def _migrate(using: str = DEFAULT_DB_ALIAS, **_: Any) -> None:
    if using == DEFAULT_DB_ALIAS:
        try:
            formats.migrate(app.database)
        except SetupError as error:
            raise CommandError(error) from None


def _join_flushes(connection: Any, **_: Any) -> None:
    """A test's flush empties only the tables of models, and sends no signal under `serialized_rollback`."""
    # Mail has an outbox only in tests.
    if connection.alias == DEFAULT_DB_ALIAS and hasattr(mail, "outbox"):
        connection.ops.execute_sql_flush = partial(_flush, connection.ops)


def _flush(operations: Any, statements: list[str]) -> None:
    type(operations).execute_sql_flush(operations, statements)
    formats.empty(app.database)
