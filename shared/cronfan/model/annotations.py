"""Codecs for what a step returns and a signal carries. Building one takes milliseconds, so they are remembered."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError

from cronfan.model.checkpoints import CheckpointError
from cronfan.model.handler import module_names
from cronfan.model.payloads import PayloadCodec


def result_codec(whose: str, function: Callable[..., Any]) -> PayloadCodec:
    """Without an annotation, a result is plain JSON."""
    if inspect.isclass(function):
        return _codec(whose, function, "result")
    try:
        annotation = inspect.signature(function).return_annotation
    except (TypeError, ValueError):
        annotation = Any
    if annotation is Any or annotation is inspect.Signature.empty:
        return _codec(whose, Any, "result")
    # Only this annotation is resolved: the others may be imported for type checkers alone.
    holder = SimpleNamespace(__annotations__={"return": annotation})
    try:
        resolved = get_type_hints(holder, module_names(function), include_extras=True)["return"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise CheckpointError(f"{whose}: the return annotation of its function cannot be resolved: {error}") from None
    if get_origin(resolved) in (Awaitable, Coroutine):
        resolved = (get_args(resolved) or [Any])[-1]
    return _codec(whose, resolved, "result")


def type_codec(whose: str, annotation: Any) -> PayloadCodec:
    return _codec(whose, annotation, "payload")


def _codec(whose: str, annotation: Any, noun: str) -> PayloadCodec:
    try:
        try:
            # With its text, since `int | float` equals `float | int`, and reads otherwise.
            return _remembered(annotation, repr(annotation), noun)
        except TypeError:
            return PayloadCodec(annotation, noun)
    except (PydanticUserError, TypeError, NameError):
        raise CheckpointError(f"{whose}: pydantic cannot read a {noun} of type {annotation!r:.100}") from None


@lru_cache(maxsize=1024)
def _remembered(annotation: Any, _text: str, noun: str) -> PayloadCodec:
    return PayloadCodec(annotation, noun)
