"""A table for the terminal. Rich's own takes a millisecond for each row, so it is used only if cells must be folded."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

_GAP = 2


@dataclass(frozen=True)
class Columns:
    headers: Sequence[str]
    rows: Sequence[Sequence[Text]]
    """Each cell is one line."""
    numeric: Sequence[bool]
    """Which columns are aligned to the right."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = [[Text(header, "bold") for header in self.headers], *self.rows]
        lengths = [[cell.cell_len for cell in row] for row in rows]
        widths = [max(column) for column in zip(*lengths, strict=True)]
        if sum(widths) + _GAP * (len(widths) - 1) > options.max_width:
            yield self._folding()
            return
        for row, its_lengths in zip(rows, lengths, strict=True):
            owed = 0
            for cell, length, width, numeric in zip(row, its_lengths, widths, self.numeric, strict=True):
                before = (width - length) * numeric
                yield Segment(" " * (owed + before))
                style = console.get_style(cell.style) if cell.style else None
                yield from (
                    Segment.apply_style(cell.render(console), style) if cell.spans else [Segment(cell.plain, style)]
                )
                owed = width - length - before + _GAP
            yield Segment.line()

    def _folding(self) -> Table:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for header, numeric in zip(self.headers, self.numeric, strict=True):
            table.add_column(header, justify="right" if numeric else "left", overflow="fold", no_wrap=numeric)
        for row in self.rows:
            table.add_row(*row)
        return table
