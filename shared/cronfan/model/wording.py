"""Small pieces of the sentences that operators read."""

import os
import shlex
from collections.abc import Sequence

from cronfan.model.text import printable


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
