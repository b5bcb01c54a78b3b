"""Small pieces of the sentences that commands and the dashboard show."""

from cronfan.model.wording import command_line, counted, listed

__all__ = ["command", "counted", "listed"]


def command(*words: str) -> str:
    """A cronfan command that is safe to paste, in backticks."""
    return f"`{command_line(*words)}`"
