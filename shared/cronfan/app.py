"""The app: settings, and the jobs that are defined on them."""

import asyncio
import importlib
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from inspect import isgeneratorfunction
from os import PathLike
from typing import Any, Protocol, TypeVar, Unpack, overload

from sqlalchemy.orm import Session

from cronfan.context import Context
from cronfan.durations import Duration
from cronfan.errors import ConfigError
from cronfan.hooks import DEAD_HOOK, DeadItem, Event, hook_handler, is_hook
from cronfan.job import Job
from cronfan.model import followers
from cronfan.model.definition import Definition, Limit
from cronfan.model.handler import Handler
from cronfan.model.options import HookOptions, JobOptions, define, define_hook, define_limit, outage_classes
from cronfan.runtime.command import Command
from cronfan.settings import Settings, load_settings
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Clock

Payload = TypeVar("Payload")
Result = TypeVar("Result")
DeadHook = TypeVar("DeadHook", bound=Callable[[Context, DeadItem], Any])
Wrapper = TypeVar("Wrapper", bound=Callable[[Context], Any])


class JobDecorator(Protocol):
    @overload
    def __call__(self, handler: Callable[[Context, Payload], Awaitable[Result]], /) -> Job[Payload, Result]: ...
    @overload
    def __call__(self, handler: Callable[[Context, Payload], Result], /) -> Job[Payload, Result]: ...
    @overload
    def __call__(self, handler: Callable[[Context], Awaitable[Result]], /) -> Job[None, Result]: ...
    @overload
    def __call__(self, handler: Callable[[Context], Result], /) -> Job[None, Result]: ...


class BatchJobDecorator(Protocol):
    @overload
    def __call__(
        self, handler: Callable[[Context, list[Payload]], Awaitable[list[Result]]], /
    ) -> Job[Payload, Result]: ...
    @overload
    def __call__(self, handler: Callable[[Context, list[Payload]], list[Result]], /) -> Job[Payload, Result]: ...
    @overload
    def __call__(
        self, handler: Callable[[Context, list[Payload]], Awaitable[None] | None], /
    ) -> Job[Payload, None]: ...
    @overload
    def __call__(self, handler: Callable[[Context], object], /) -> Job[None, Any]: ...


class App:
    """Reads the CRONFAN_* variables, over which keyword arguments win. It connects only when it must."""

    settings: Settings

    def __init__(
        self, *, include: Iterable[str] = (), session_factory: Callable[..., Session] | None = None, **settings: Any
    ) -> None:
        self._configure(settings)
        self.session_factory = session_factory or Session
        self._wrappers: list[Callable[[Context], AbstractContextManager[Any]]] = []
        self._to_import = [include] if isinstance(include, str) else list(include)
        self._limits: dict[str, Limit] = {}
        self._jobs: dict[str, Job[Any]] = {}
        self._drain: Callable[[], None] | None = None
        """Set by the test kit, where `job.wait` has to do the work that it waits for."""

    @cached_property
    def database(self) -> Database:
        return Database(self.settings)

    @property
    def jobs(self) -> Mapping[str, Job[Any]]:
        """Every job by name, those behind hooks too."""
        # Imported this late because the included modules import the app themselves.
        while self._to_import:
            importlib.import_module(self._to_import[0])
            del self._to_import[:1]
        return self._jobs

    def definitions(self) -> dict[str, Definition]:
        """The definitions to store, once every job is known."""
        jobs = self.jobs
        dead_hook = DEAD_HOOK if DEAD_HOOK in jobs else None
        definitions = {
            name: job.definition if is_hook(name) else replace(job.definition, dead_hook=dead_hook)
            for name, job in jobs.items()
        }
        followers.check_all(definitions)
        return definitions

    @overload
    def job(self, name: str, **options: Unpack[JobOptions]) -> JobDecorator: ...
    @overload
    def job(
        self, name: str, *, batch: int, batch_wait: Duration = 0, **options: Unpack[JobOptions]
    ) -> BatchJobDecorator: ...

    def job(self, name: str, **options: Any) -> Any:
        """Make the decorated function the handler of a job. With `batch`, it gets a list of payloads."""
        definition, outage = define(name, options), outage_classes(options.get("outage"))

        def register(handler: Callable[..., Any], /) -> Job[Any]:
            return self._add(name, Handler(name, handler, outage=outage, batch=bool(definition.batch)), definition)

        return register

    def command(
        self,
        name: str,
        command: str | Sequence[str | PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | PathLike[str] | None = None,
        stdin: str | None = None,
        **options: Unpack[JobOptions],
    ) -> Job[Any]:
        """Make a job whose handler is a program: a shell string, or a list of arguments."""
        definition = define(name, options)
        if definition.result:
            raise ConfigError(f"job {name!r}: a command has no result; a job that follows it gets its payload")
        if definition.batch:
            raise ConfigError(f"job {name!r}: a command runs once for each item, and takes no batch")
        program = Command(name, command, env=env, cwd=cwd, stdin=stdin)
        return self._add(name, Handler(name, program, outage=outage_classes(options.get("outage"))), definition)

    def limit(self, name: str, rate: str | None = None, concurrency: int | None = None) -> Limit:
        """Make a limit for several jobs to share, across all workers. An outage holds all of them."""
        limit = define_limit(name, rate, concurrency)
        if self._limits.setdefault(name, limit) != limit:
            raise ConfigError(f"limit {name!r} is defined twice, with different figures")
        return limit

    @overload
    def on_dead(self, hook: DeadHook) -> DeadHook: ...
    @overload
    def on_dead(self, **options: Unpack[HookOptions]) -> Callable[[DeadHook], DeadHook]: ...

    def on_dead(self, hook: Any = None, **options: Unpack[HookOptions]) -> Any:
        """Register a function to run, on a worker, each time an item dies."""
        definition = define_hook(DEAD_HOOK, options)

        def register(hook: DeadHook) -> DeadHook:
            self._add(DEAD_HOOK, Handler(DEAD_HOOK, hook_handler(hook), Event[DeadItem]), definition)
            return hook

        return register if hook is None else register(hook)

    def around_item(self, wrapper: Wrapper) -> Wrapper:
        """Register a context manager, or a generator that yields once, to wrap each handler call."""
        self._wrappers.append(contextmanager(wrapper) if isgeneratorfunction(wrapper) else wrapper)
        return wrapper

    def _add(self, name: str, handler: Handler, definition: Definition) -> Job[Any]:
        if name in self._jobs:
            raise ConfigError(f"{'hook' if is_hook(name) else 'job'} {name!r} is defined twice")
        if definition.result:
            handler.check_result_type()
        if definition.after_all:
            followers.check_follower(name, lambda other: definition if other == name else self._definition_of(other))
        job = self._jobs[name] = Job(self, name, handler, definition)
        return job

    def _definition_of(self, name: str) -> Definition | None:
        return self._jobs[name].definition if name in self._jobs else None

    # The app for Django does each of the following in its own way.

    def _configure(self, settings: dict[str, Any]) -> None:
        self.settings = load_settings(**settings)

    def _loaded_by_command(self) -> None:
        """This process is one of cronfan's commands or services, and not the user's own program."""

    async def _off_loop(self, function: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(function)

    def _as_items(self, listed: Any, after: Any, page_size: int, *, grouped: bool) -> Any:
        """What a source returned, or its items if it is of a kind that only this app knows."""
        return listed

    @contextmanager
    def _under_test(self, database_url: str | None, clock: Clock) -> Iterator[Database]:
        """Use this database, or a temporary file, until the block ends."""
        with ExitStack() as stack:
            url = database_url or f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/cronfan.db"
            stack.callback(setattr, self, "database", self.database)
            self.database = Database(self.settings.model_copy(update={"database_url": url}), clock=clock, create=True)
            stack.callback(self.database.close)
            yield self.database


def load_app(reference: str) -> App:
    """Import the app from the current folder, with all of its jobs. The attribute defaults to `app`."""
    module_name, _, attribute = reference.partition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not module_name or module_name.startswith("."):
        raise ConfigError(f"--app or CRONFAN_APP must look like shop.jobs:app, not {reference!r}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        app = getattr(importlib.import_module(module_name), attribute or "app", None)
        if not isinstance(app, App):
            raise ConfigError(f"The module {module_name!r} has no cronfan App named {attribute or 'app'!r}")
        app._loaded_by_command()
        app.definitions()
    except ModuleNotFoundError as error:
        raise ConfigError(f"Cannot load the app {reference!r} from {os.getcwd()}: {error}") from None
    return app
