"""Writing to the terminal. Everything goes through `text`, so users' keys and errors are never markup or escapes."""

import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from rich.console import Console, RenderableType
from rich.text import Text

from cronfan.model.run_states import Counts
from cronfan.model.text import printable
from cronfan_tools.columns import Columns

_STATE_STYLES = {
    **dict.fromkeys(("done", "succeeded", "ok"), "green"),
    **dict.fromkeys(("dead", "failed", "overdue", "broken", "stalled", "failing"), "red"),
    **dict.fromkeys(("running", "fanning_out"), "cyan"),
    "cancelled": "dim",
}
# Wide enough that a pipe gets one line for each row.
_PIPE_WIDTH = 100_000


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def show(*parts: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    for line in captured.get().removesuffix("\n").split("\n"):
        print(line.rstrip(" "))
    sys.stdout.flush()


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def block(lines: str, indent: int, style: str = "") -> Text:
    """Text of several lines. The indent keeps them from passing for cronfan's own."""
    parts = printable(lines.replace("\r\n", "\n"), keep="\n\t").rstrip().split("\n")
    return Text("\n".join(" " * indent + part for part in parts), style)


def state(name: str, *, stale: bool = False, dismissed: bool = False) -> Text:
    shown = text(name, _STATE_STYLES.get(name, "yellow"))
    if not (stale or dismissed):
        return shown
    return Text.assemble(shown, (", stale" if stale else "", "yellow"), (", dismissed" if dismissed else "", "dim"))


def cut(value: str, limit: int) -> str:
    return value if len(value) <= limit else value[: limit - 1] + "…"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Columns:
    """Whole numbers are aligned to the right, and a column of nothing but None is left out."""
    listed = list(rows)
    kept = [index for index in range(len(headers)) if any(row[index] is not None for row in listed)]
    numeric = [all(str(row[index]).replace(",", "").isdigit() for row in listed) for index in kept]
    return Columns(
        [headers[index] for index in kept], [[_cell(row[index]) for index in kept] for row in listed], numeric
    )


def _cell(value: object) -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, int):
        return text(f"{value:,}", "" if value else "dim")
    return text("-", "dim") if value is None else text(value)


def moment(when: datetime | None, zone: ZoneInfo, *, seconds: bool = True) -> str | None:
    return when.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M") if when else None


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def tally(counts: Counts) -> str:
    others = (f", {counts[name]:,} {name}" for name in ("dead", "cancelled") if counts[name])
    return f"{counts.done:,} of {counts.total:,} done{''.join(others)}"
