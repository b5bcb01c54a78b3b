"""Making users' text fit to store and safe to show."""

import re
import traceback
from datetime import UTC, datetime

from cronfan.model.masking import hide_parameters, redact

MAX_ERROR_CHARS = 2_000
MAX_TRACEBACK_CHARS = 16_000
_MARGIN_CHARS = 1_000

# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str, *, keep: str = "") -> str:
    """Spell out whatever a terminal would obey, except the characters in `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def storable(text: str, limit: int, *, keep_end: bool = False) -> str:
    """Text that every database accepts: no NUL, no lone surrogate, no secret, at most `limit` characters."""
    # A secret is known by what stands before it, or just after it, so neither is cut off until it is hidden.
    text = redact(text if keep_end else text[: limit + _MARGIN_CHARS])
    text = text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
    if len(text) <= limit:
        return text
    return "…" + text[1 - limit :] if keep_end else text[: limit - 1] + "…"


def error_text(error: BaseException) -> str:
    """`Type: message`, also for an error that cannot describe itself."""
    try:
        message = str(error)
    except BaseException:
        message = "<its __str__ failed>"
    name = type(error).__name__
    text = f"{name}: {message}" if message else name
    return storable(hide_parameters(text[: MAX_ERROR_CHARS + _MARGIN_CHARS], error), MAX_ERROR_CHARS)


def traceback_text(error: BaseException) -> str:
    try:
        parts = traceback.format_exception(error)
    except BaseException:
        parts = [*traceback.format_tb(error.__traceback__), error_text(error)]
    # Each part is cut alone, so that a huge message does not push the frames out.
    text = "".join(storable(part, MAX_ERROR_CHARS) for part in parts)
    return storable(hide_parameters(text, error), MAX_TRACEBACK_CHARS, keep_end=True)


def utc_text(moment: datetime) -> str:
    """A time as `2026-04-01T00:00:00Z`."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
