"""A handler's signature: whether it takes a payload, and of which type."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import PydanticUserError

from cronfan.errors import ConfigError
from cronfan.model.payloads import PayloadCodec


class Handler:
    def __init__(self, job: str, function: Callable[..., Any], payload_type: Any = None) -> None:
        self.function = function
        self._job = job
        self._payload_type = payload_type
        if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigError(f"job {job!r}: a handler is a function that does not yield; sources use @job.items")
        parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ][:2]
        try:
            inspect.signature(function).bind(*[None] * max(1, len(parameters)))
        except TypeError:
            raise ConfigError(f"job {job!r}: a handler takes (ctx) or (ctx, payload)") from None
        self.takes_payload = len(parameters) == 2
        self._annotation = parameters[1].annotation if self.takes_payload else Any
        # A class that the module defines further down is looked up again on first use.
        with suppress(NameError):
            self._build_codec()

    @cached_property
    def codec(self) -> PayloadCodec:
        try:
            return self._build_codec()
        except NameError as error:
            raise ConfigError(f"job {self._job!r}: the payload's annotation cannot be resolved: {error}") from None

    def _build_codec(self) -> PayloadCodec:
        annotation = self._payload_type or self._annotation
        if annotation is inspect.Parameter.empty:
            annotation = Any
        # Only this annotation is resolved: that of ctx may be imported for type checkers alone.
        holder = SimpleNamespace(__annotations__={"payload": annotation})
        names = getattr(inspect.unwrap(self.function), "__globals__", {})
        try:
            return PayloadCodec(get_type_hints(holder, names, include_extras=True)["payload"])
        except PydanticUserError:
            raise ConfigError(f"job {self._job!r}: pydantic cannot read a payload of type {annotation!r}") from None
