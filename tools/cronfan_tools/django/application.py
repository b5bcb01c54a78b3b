"""The one app of a Django project. Its database is Django's, and so the test database in tests."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, Unpack, overload
from zoneinfo import ZoneInfo

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings as django_settings
from django.db import DEFAULT_DB_ALIAS, connection
from django.db.models.manager import BaseManager
from django.db.models.query import QuerySet, RawQuerySet
from django.utils.module_loading import autodiscover_modules

from cronfan import App, ConfigError, Duration, Job, UsageError
from cronfan.app import BatchJobDecorator, JobDecorator
from cronfan.hooks import is_hook
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.model.options import JobOptions, outage_classes
from cronfan.runtime.command import Command
from cronfan.settings import Settings, load_settings
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Clock
from cronfan_tools.django import connections, other_databases, querysets
from cronfan_tools.django.atomic import NO_ASYNC, refuse_awaitable, run_atomically
from cronfan_tools.django.borrowed import BorrowedDatabase
from cronfan_tools.django.database_url import database_url

T = TypeVar("T")


class DjangoApp(App):
    """The project's own code reaches cronfan's tables through Django's connection.

    cronfan's commands and services open connections of their own, which have deadlines and can listen.
    """

    def __init__(self) -> None:
        super().__init__()
        self._in_command = self._found_jobs = False
        self._clock: Clock | None = None
        self._known: tuple[object, Database, BorrowedDatabase] | None = None
        self.around_item(connections.around_item)

    @property
    def settings(self) -> Settings:  # type: ignore[override]
        return self._databases()[0].settings

    @property
    def database(self) -> Database:
        own, borrowed = self._databases()
        is_alone = self._in_command and not connection.in_atomic_block and not other_databases.any_transaction()
        return own if is_alone else borrowed

    @property
    def jobs(self) -> Mapping[str, Job[Any]]:
        if not self._found_jobs and apps.ready:
            autodiscover_modules("jobs")
            if django.VERSION >= (6,):
                from django.tasks import task_backends

                # Each of cronfan's backends defines its jobs as it is made.
                task_backends.all()
            self._found_jobs = True
        return super().jobs

    @overload
    def job(self, name: str, *, atomic: bool | None = None, **options: Unpack[JobOptions]) -> JobDecorator: ...
    @overload
    def job(
        self,
        name: str,
        *,
        batch: int,
        batch_wait: Duration = 0,
        atomic: bool | None = None,
        **options: Unpack[JobOptions],
    ) -> BatchJobDecorator: ...

    def job(self, name: str, *, atomic: bool | None = None, **options: Any) -> Any:
        """With `atomic`, the ORM's writes to the default database commit together with the item, exactly once."""
        definition, outage = self._define(name, options), outage_classes(options.get("outage"))

        def register(function: Callable[..., Any], /) -> Job[Any]:
            handler = Handler(name, function, outage=outage, batch=bool(definition.batch), atomic=atomic)
            return self._add(name, handler, definition)

        return register

    def _databases(self) -> tuple[Database, BorrowedDatabase]:
        """Looked up each time, since a test runner renames Django's database after the app is made."""
        database = django.db.connections.settings[DEFAULT_DB_ALIAS]
        given = _given_settings()
        inputs = repr(database), given, self._clock
        if (known := self._known) is None or known[0] != inputs:
            settings = load_settings(**given, database_url=database_url(connection.vendor, database))
            known = self._known = inputs, Database(settings), BorrowedDatabase(settings, clock=self._clock)
        return known[1:]

    def _define(self, name: str, options: Mapping[str, Any]) -> Definition:
        definition = super()._define(name, options)
        if options.get("schedule") is not None and options.get("timezone") is None and definition.timezone == "UTC":
            self._default_timezone(name)
        return definition

    def _default_timezone(self, job: str) -> str:
        zone = django_settings.TIME_ZONE
        # Only a zone whose offset never changes has one without a date.
        if zone and ZoneInfo(zone).utcoffset(None) == timedelta(0):
            return "UTC"
        raise ConfigError(
            f"job {job!r}: TIME_ZONE is {zone!r}, so a schedule must say whose clock it follows: "
            f'give timezone="{zone or "Area/City"}", or timezone="UTC"'
        )

    def _add(self, name: str, handler: Handler, definition: Definition) -> Job[Any]:
        if self._is_atomic(name, handler):
            handler.transaction = lambda call, complete: run_atomically(self._databases()[1], call, complete)
            handler.around_awaitable = refuse_awaitable
        else:
            handler.around_awaitable = connections.on_own_thread
        return super()._add(name, handler, definition)

    def _is_atomic(self, name: str, handler: Handler) -> bool:
        atomic, whose = handler.atomic, f"{'hook' if is_hook(name) else 'job'} {name!r}"
        if atomic is None and not handler.is_async and not isinstance(handler.function, Command):
            # Not from `self.settings`: while tests are imported, Django's database may be one that cronfan refuses.
            atomic = load_settings(**_given_settings(), database_url="sqlite:///unused").atomic
            if atomic is None and not is_hook(name):
                raise ConfigError(
                    f"{whose}: give atomic=True, so that its ORM writes commit with the item, exactly once; or "
                    "atomic=False, so that each commits at once and a retry repeats it. The setting CRONFAN_ATOMIC "
                    "says it for all jobs"
                )
        if not isinstance(atomic, bool | None):
            raise ConfigError(f"{whose}: atomic must be True or False, not {atomic!r}")
        if atomic and handler.is_async:
            raise ConfigError(f"{whose}: {NO_ASYNC}")
        if atomic and not django.db.connections.settings[DEFAULT_DB_ALIAS]["AUTOCOMMIT"]:
            raise ConfigError(f'{whose}: atomic=True could never commit. Remove AUTOCOMMIT from DATABASES["default"]')
        return bool(atomic)

    def _configure(self, settings: dict[str, Any]) -> None:
        """Django's settings may not be loaded yet."""

    def _loaded_by_command(self) -> None:
        if not apps.ready:
            django.setup()
        self._in_command = self._clock is None

    def _serving(self, database: Database) -> None:
        connections.adopt(database)

    def _after_scan(self) -> None:
        connections.after_scan()

    def _in_transaction(self) -> bool:
        """That of `atomic=True` counts, or an item could outlast a Snooze that rolled back the row which it names."""
        other_databases.refuse_open_transaction()
        return other_databases.depth(connection) > 0

    def _detached_database(self) -> Database:
        if not other_databases.any_transaction():
            return self.database
        own = self._databases()[0]
        if self._clock or (other_databases.depth(connection) and not own.dialect.concurrent_writers):
            raise UsageError(
                "Inside Django's transaction, detached=True needs a second connection, which neither SQLite nor the "
                "test harness allows. Enqueue outside the transaction"
            )
        return own

    async def _off_loop(self, function: Callable[[], T]) -> T:
        result: T = await sync_to_async(function)()
        return result

    def _as_items(self, listed: Any, after: Any, page_size: int, *, grouped: bool) -> Any:
        if isinstance(listed, QuerySet | RawQuerySet | BaseManager):
            return querysets.page_through(listed, after, page_size, grouped=grouped)
        return listed

    @contextmanager
    def _under_test(self, database_url: str | None, clock: Clock) -> Iterator[Database]:
        if database_url:
            raise UsageError("The harness of a Django app takes no database_url: it uses Django's test database")
        outer, self._clock = self._clock, clock
        try:
            yield self._databases()[1]
        finally:
            self._clock = outer


def _given_settings() -> dict[str, Any]:
    given = {name.lower(): value for name, value in getattr(django_settings, "CRONFAN", {}).items()}
    if "database_url" in given:
        raise ConfigError('Remove DATABASE_URL from the CRONFAN setting: cronfan uses DATABASES["default"]')
    return {"atomic": getattr(django_settings, "CRONFAN_ATOMIC", None)} | given


app = DjangoApp()
