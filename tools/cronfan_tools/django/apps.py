"""What Django does for cronfan when it starts and migrates."""

from typing import Any

from django.apps import AppConfig
from django.core import mail
from django.db import DEFAULT_DB_ALIAS
from django.db.models.signals import post_migrate

from cronfan.store import schema
from cronfan_tools.django import app


class CronfanConfig(AppConfig):
    name = "cronfan_tools.django"
    label = "cronfan"

    def ready(self) -> None:
        post_migrate.connect(_migrate, sender=self)


def _migrate(using: str = DEFAULT_DB_ALIAS, **details: Any) -> None:
    if using != DEFAULT_DB_ALIAS:
        return
    schema.migrate(app.database)
    # A flush sends this signal with no plan, and mail has an outbox only in tests. Django empties just its own tables.
    if "plan" not in details and hasattr(mail, "outbox"):
        schema.empty(app.database)
