"""Small pieces of the sentences that operators read."""

import os
import shlex
from collections.abc import Sequence

from cronfan.model.text import printable

_SKIP_REASONS = {
    "catch_up": "It was missed, and `catch_up` gave it up",
    "catch_up_window": "It was missed for longer than `catch_up_window`",
    "overlap": "An earlier run was still going",
    "paused": "It fell due during a pause, and was skipped on resuming",
    "not_scheduled": "The schedule has no time that covers it",
    "remainder": "It was left over between runs after the schedule was changed",
    "parent_skipped": "A job that this one follows skipped it",
    "parent_cancelled": "The run that it follows was cancelled",
    "parent_dismissed": "The run that it follows failed, and was dismissed",
    "dismissed": "It waited for a job that this one follows, and was dismissed",
}


def skip_reason(stored: str) -> str:
    return _SKIP_REASONS.get(stored, stored)


def period_range(first: str, last: str) -> str:
    return first if first == last else f"{first}..{last}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(keys: Sequence[str]) -> str:
    return ", ".join(keys) if len(keys) <= 6 else f"{', '.join(keys[:3])}, … {keys[-1]}"


def command_line(*words: str) -> str:
    """A cronfan command that is safe to paste into a shell."""
    return " ".join(["cronfan", *map(_quoted, words)])


def _quoted(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    # A terminal would show these characters spelt out, and only within $'…' does the shell read them back.
    spelt = (chr(byte) if byte < 128 and chr(byte).isalnum() else f"\\x{byte:02x}" for byte in os.fsencode(word))
    return f"$'{''.join(spelt)}'"
