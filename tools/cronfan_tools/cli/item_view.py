"""Items for people: as a table, or each in full with its attempts."""

from collections.abc import Collection, Iterator, Sequence
from zoneinfo import ZoneInfo

from rich.console import RenderableType
from rich.text import Text

from cronfan.model.json_text import write_json
from cronfan.store.items.query import StoredItem
from cronfan_tools import terminal
from cronfan_tools.cli import step_view
from cronfan_tools.shapes import FullItem
from cronfan_tools.terminal import block, cut, moment, text
from cronfan_tools.tracebacks import users_first

_ERROR_CHARS = 120
_RESULT_CHARS = 60
_PAYLOAD_CHARS = 2_000


def as_table(items: Sequence[StoredItem], stale_ids: Collection[int], zone: ZoneInfo) -> RenderableType:
    headers = ("Id", "Period", "Key", "Group", "State", "Attempts", "Generation", "Progress", f"Finished ({zone.key})")
    redone = any(item.generation for item in items)
    return terminal.table(
        (*headers, "Waits for", "Result", "Last error"),
        (
            (
                str(item.id),
                item.period,
                item.key,
                item.group,
                terminal.state(item.state, stale=item.id in stale_ids),
                item.attempts,
                item.generation if redone else None,
                _progress(item),
                moment(item.finished_at, zone),
                item.waiting_for,
                _json(item.result, _RESULT_CHARS),
                item.last_error and cut(item.last_error, _ERROR_CHARS),
            )
            for item in items
        ),
    )


def in_full(item: FullItem, zone: ZoneInfo) -> Iterator[RenderableType]:
    attempts, parent = item.history, item.parent
    period = f", period {item.period}" if item.period else ""
    title = text(f"Item {item.id}, key {item.key}{period}: ", "bold")
    yield Text.assemble(title, terminal.state(item.state, stale=item.stale))
    facts = {
        "Parent": parent and f"item {parent.id} of {parent.job}, key {parent.key}: {parent.state}",
        "Group": item.group,
        "Payload": "erased" if item.erased else _json(item.payload, _PAYLOAD_CHARS),
        "Result": _json(item.result, _PAYLOAD_CHARS),
        "Progress": _progress(item),
        "Generation": item.generation or None,
        "Attempts": item.attempts,
        "Created": f"{moment(item.created_at, zone)} ({zone.key})",
        "Due": moment(item.due_at, zone) if item.state == "queued" and item.waiting_for is None else None,
        "Waits for": item.waiting_for,
        "Finished": moment(item.finished_at, zone),
        "Error": None if attempts else item.last_error,
    }
    yield from (text(f"  {name:<10} {value}") for name, value in facts.items() if value is not None)
    yield from step_view.in_full(item.steps, zone)
    previous = None
    for attempt in attempts:
        took = "" if attempt.seconds is None else f", {terminal.span(attempt.seconds)}"
        code = "" if attempt.exit_code is None else f", exit code {attempt.exit_code}"
        when = f"{moment(attempt.started_at, zone)} on {attempt.worker}"
        yield text(f"  Attempt {attempt.number}: {attempt.ending}, {when}{took}{code}", "bold")
        if attempt.traceback and attempt.traceback == previous:
            yield text("    The same traceback.", "dim")
        elif details := users_first(attempt.traceback or "") or attempt.error:
            yield block(details, 4)
        if attempt.output:
            yield text("    Output:", "dim")
            yield block(attempt.output, 6)
        previous = attempt.traceback


def _json(value: object, limit: int) -> str | None:
    return None if value is None else cut(write_json(value, ensure_ascii=False), limit)


def _progress(item: StoredItem) -> str | None:
    if item.progress is None:
        return None
    return " of ".join(f"{part:,.15g}" for part in (item.progress["done"], item.progress["total"]) if part is not None)
