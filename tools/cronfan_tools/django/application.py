"""The one app of a Django project. Its database is Django's, and so the test database in tests."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack, overload

import django
from asgiref.sync import sync_to_async
from django.apps import apps
from django.conf import settings as django_settings
from django.db import connection
from django.db.models import Manager, QuerySet
from django.utils.module_loading import autodiscover_modules

from cronfan import App, ConfigError, Duration, Job, UsageError
from cronfan.app import BatchJobDecorator, JobDecorator
from cronfan.model.definition import Definition
from cronfan.model.handler import Handler
from cronfan.model.options import JobOptions
from cronfan.settings import Settings, load_settings
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Clock
from cronfan_tools.django import connections, querysets
from cronfan_tools.django.atomic import run_atomically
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
        return own if self._in_command and not connection.in_atomic_block else borrowed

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
    def job(self, name: str, *, atomic: bool = False, **options: Unpack[JobOptions]) -> JobDecorator: ...
    @overload
    def job(
        self, name: str, *, batch: int, batch_wait: Duration = 0, atomic: bool = False, **options: Unpack[JobOptions]
    ) -> BatchJobDecorator: ...

    def job(self, name: str, *, atomic: bool = False, **options: Any) -> Any:
        """With `atomic`, the ORM's writes to the default database commit together with the item, exactly once."""
        register = super().job(name, **options)

        def register_atomic(handler: Callable[..., Any], /) -> Job[Any]:
            if Handler(name, handler, batch="batch" in options).is_async:
                raise ConfigError(
                    f"job {name!r}: Django has no transactions in async code, so atomic needs a plain def"
                )
            job: Job[Any] = register(handler)
            job._handler.transaction = lambda call, complete: run_atomically(self._databases()[1], call, complete)
            return job

        return register_atomic if atomic else register

    def _databases(self) -> tuple[Database, BorrowedDatabase]:
        """Looked up each time, since a test runner renames Django's database after the app is made."""
        url = database_url(connection.vendor, connection.settings_dict)
        given = {name.lower(): value for name, value in getattr(django_settings, "CRONFAN", {}).items()}
        if (known := self._known) is None or known[0] != (url, given, self._clock):
            if "database_url" in given:
                raise ConfigError('Remove DATABASE_URL from the CRONFAN setting: cronfan uses DATABASES["default"]')
            settings = load_settings(**given, database_url=url)
            borrowed = BorrowedDatabase(settings, clock=self._clock)
            known = self._known = (url, given, self._clock), Database(settings), borrowed
        return known[1:]

    def _add(self, name: str, handler: Handler, definition: Definition) -> Job[Any]:
        if handler.is_async:
            handler.function = connections.around_async(handler.function)
        return super()._add(name, handler, definition)

    def _configure(self, settings: dict[str, Any]) -> None:
        """Django's settings may not be loaded yet."""

    def _loaded_by_command(self) -> None:
        if not apps.ready:
            django.setup()
        self._in_command = self._clock is None

    async def _off_loop(self, function: Callable[[], T]) -> T:
        result: T = await sync_to_async(function)()
        return result

    def _as_items(self, listed: Any, after: Any, page_size: int, *, grouped: bool) -> Any:
        if isinstance(listed, QuerySet | Manager):
            return querysets.page_through(listed.all(), after, page_size, grouped=grouped)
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


app = DjangoApp()
