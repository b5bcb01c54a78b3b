"""OpenTelemetry context that travels with items. It costs nothing in a process that does not use OpenTelemetry."""

import json
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from cronfan.errors import Snooze
from cronfan.model.masking import redact
from cronfan.model.text import error_text, traceback_text


def enabled() -> bool:
    # Whoever sets up tracing has imported it, so cronfan never needs to.
    return "opentelemetry.trace" in sys.modules


def current_trace() -> str | None:
    """The context of the current span, to store."""
    if not enabled():
        return None
    from opentelemetry import propagate

    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return json.dumps(carrier) if carrier else None


def export_soon() -> None:
    """Send the spans that wait for their batch, without waiting for the collector."""
    if enabled():
        from opentelemetry import trace

        # Only the SDK's provider has spans to send.
        if flush := getattr(trace.get_tracer_provider(), "force_flush", None):
            threading.Thread(target=flush, name="cronfan-spans", daemon=True).start()


@contextmanager
def span(name: str, parent: str | None, fields: Mapping[str, object], *, consumer: bool = False) -> Iterator[None]:
    """A span under the stored context `parent`, or else under the current one."""
    if not enabled():
        yield
        return
    from opentelemetry import context, propagate, trace

    attributes = {
        f"cronfan.{field}": redact(value) if isinstance(value, str) else value
        for field, value in fields.items()
        if isinstance(value, str | int)
    }
    kind = trace.SpanKind.CONSUMER if consumer else trace.SpanKind.PRODUCER
    token = context.attach(propagate.extract(json.loads(parent)) if parent else context.get_current())
    # OpenTelemetry would record the error's text unmasked, and take a snooze for an error.
    started = trace.get_tracer("cronfan").start_as_current_span(
        name, kind=kind, attributes=attributes, record_exception=False, set_status_on_exception=False
    )
    try:
        with started as current:
            try:
                yield
            except Snooze:
                current.set_attribute("cronfan.snoozed", True)
                raise
            except Exception as error:
                text = error_text(error)
                masked = {"exception.message": text.partition(": ")[2], "exception.stacktrace": traceback_text(error)}
                current.add_event("exception", {"exception.type": type(error).__name__, **masked})
                current.set_status(trace.StatusCode.ERROR, text)
                raise
    finally:
        context.detach(token)
