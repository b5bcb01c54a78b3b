"""A handler's signature: whether it takes a payload, and the types of the payload and the result."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError

from cronfan.errors import ConfigError
from cronfan.model.payloads import PayloadCodec
from cronfan.model.privacy.fields import PrivateFields
from cronfan.model.shapes import Shape


class _UndefinedName(ConfigError):
    """An annotation names something that its module may still define further down."""


class Handler:
    transaction: Callable[[Callable[[Any], None], Callable[[Any], bool]], bool] | None = None
    """With Django's `atomic=True`: runs the call and then the completion in one transaction. True if that commits.

    The call is given that transaction, for its checkpoints.
    """
    around_awaitable: Callable[[Awaitable[Any]], Awaitable[Any]] | None = None
    """With Django: gives what is awaited in the place of what the function returned."""
    on_done: Callable[[Any], None] | None = None
    """For django.tasks: called with `ctx` on the call's thread, once the item is stored as done. It never raises."""

    def __init__(
        self,
        job: str,
        function: Callable[..., Any],
        payload_type: Any = None,
        *,
        outage: tuple[type[BaseException], ...] = (),
        batch: bool = False,
        atomic: bool | None = None,
    ) -> None:
        """With `batch`, the function takes a list of payloads, and the codecs are for single ones."""
        self.function, self.outage, self.atomic = function, outage, atomic
        self._job, self._batch = job, batch
        if not callable(function) or _yields(function) or _yields(type(function).__call__):
            raise ConfigError(f"job {job!r}: a handler is a function that does not yield; sources use @job.items")
        try:
            signature = inspect.signature(function)
            positional = _positional(signature)[:2]
            signature.bind(*[None] * max(1, len(positional)))
        except (TypeError, ValueError):
            raise ConfigError(f"job {job!r}: a handler takes (ctx) or (ctx, payload)") from None
        self._needs_payload = len(positional) == 2
        self._accepts_payload = _accepts_payload(function)
        self._payload_type = payload_type or (positional[1].annotation if self._needs_payload else Any)
        self._result_type = signature.return_annotation
        self._annotated = function
        if not self._needs_payload and (hidden := _hidden_handler(function)):
            self._take_types_from(hidden)
        with suppress(_UndefinedName):
            self._build_codec(self._payload_type, "payload")

    def call(self, ctx: object, stored_payload: str) -> Any:
        """Call the handler. One that takes `*args` gets the payload unless that is null."""
        if self._needs_payload or (self._accepts_payload and stored_payload != "null"):
            return self._call(ctx, self.codec.decode(stored_payload))
        return self._call(ctx)

    def call_batch(self, ctx: object, payloads: list[Any]) -> Any:
        return self._call(ctx, payloads) if self._accepts_payload else self._call(ctx)

    def _call(self, *arguments: Any) -> Any:
        returned = self.function(*arguments)
        return self.around_awaitable(returned) if self.around_awaitable and inspect.isawaitable(returned) else returned

    @property
    def is_async(self) -> bool:
        """False also for a plain function that returns an awaitable, since it may block before that."""
        return inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(type(self.function).__call__)

    @cached_property
    def codec(self) -> PayloadCodec:
        return self._build_codec(self._payload_type, "payload")

    @cached_property
    def result_codec(self) -> PayloadCodec:
        return self._build_codec(self._result_type, "result")

    def shapes(self, *, result: bool) -> tuple[Shape | None, Shape | None]:
        """Of the payload and the result. An annotation that cannot be resolved fails the job's items, and no others."""
        try:
            return self.codec.shape if self._accepts_payload else {}, self.result_codec.shape if result else None
        except ConfigError:
            return None, None

    def private_fields(self, *, result: bool) -> PrivateFields:
        try:
            return PrivateFields(self.codec.private, self.result_codec.private if result else frozenset())
        except ConfigError:
            return PrivateFields()

    def check_result_type(self) -> None:
        """Raise ConfigError if results cannot be stored. A name that is not defined yet is looked up on first use."""
        with suppress(_UndefinedName):
            self._build_codec(self._result_type, "result")

    def _take_types_from(self, hidden: Callable[..., Any]) -> None:
        signature, self._annotated = inspect.signature(hidden), hidden
        annotation = _positional(signature)[1].annotation
        try:
            with suppress(_UndefinedName):
                self._build_codec(annotation, "payload")
        except ConfigError:
            # That is no payload, but something that the decorator hands in, such as a session.
            self._annotated = self.function
        else:
            self._needs_payload, self._payload_type, self._result_type = True, annotation, signature.return_annotation

    def _build_codec(self, annotation: Any, noun: str) -> PayloadCodec:
        # Only this annotation is resolved: that of ctx may be imported for type checkers alone.
        holder = SimpleNamespace(__annotations__={noun: Any if annotation is Parameter.empty else annotation})
        try:
            resolved = get_type_hints(holder, module_names(self._annotated), include_extras=True)[noun]
            if get_origin(resolved) in (Awaitable, Coroutine):
                resolved = (get_args(resolved) or [Any])[-1]
            return PayloadCodec(self._element_type(resolved, noun) if self._batch else resolved, noun, of_job=True)
        except PydanticUserError:
            raise ConfigError(f"job {self._job!r}: pydantic cannot read a {noun} of type {annotation!r}") from None
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            kind = _UndefinedName if isinstance(error, NameError) else ConfigError
            raise kind(f"job {self._job!r}: the {noun}'s annotation cannot be resolved: {error}") from None

    def _element_type(self, annotation: Any, noun: str) -> Any:
        if annotation is not Any and (get_origin(annotation) or annotation) not in (list, Sequence):
            raise ConfigError(
                f"job {self._job!r}: with batch, {noun}s come as a list, but the handler has {annotation}"
            )
        return (get_args(annotation) or [Any])[0]


def _yields(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _positional(signature: inspect.Signature) -> list[Parameter]:
    kinds = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return [parameter for parameter in signature.parameters.values() if parameter.kind in kinds]


def _accepts_payload(function: Callable[..., Any]) -> bool:
    """Whether a second argument can be passed."""
    signature = inspect.signature(function)
    kinds = {parameter.kind for parameter in signature.parameters.values()}
    if Parameter.VAR_POSITIONAL not in kinds:
        return len(_positional(signature)) > 1
    if Parameter.VAR_KEYWORD not in kinds or not inspect.isfunction(function):
        return True
    # Without this look, a decorated (ctx) handler would fail on every item that has a payload.
    inner = _enclosed(function)
    return not inner or any(map(_accepts_payload, inner))


def _hidden_handler(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """The one function of (ctx, payload: SomeType) behind decorators that pass on their `*args`."""
    parameters = inspect.signature(function).parameters.values()
    if all(parameter.kind is not Parameter.VAR_POSITIONAL for parameter in parameters):
        required = [each for each in _positional(inspect.signature(function)) if each.default is Parameter.empty]
        return function if len(required) == 2 and required[1].annotation is not Parameter.empty else None
    found = [hidden for each in _enclosed(function) if (hidden := _hidden_handler(each))]
    return found[0] if len(found) == 1 else None


def _enclosed(function: Callable[..., Any]) -> list[Callable[..., Any]]:
    """A decorator without functools.wraps hides the handler's signature, but holds the handler in its closure."""
    with suppress(ValueError):  # a variable of the closure is not assigned yet
        held = inspect.getclosurevars(function).nonlocals.values() if inspect.isfunction(function) else ()
        return [each for each in held if inspect.isfunction(each) and each is not function]
    return []


def module_names(function: Any) -> dict[str, Any]:
    """The globals of the module in which the callable's annotations were written."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return module_names(function.func)
    if inspect.ismethod(function):
        return module_names(function.__func__)
    if inspect.isroutine(function):
        return getattr(function, "__globals__", {})
    return module_names(
        inspect.getattr_static(function, "__init__") if inspect.isclass(function) else function.__call__
    )
