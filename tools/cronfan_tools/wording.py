"""Small pieces of the sentences that commands print."""

import shlex
from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(keys: Sequence[str]) -> str:
    return ", ".join(keys) if len(keys) <= 6 else f"{', '.join(keys[:3])}, … {keys[-1]}"


def command(*words: str) -> str:
    """A cronfan command that is safe to paste."""
    return f"`{shlex.join(['cronfan', *words])}`"
