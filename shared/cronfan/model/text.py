"""Making users' text fit to store and safe to show."""

import re
import traceback
from datetime import UTC, datetime

MAX_ERROR_CHARS = 2_000
MAX_TRACEBACK_CHARS = 16_000

_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,200}:)[^\s/]{1,500}@")
_QUERY_PASSWORD = re.compile(r'([?&]password=)[^\s&"\\]+')
# Control characters, and those that reorder or break a line.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def redact(text: str) -> str:
    """Hide the password of every URL in the text."""
    return _QUERY_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))


def printable(text: str, *, keep: str = "") -> str:
    """Spell out whatever a terminal would obey, except the characters in `keep`."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def storable(text: str, limit: int, *, keep_end: bool = False) -> str:
    """Text that every database accepts: no NUL, no lone surrogate, no password, at most `limit` characters."""
    # The margin lets a URL that straddles the cut be redacted first.
    text = text[-limit - 1000 :] if keep_end else text[: limit + 1000]
    text = redact(text).replace("\0", "\\x00").encode(errors="backslashreplace").decode()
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
    return storable(f"{name}: {message}" if message else name, MAX_ERROR_CHARS)


def traceback_text(error: BaseException) -> str:
    try:
        parts = traceback.format_exception(error)
    except BaseException:
        parts = [*traceback.format_tb(error.__traceback__), error_text(error)]
    # Each part is cut alone, so that a huge message does not push the frames out.
    return storable("".join(storable(part, MAX_ERROR_CHARS) for part in parts), MAX_TRACEBACK_CHARS, keep_end=True)


def utc_text(moment: datetime) -> str:
    """A time as `2026-04-01T00:00:00Z`."""
    return moment.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds") + "Z"
