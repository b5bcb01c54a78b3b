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
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, unwrap
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeVar, Unpack, cast, overload

from sqlalchemy.orm import Session

from cronfan.admin import signals as signals_by_hand
from cronfan.admin.actors import Actor, actor
from cronfan.context import Context
from cronfan.durations import Duration
from cronfan.engine import renaming
from cronfan.errors import ConfigError, UsageError
from cronfan.hooks import DEAD_HOOK, PROBLEM_HOOK, DeadItem, Event, ProblemReport, hook_handler, is_hook
from cronfan.job import Job, signals
from cronfan.job.revisions import Revisions
from cronfan.job.stored_app import StoredApp
from cronfan.model import followers
from cronfan.model.definition import Definition, Limit
from cronfan.model.enqueue_rules import OnConflict
from cronfan.model.handler import Handler
from cronfan.model.names import Names, in_one_code
from cronfan.model.options import HookOptions, JobOptions, define, define_hook, define_limit, outage_classes
from cronfan.runtime import lifespans
from cronfan.runtime.command import Command
from cronfan.settings import Settings, load_settings
from cronfan.store.db.database import Database
from cronfan.store.db.transaction import Clock, Sql, Tx
from cronfan.store.schema import formats

Payload = TypeVar("Payload")
Result = TypeVar("Result")
DeadHook = TypeVar("DeadHook", bound=Callable[[Context, DeadItem], Any])
ProblemHook = TypeVar("ProblemHook", bound=Callable[[Context, ProblemReport], Any])
Wrapper = TypeVar("Wrapper", bound=Callable[[Context], Any])
Lifespan = TypeVar("Lifespan", bound=lifespans.Lifespan)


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
    _names = Names()
    """Empty, but in what `_stored` returns."""

    def __init__(
        self, *, include: Iterable[str] = (), session_factory: Callable[..., Session] | None = None, **settings: Any
    ) -> None:
        self._configure(settings)
        self.session_factory = session_factory or Session
        self._wrappers: list[Callable[[Context], AbstractContextManager[Any]]] = []
        self._lifespans: list[lifespans.Lifespan] = []
        self._to_import = [include] if isinstance(include, str) else list(include)
        self._limits: dict[str, Limit] = {}
        self._jobs: dict[str, Job[Any]] = {}
        self._revisions: Revisions | None = None
        self._stored_app = self
        self._looked_up: set[tuple[str, object, Clock | None]] = set()
        self._drain: Callable[[], None] | None = None
        """Set by the test kit, where `job.wait` has to do the work that it waits for."""

    @cached_property
    def database(self) -> Database:
        return Database(self.settings)

    @property
    def jobs(self) -> Mapping[str, Job[Any]]:
        """Every job by name, those behind hooks too."""
        # Imported this late because the included modules import the app themselves.
        while waiting := self._to_import[:1]:
            importlib.import_module(waiting[0])
            self._to_import = [module for module in self._to_import if module != waiting[0]]
        return self._jobs

    @property
    def revisions(self) -> Revisions:
        jobs = self.jobs
        if self._revisions is None:
            self._revisions = Revisions(jobs)
        return self._revisions

    def definitions(self) -> dict[str, Definition]:
        """The definitions to store, once every job is known."""
        jobs = self.jobs
        dead_hook = DEAD_HOOK if DEAD_HOOK in jobs else None
        definitions = {
            name: job.definition if is_hook(name) else replace(job.definition, dead_hook=dead_hook)
            for name, job in jobs.items()
        }
        followers.check_all(definitions := in_one_code(definitions))
        return followers.with_awaited_by(definitions)

    @overload
    def job(self, name: str, **options: Unpack[JobOptions]) -> JobDecorator: ...
    @overload
    def job(
        self, name: str, *, batch: int, batch_wait: Duration = 0, **options: Unpack[JobOptions]
    ) -> BatchJobDecorator: ...

    def job(self, name: str, **options: Any) -> Any:
        """Make the decorated function the handler of a job. With `batch`, it gets a list of payloads."""
        definition, outage = self._define(name, options), outage_classes(options.get("outage"))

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
        definition = self._define(name, options)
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

    def signal(
        self,
        name: str,
        payload: object = None,
        *,
        session: object = None,
        detached: bool = False,
        on_conflict: OnConflict = "error",
    ) -> bool:
        """Store a fact for every item that waits for this name, now or later, and return whether it is new.

        The options are those of `enqueue`, and so a handler's signal is stored with its next checkpoint or outcome.
        """
        return signals.send(self, name, payload, session, detached, on_conflict)

    def replace_signal(self, name: str, payload: object = None, *, by: str | Actor | None = None) -> bool:
        """Mend a signal's payload, for the items that have yet to read it. Returns whether anything has changed."""
        sent = signals_by_hand.send(self, name, payload, replace=True, by=actor(by))
        return sent.created or sent.replaced

    async def signal_async(
        self,
        name: str,
        payload: object = None,
        *,
        session: Any = None,
        detached: bool = False,
        on_conflict: OnConflict = "error",
    ) -> bool:
        """`signal` for async code; `session` is an AsyncSession or AsyncConnection."""

        def send(sync_session: object) -> bool:
            return signals.send(self, name, payload, sync_session, detached, on_conflict)

        if session is None:
            return await self._off_loop(lambda: send(None))
        if not hasattr(session, "run_sync"):
            raise UsageError("signal_async takes an AsyncSession or AsyncConnection; with other sessions, call signal")
        return bool(await session.run_sync(send))

    @overload
    def on_dead(self, hook: DeadHook) -> DeadHook: ...
    @overload
    def on_dead(self, **options: Unpack[HookOptions]) -> Callable[[DeadHook], DeadHook]: ...

    def on_dead(self, hook: Any = None, **options: Unpack[HookOptions]) -> Any:
        """Register a function to run, on a worker, each time an item dies."""
        definition = define_hook(DEAD_HOOK, options)

        def register(hook: DeadHook) -> DeadHook:
            self._add(DEAD_HOOK, hook_handler(DEAD_HOOK, hook, Event[DeadItem], options.get("atomic")), definition)
            return hook

        return register if hook is None else register(hook)

    @overload
    def on_problem(self, hook: ProblemHook) -> ProblemHook: ...
    @overload
    def on_problem(self, **options: Unpack[HookOptions]) -> Callable[[ProblemHook], ProblemHook]: ...

    def on_problem(self, hook: Any = None, **options: Unpack[HookOptions]) -> Any:
        """Register a function to run, on a worker, once when the cause of a problem begins and once when it ends."""
        # One at a time, so that a beginning and its end keep their order when both have waited for a worker.
        definition = replace(define_hook(PROBLEM_HOOK, options), concurrency=1)

        def register(hook: ProblemHook) -> ProblemHook:
            handler = hook_handler(PROBLEM_HOOK, hook, Event[ProblemReport], options.get("atomic"))
            self._add(PROBLEM_HOOK, handler, definition)
            return hook

        return register if hook is None else register(hook)

    def around_item(self, wrapper: Wrapper) -> Wrapper:
        """Register a context manager, or a generator that yields once, to wrap each handler call."""
        if iscoroutinefunction(function := unwrap(wrapper)) or isasyncgenfunction(function):
            raise ConfigError("around_item takes a plain def, also for async handlers: an async one would never run")
        self._wrappers.append(contextmanager(wrapper) if isgeneratorfunction(wrapper) else wrapper)
        return wrapper

    def lifespan(self, function: Lifespan) -> Lifespan:
        """Register a function that yields once, to run around each process of a worker or of the sources."""
        self._lifespans.append(lifespans.checked(function))
        return function

    def _add(self, name: str, handler: Handler, definition: Definition) -> Job[Any]:
        if name in self._jobs:
            raise ConfigError(f"{'hook' if is_hook(name) else 'job'} {name!r} is defined twice")
        if handler.atomic and not handler.transaction:
            raise ConfigError(f"hook {name!r}: atomic is for cronfan's Django app; this one has ctx.session")
        if definition.result:
            handler.check_result_type()
        if len(definition.after) > 1:
            followers.check_follower(name, lambda other: definition if other == name else self._definition_of(other))
        self._revisions, self._stored_app, self._looked_up = None, self, set()
        job = self._jobs[name] = Job(self, name, handler, definition)
        return job

    def _definition_of(self, name: str) -> Definition | None:
        return self._jobs[name].definition if name in self._jobs else None

    def _stored(self, job: str | None, transaction: Callable[[], AbstractContextManager[Sql]] | None = None) -> "App":
        """The app under its stored names. They are looked up once for each job in the code, and for others always."""
        database = self.database
        if (key := (job or "", database.url, database.clock)) not in self._looked_up:
            with (transaction or database.read)() as sql:
                self._look_up(sql)
            if job in self._jobs:
                self._looked_up.add(key)
        return self._stored_app

    def _settle(self, tx: Tx, *, current: bool = False) -> "App":
        """`_stored` for a service as it starts, which also stores the aliases. `current` is for a scheduler."""
        stored, database = self._under(renaming.settle(tx, self.definitions(), current=current)), self.database
        self._looked_up = {(job, database.url, database.clock) for job in self._jobs}
        return stored

    def _look_up(self, sql: Sql) -> "App":
        return self._under(renaming.look_up(sql, {name: job.definition for name, job in self.jobs.items()}))

    def _under(self, names: Names) -> "App":
        if names != self._stored_app._names:
            self._stored_app = cast(App, StoredApp(self, names)) if names.aliases else self
        return self._stored_app

    # The app for Django does each of the following in its own way.

    def _configure(self, settings: dict[str, Any]) -> None:
        self.settings = load_settings(**settings)

    def _define(self, name: str, options: Mapping[str, Any]) -> Definition:
        return define(name, options)

    def _default_timezone(self, job: str) -> str:
        return "UTC"

    def _loaded_by_command(self) -> None:
        """This process is one of cronfan's commands or services, and not the user's own program."""

    def _serving(self, database: Database) -> None:
        """This process runs handlers or sources, and has this database for its own statements."""

    def _after_scan(self) -> None:
        """In the process that reads sources."""

    def _in_transaction(self) -> bool:
        """Whether a handler has itself opened a transaction, which `database` joins without being given a session."""
        return False

    def _detached_database(self) -> Database:
        """One whose writes commit at once."""
        return self.database

    async def _off_loop(self, function: Callable[[], Result]) -> Result:
        return await asyncio.to_thread(function)

    def _as_items(self, listed: Any, after: Any, page_size: int, *, grouped: bool) -> Any:
        """What a source returned, or its items if it is of a kind that only this app knows."""
        return listed

    @contextmanager
    def _under_test(self, database_url: str | None, clock: Clock) -> Iterator[Database]:
        """Use this database, or a temporary file, until the block ends."""
        with ExitStack() as stack:
            if not database_url:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "cronfan.db")
                path.write_bytes(formats.new_sqlite_file())
                database_url = f"sqlite:///{path}"
            stack.callback(setattr, self, "database", self.database)
            settings = self.settings.model_copy(update={"database_url": database_url})
            self.database = Database(settings, clock=clock, create=True)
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
