"""Small pieces of the sentences that commands and the dashboard show."""

import json
from collections.abc import Mapping
from typing import Any

from cronfan.model.wording import command_line, counted, listed

__all__ = ["command", "counted", "filters_text", "listed"]


def command(*words: str) -> str:
    """A cronfan command that is safe to paste, in backticks."""
    return f"`{command_line(*words)}`"


def filters_text(filters: Mapping[str, Any]) -> str:
    """Those of an entry in the audit trail."""
    return "; ".join(_filter(name, value) for name, value in filters.items())


def _filter(name: str, value: Any) -> str:
    if value is True:
        return name
    if isinstance(value, list):
        return f"{name}: {listed(value) or 'none'}"
    return f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
