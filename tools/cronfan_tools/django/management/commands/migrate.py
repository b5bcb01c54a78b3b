"""`manage.py migrate`, whose `--check` and `--plan` also cover cronfan's tables."""

from typing import Any

from django.apps import apps
from django.core.management import CommandError, find_commands, load_command_class
from django.db import DEFAULT_DB_ALIAS

from cronfan.errors import SetupError
from cronfan.store.schema import formats
from cronfan_tools.django import app


def _replaced_command() -> Any:
    """Django's, or that of an app further down in INSTALLED_APPS."""
    configs = list(apps.get_app_configs())
    later = configs[configs.index(apps.get_app_config("cronfan")) + 1 :]
    owners = (each.name for each in later if "migrate" in find_commands(f"{each.path}/management"))
    return type(load_command_class(next(owners, "django.core"), "migrate"))


class Command(_replaced_command()):  # type: ignore[misc]
    def handle(self, *arguments: Any, **options: Any) -> Any:
        output = super().handle(*arguments, **options)
        only_looks = options.get("check_unapplied") or options.get("plan")
        if only_looks and options["database"] == DEFAULT_DB_ALIAS and not options["app_label"]:
            try:
                formats.check(app.database)
            except SetupError:
                pending = "cronfan's tables are missing or out of date. `manage.py migrate` will see to them."
                if options["check_unapplied"]:
                    raise CommandError(pending) from None
                self.stdout.write(pending)
        return output
