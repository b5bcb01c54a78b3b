"""Items for people: as a table, or each in full with its attempts."""

import json
from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

from rich.console import RenderableType
from rich.text import Text

from cronfan.store.items import Attempt, StoredItem
from cronfan_tools import terminal
from cronfan_tools.terminal import block, moment, text

_ERROR_CHARS = 120
_PAYLOAD_CHARS = 2_000


def as_table(items: Sequence[StoredItem], zone: ZoneInfo) -> RenderableType:
    return terminal.table(
        ("Id", "Period", "Key", "State", "Attempts", f"Finished ({zone.key})", "Last error"),
        (
            (
                str(item.id),
                item.period,
                item.key,
                terminal.state(item.state),
                item.attempts,
                moment(item.finished_at, zone),
                item.last_error and _cut(item.last_error, _ERROR_CHARS),
            )
            for item in items
        ),
    )


def in_full(item: StoredItem, attempts: Sequence[Attempt], zone: ZoneInfo) -> Iterator[RenderableType]:
    period = f", period {item.period}" if item.period else ""
    yield Text.assemble(text(f"Item {item.id}, key {item.key}{period}: ", "bold"), terminal.state(item.state))
    facts = {
        "Payload": None if item.payload is None else _cut(json.dumps(item.payload, ensure_ascii=False), _PAYLOAD_CHARS),
        "Attempts": item.attempts,
        "Created": f"{moment(item.created_at, zone)} ({zone.key})",
        "Due": moment(item.due_at, zone) if item.state == "queued" else None,
        "Finished": moment(item.finished_at, zone),
        "Error": None if attempts else item.last_error,
    }
    yield from (text(f"  {name:<9} {value}") for name, value in facts.items() if value is not None)
    previous = None
    for attempt in attempts:
        took = "" if attempt.seconds is None else f", {terminal.span(attempt.seconds)}"
        code = "" if attempt.exit_code is None else f", exit code {attempt.exit_code}"
        when = f"{moment(attempt.started_at, zone)} on {attempt.worker}"
        yield text(f"  Attempt {attempt.number}: {attempt.ending}, {when}{took}{code}", "bold")
        if attempt.traceback and attempt.traceback == previous:
            yield text("    The same traceback.", "dim")
        elif details := attempt.traceback or attempt.error:
            yield block(details, 4)
        if attempt.output:
            yield text("    Output:", "dim")
            yield block(attempt.output, 6)
        previous = attempt.traceback


def _cut(value: str, limit: int) -> str:
    return value if len(value) <= limit else value[: limit - 1] + "…"
