"""What makes two failures the same: the exception's type, the place that raised it, and the fixed part of its text."""

import hashlib
import re

_VARIABLE = re.compile(
    r"""(?<!\w)'[^'\n]{0,200}'(?!\w) | "[^"\n]{0,200}"  # quoted
      | (?<![\w.+@-])(?=[\w.+@-]*[\d@])[\w.+@-]*\w      # a word with a digit in it, or a mail address
    """,
    re.VERBOSE,
)
# Without the folder, which differs between machines and deploys.
_FRAME = re.compile(r'^ *File "(?:[^"\n]*[/\\])?([^"/\\\n]*", line \d+, in .*)$', re.MULTILINE)


def pattern(error: str) -> str:
    """A `Type: message` with an ellipsis for each part of the message that probably differs from item to item."""
    name, colon, message = error.partition(": ")
    return name + colon + _VARIABLE.sub("…", message) if colon else _VARIABLE.sub("…", error)


def cause(error: str, traceback: str | None) -> str:
    """A short digest, which is the same for failures of one cause."""
    place = "".join(_FRAME.findall(traceback or "")[-1:])
    return hashlib.sha256(f"{place}\n{pattern(error)}".encode(errors="replace")).hexdigest()[:12]
