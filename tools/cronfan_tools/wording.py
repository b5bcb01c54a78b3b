"""Small pieces of the sentences that commands and the dashboard show."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from cronfan.admin.signals import SentSignal
from cronfan.model.wording import command_line, counted, listed

__all__ = ["children_text", "command", "counted", "filters_text", "listed", "signal_outcome"]


def command(*words: str) -> str:
    """A cronfan command that is safe to paste, in backticks."""
    return f"`{command_line(*words)}`"


def signal_outcome(sent: SentSignal) -> str:
    if sent.replaced:
        return f"Replaced the payload of {sent.name}. Retry any item that died of the old one."
    if not sent.created:
        return f"{sent.name} has been sent before. Nothing was changed."
    if sent.waiting:
        return f"Sent {sent.name}, to {counted(sent.waiting, 'waiting item')}."
    return f"Sent {sent.name}. No item waits for it yet, so it is kept."


def children_text(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "no children"


def filters_text(filters: Mapping[str, Any], without: Sequence[str] = ()) -> str:
    """Those of an entry in the audit trail."""
    hidden = ("id", "ids", *without) if "keys" in filters else without
    return "; ".join(_filter(name, value) for name, value in filters.items() if name not in hidden)


def _filter(name: str, value: Any) -> str:
    if value is True:
        return name
    if isinstance(value, list):
        return f"{name}: {listed(list(map(str, value))) or 'none'}"
    return f"{name}: {value if isinstance(value, str) else json.dumps(value)}"
