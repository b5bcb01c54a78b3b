"""Small pieces of the sentences that commands and the dashboard show."""

import shlex
from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def listed(keys: Sequence[str]) -> str:
    return ", ".join(keys) if len(keys) <= 6 else f"{', '.join(keys[:3])}, … {keys[-1]}"


def command(*words: str) -> str:
    """A cronfan command that is safe to paste."""
    return f"`{shlex.join(['cronfan', *words])}`"
