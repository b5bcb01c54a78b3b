"""The quick way to print a table shows what Rich's own would."""

import pytest
from rich.console import Console

from cronfan_tools import terminal

ROWS = [("bill", terminal.state("failed", stale=True), 1200, None), ("請求", terminal.state("ok"), 0, "a\nb")]


def shown(table, width):
    """For each line, where its visible characters are and how they look."""
    lines = Console(width=width).render_lines(table, pad=False)
    chars = ([(char, part.style or None) for part in line for char in part.text] for line in lines)
    return [[(place, char, style) for place, (char, style) in enumerate(line) if char != " "] for line in chars]


@pytest.mark.parametrize("width", [200, 34, 33, 20])
def test_a_table_looks_the_same_whichever_way_it_is_printed(width):
    table = terminal.table(("Job", "State", "Queued", "Error"), ROWS)
    assert shown(table, width) == shown(table._folding(), width)
