"""Defining a job: its handler, its source and its hook."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Generic, Unpack, overload

from typing_extensions import TypeVar

from cronfan.context import Context
from cronfan.errors import ConfigError, UsageError
from cronfan.hooks import Event, FinishedRun, finish_hook, hook_handler
from cronfan.job.base import Owner
from cronfan.job.operating import Operating
from cronfan.job.reading import Reading
from cronfan.job.scheduling import Scheduling
from cronfan.model.definition import Definition
from cronfan.model.enqueue_rules import OnConflict, ignores_conflicts
from cronfan.model.handler import Handler
from cronfan.model.options import HookOptions, define_hook
from cronfan.sources import Scan

Payload = TypeVar("Payload")
Result = TypeVar("Result", default=Any)
Source = TypeVar("Source", bound=Callable[[Scan], Any])
FinishHook = TypeVar("FinishHook", bound=Callable[[Context, FinishedRun], Any])


class Job(Scheduling[Payload], Reading[Payload, Result], Operating, Generic[Payload, Result]):
    def __init__(self, app: Owner, name: str, handler: Handler, definition: Definition) -> None:
        self._app = app
        self.name = name
        self._handler = handler
        self.definition = definition
        self._source: Callable[[Scan], Any] | None = None
        self._source_ignores_conflicts = False
        self.__doc__ = handler.function.__doc__

    def __repr__(self) -> str:
        return f"<Job {self.name}>"

    def __call__(self, *arguments: Any) -> Any:
        """Call the handler directly, as a plain function."""
        return self._handler.function(*arguments)

    @overload
    def items(self, source: Source, *, on_conflict: OnConflict = "error") -> Source: ...
    @overload
    def items(self, *, on_conflict: OnConflict) -> Callable[[Source], Source]: ...

    def items(self, source: Any = None, *, on_conflict: OnConflict = "error") -> Any:
        """Register the function that lists a run's items. A key that it gives with two payloads fails the run."""
        if source is None:
            return partial(self.items, on_conflict=on_conflict)
        if self._source is not None:
            raise ConfigError(f"job {self.name!r} already has a source")
        if self.definition.each:
            raise ConfigError(f"job {self.name!r}: give each or a source, not both: its items are its parent's")
        if self.definition.ordered:
            raise ConfigError(f"job {self.name!r}: give ordered or a source, not both: ordered is for enqueued work")
        try:
            self._source_ignores_conflicts = ignores_conflicts(on_conflict)
        except UsageError as error:
            raise ConfigError(f"job {self.name!r}: {error}") from None
        self._source = source
        self.definition = replace(self.definition, has_source=True)
        return source

    @overload
    def on_finish(self, hook: FinishHook) -> FinishHook: ...
    @overload
    def on_finish(self, **options: Unpack[HookOptions]) -> Callable[[FinishHook], FinishHook]: ...

    def on_finish(self, hook: Any = None, **options: Unpack[HookOptions]) -> Any:
        """Register a function to run, on a worker, each time a run succeeds or fails."""
        name = finish_hook(self.name)
        definition = define_hook(name, options)

        def register(hook: FinishHook) -> FinishHook:
            self._app._add(name, hook_handler(name, hook, Event[FinishedRun], options.get("atomic")), definition)
            self.definition = replace(self.definition, finish_hook=name)
            return hook

        return register if hook is None else register(hook)
