"""System checks, which `manage.py check`, `migrate`, `runserver` and `test` run."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from django.core import checks
from django.db import connections

from cronfan import ConfigError
from cronfan_tools.django import app


def check_jobs(**_: Any) -> Iterator[Any]:
    """Otherwise only the services would find these errors, after the deploy."""
    try:
        app.definitions()
    except ConfigError as error:
        yield checks.Error(str(error), id="cronfan.E001")


def check_driver(**_: Any) -> Iterator[Any]:
    if not find_spec("psycopg2") or not any(each.vendor == "postgresql" for each in connections.all()):
        return
    if find_spec("psycopg"):
        change, remedy = "Django uses psycopg 3, which cronfan needs, and no longer psycopg2.", "uninstall psycopg2"
    else:
        change, remedy = "cronfan needs psycopg 3, which moves Django off psycopg2.", "install cronfan[postgres]"
    hint = f"Change `IN %s` in raw SQL to `= ANY(%s)` with a list, replace imports of psycopg2, and then {remedy}."
    yield checks.Warning(change, hint=hint, id="cronfan.W001")
