"""Output that needs no Rich: JSON, and single lines."""

import sys
from collections.abc import Sequence
from typing import Any

from cronfan.admin.reports import plain
from cronfan.model.json_text import write_json
from cronfan.model.text import printable
from cronfan_tools.wording import counted

_KEYS_NAMED = 20


def print_json(value: Any, *, one_line: bool = False) -> None:
    # ASCII only, which also spells out whatever a terminal would obey.
    print(write_json(plain(value), indent=None if one_line else 2), flush=True)


def say(line: str) -> None:
    print(printable(line), flush=True)


def remark(line: str) -> None:
    """On stderr, where it spoils neither JSON nor a pipe."""
    print(printable(line), file=sys.stderr)


def mention_more(found: int, limit: int) -> None:
    if found > limit:
        remark(f"These are the newest {limit:,}; --limit shows more.")


def mention_unmatched(keys: Sequence[str], wanted: str) -> None:
    if keys:
        more = f", and {len(keys) - _KEYS_NAMED:,} more" if len(keys) > _KEYS_NAMED else ""
        remark(f"{counted(len(keys), 'key')} matched no {wanted}: {', '.join(map(repr, keys[:_KEYS_NAMED]))}{more}.")
