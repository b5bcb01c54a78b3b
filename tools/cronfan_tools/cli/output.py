"""Output that needs no Rich: JSON, and single lines."""

import json
import sys
from typing import Any

from cronfan.admin.reports import plain
from cronfan.model.text import printable


def print_json(value: Any, *, one_line: bool = False) -> None:
    # ASCII only, which also spells out whatever a terminal would obey.
    print(json.dumps(plain(value), indent=None if one_line else 2), flush=True)


def say(line: str) -> None:
    print(printable(line), flush=True)


def remark(line: str) -> None:
    """On stderr, where it spoils neither JSON nor a pipe."""
    print(printable(line), file=sys.stderr)
